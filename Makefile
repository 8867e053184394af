PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
STAGE := build/stage
WEBGPU_TESTS := tests/backends/test_portability.py tests/intrinsics/test_atomics.py tests/intrinsics/test_ordering.py \
	tests/frontend/test_checks.py tests/frontend/test_statements.py tests/stdlib/test_reduce.py
METAL_TESTS := tests/intrinsics/test_atomics.py tests/stdlib/test_scan.py tests/stdlib/test_sort.py
# Copies the package into a folder, as a wheel lays it out.
lay_out = rm -rf $(1)/forgec && mkdir -p $(1) && cp -R forgec $(1)/ && cp -R intrinsics stdlib $(1)/forgec/

.PHONY: demo test test-full test-opencl test-webgpu test-windows test-arm check-machine lint docs pictures bench clean

demo: $(VENV)/.core
	$(BIN)/forgec demo

test: $(VENV)/.dev
	$(BIN)/pytest -n auto -m "not full"

test-full: $(VENV)/.dev $(VENV)/.interop $(VENV)/.dask $(VENV)/.docs
	$(BIN)/pytest -n auto -m full

# Building a kernel there takes about a second, so this takes a sample. In checked mode, with warps of 64, one
# kernel can take minutes.
test-opencl: export OCL_ICD_VENDORS := $(abspath $(VENV))/lib/libintelocl.so
test-opencl: export FORGEC_DEVICE := opencl
test-opencl: PYTEST := $(BIN)/pytest -n auto --timeout 900 -m "not (full or gpu or unportable)"
test-opencl: $(VENV)/.dev $(VENV)/.opencl $(VENV)/.opencl-cpu
	$(PYTEST) --sample 3 tests/intrinsics tests/backends tests/translate/test_rodinia.py
	$(PYTEST) --sample 99 tests/frontend tests/stdlib
	FORGEC_WARP_SIZE=16 $(PYTEST) --sample 9 tests/stdlib/test_collectives.py tests/stdlib/test_checked.py
	FORGEC_WARP_SIZE=64 $(PYTEST) --sample 9 tests/stdlib/test_collectives.py

# Lavapipe takes up to seconds to build a kernel, so this runs one case of each test in a few files.
test-webgpu: export VK_DRIVER_FILES := $(abspath build/lavapipe)/share/vulkan/icd.d
test-webgpu: export LD_LIBRARY_PATH := $(abspath build/lavapipe)/lib
test-webgpu: export FORGEC_DEVICE := webgpu
test-webgpu: PYTEST := $(BIN)/pytest -n auto -m "not (full or gpu or unportable)"
test-webgpu: $(VENV)/.dev $(VENV)/.webgpu build/lavapipe
	$(BIN)/forgec demo
	$(PYTEST) tests/backends/test_webgpu.py tests/translate/test_rodinia.py
	$(PYTEST) --sample 99 $(WEBGPU_TESTS)
	FORGEC_WEBGPU_LIMITS=metal $(PYTEST) --sample 4 tests/backends/test_webgpu.py tests/translate/test_rodinia.py
	FORGEC_WEBGPU_LIMITS=metal $(PYTEST) --sample 99 $(METAL_TESTS)

# For a machine that nobody has tested, such as a Mac: its processor, and then its GPU through WebGPU.
check-machine: $(VENV)/.dev $(VENV)/.webgpu
	FORGEC_DEVICE=cpu $(BIN)/pytest -n auto -m "not full" @tests/platforms.txt
	FORGEC_DEVICE=webgpu $(BIN)/forgec demo
	FORGEC_DEVICE=webgpu $(BIN)/pytest -n auto -m "not (full or gpu or unportable)" --sample 3 \
		tests/backends/test_webgpu.py tests/translate/test_rodinia.py $(sort $(WEBGPU_TESTS) $(METAL_TESTS))

# Mesa's Vulkan driver for processors. Needs micromamba.
build/lavapipe:
	micromamba create --yes --quiet --prefix $(abspath $@) -c conda-forge mesa-lavapipe=26.2 libvulkan-loader

# Each runs the tests that tests/platforms.txt lists, with another system's Python in an emulator.
# Wine is quick enough for more.
test-windows: MORE := tests/backends/checked/test_races.py tests/frontend/test_sources.py tests/runtime/launcher/test_kernels.py
test-windows test-arm: test-%: build/%/python
	$(call lay_out,build/$*/site)
	FORGEC_DEVICE=cpu FORGEC_CACHE_DIR=$(abspath build/$*/cache) PYTHONSAFEPATH=1 \
		$< -m pytest -m "not full" @tests/platforms.txt $(MORE)

build/windows/python build/arm/python: build/%/python: .ci/setup-% .ci/wheels pyproject.toml
	$< build/$*

# Needs micromamba. The tests find these through ROCM_PATH and PATH.
build/tools:
	micromamba create --yes --quiet --prefix $(abspath $@) -c conda-forge lld=22 rocm-device-libs spirv-tools

# mypy and import-linter cannot follow package-dir, so they check the package as a wheel lays it out.
lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(call lay_out,$(STAGE))
	cd $(STAGE) && $(BIN)/mypy --config-file ../../pyproject.toml forgec
	cd $(STAGE) && $(BIN)/lint-imports --config ../../pyproject.toml --no-cache
	cd $(STAGE) && $(BIN)/python ../../.ci/import_cycles.py

docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict

pictures: $(VENV)/.docs
	$(BIN)/python docs/examples/diagrams.py docs/pictures
	$(BIN)/python docs/examples/fitting.py docs/pictures/fitting.png
	$(BIN)/python docs/examples/images.py docs/pictures/images.png
	$(BIN)/python docs/examples/mandelbrot.py docs/pictures/mandelbrot.png
	$(BIN)/python docs/examples/particles.py docs/pictures/particles.png

bench: $(VENV)/.bench
	$(BIN)/python -m bench

clean:
	rm -rf $(VENV) build

# macOS's own Python is too old, and its links would stay in the venv after a second try with a newer one.
$(VENV)/.core: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("forgec needs Python 3.11 or later: name one, as in make PYTHON=python3.13")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check -e .
	touch $@

$(VENV)/.%: $(VENV)/.core
	$(BIN)/pip install --quiet --disable-pip-version-check -e ".[$*]"
	touch $@
