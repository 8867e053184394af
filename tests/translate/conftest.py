import runpy
import sys
import textwrap

import pytest

from forgec import cli


@pytest.fixture
def port(tmp_path, capsys):
    """Translates a folder of `main.py` and other modules. Gives the status, main.py and the report."""

    def translate(main, **modules):
        for name, text in {"main": main, **modules}.items():
            path = tmp_path / "in" / f"{name.replace('__', '/', 1)}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text).lstrip("\n"))
        status = cli.main(["translate", str(tmp_path / "in"), "-o", str(tmp_path / "out")])
        return status, (tmp_path / "out" / "main.py").read_text(), capsys.readouterr().err

    return translate


@pytest.fixture
def execute(device, port, tmp_path, monkeypatch):
    """Runs the translation, which must be complete, where numba cannot be imported. Gives its globals."""

    def run(main, **modules):
        status, _, report = port(main, **modules)
        assert status == 0, report
        monkeypatch.syspath_prepend(tmp_path / "out")
        monkeypatch.setitem(sys.modules, "numba", None)
        return runpy.run_path(str(tmp_path / "out" / "main.py"))

    yield run
    for name, module in list(sys.modules.items()):
        if name == "package" or str(tmp_path) in str(vars(module).get("__file__") if module else ""):
            del sys.modules[name]
