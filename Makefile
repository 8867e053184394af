PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
STAGE := build/stage

.PHONY: demo test test-full lint bench clean

demo: $(VENV)/.core
	$(BIN)/forgec demo

test: $(VENV)/.dev
	$(BIN)/pytest -n auto -m "not full"

test-full: $(VENV)/.dev $(VENV)/.interop
	$(BIN)/pytest -n auto -m full

# mypy and import-linter cannot follow package-dir, so they check the package as a wheel lays it out.
lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf $(STAGE)/forgec && mkdir -p $(STAGE)
	cp -R forgec $(STAGE)/ && cp -R intrinsics stdlib $(STAGE)/forgec/
	cd $(STAGE) && $(BIN)/mypy --config-file ../../pyproject.toml forgec
	cd $(STAGE) && $(BIN)/lint-imports --config ../../pyproject.toml --no-cache

bench: $(VENV)/.bench
	$(BIN)/python -m bench

clean:
	rm -rf $(VENV) build

$(VENV)/.core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check -e .
	touch $@

$(VENV)/.%: $(VENV)/.core
	$(BIN)/pip install --quiet --disable-pip-version-check -e ".[$*]"
	touch $@
