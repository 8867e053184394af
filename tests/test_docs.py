"""The code in the manual runs, and its own assertions hold."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("name", ["autotuning", "library"])
def test_an_example(device, name):
    runpy.run_path(str(ROOT / "docs" / "examples" / f"{name}.py"), run_name="__main__")


def test_the_readme(device, tmp_path, capsys):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)
    (script := tmp_path / "readme.py").write_text(code, encoding="utf-8")
    runpy.run_path(str(script))
    assert re.match(r"1999998.0\n.*\.entry", capsys.readouterr().out, re.DOTALL)
