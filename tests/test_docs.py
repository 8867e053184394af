"""The code in the manual runs, and its own assertions hold."""

import inspect
import re
import runpy
import sys
from pathlib import Path

import pytest

import forgec as fc

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "docs" / "examples"
# These have tests of their own, or need a cluster.
APART = ("torch_operator", "cluster", "language_model", "particles")
# These draw, or need the `docs` extra.
HEAVY = {
    "diagrams": "",
    "fitting": "fitting.png",
    "images": "images.png",
    "mandelbrot": "mandelbrot.png",
    "profiling": None,
}
HEAVY["flash_attention"] = None  # It compiles several large kernels.
NAMES = sorted(path.stem for path in EXAMPLES.glob("*.py") if path.stem not in APART)


@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.full] * (n in HEAVY)) for n in NAMES])
def test_an_example(device, name, tmp_path, monkeypatch):
    picture = HEAVY.get(name)
    monkeypatch.setattr(sys, "argv", [name, *([] if picture is None else [str(tmp_path / picture)])])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert picture is None or list(tmp_path.glob("*.png"))


@pytest.mark.parametrize("order", ['"acquire"', '"release"'])
def test_the_scan_tutorial_needs_its_ordering(order, tmp_path, monkeypatch):
    monkeypatch.setenv("FORGEC_DEVICE", "cpu")
    text = (EXAMPLES / "prefix_scan.py").read_text(encoding="utf-8")
    (script := tmp_path / "relaxed.py").write_text(text.replace(order, '"relaxed"'), encoding="utf-8")
    with pytest.raises(fc.KernelError, match="data race in global memory"):
        runpy.run_path(str(script))


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("README.md", r"999999.0\n.*\.entry"),
        ("docs/launching.md", "Resources.*GB/s"),
        pytest.param("docs/numpy.md", "", marks=pytest.mark.full),
        ("docs/gradients.md", "-0.5"),
        ("docs/interop.md", "1000.0 "),
        ("docs/tiles.md", "40.0"),
        ("docs/fusion.md", "1 kernel"),
    ],
)
def test_a_page_with_its_own_code(device, page, printed, tmp_path, capsys):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    (script := tmp_path / "page.py").write_text("\n".join(blocks), encoding="utf-8")
    runpy.run_path(str(script))
    assert re.match(printed, capsys.readouterr().out, re.DOTALL)


def test_the_page_on_tma(tma_device, tmp_path, capsys):
    test_a_page_with_its_own_code(tma_device, "docs/cooperation.md", "9.0", tmp_path, capsys)


def test_every_snippet_is_spelt_so_that_the_site_includes_it():
    pages = [page.read_text(encoding="utf-8") for page in (ROOT / "docs").rglob("*.md")]
    assert {marker for page in pages for marker in re.findall(r'^--8.*?"', page, re.MULTILINE)} == {
        '--8<-- "'
    }


def test_every_public_name_has_a_docstring():
    reference = runpy.run_path(str(ROOT / "docs" / "reference.py"))
    named = [pair for module in reference["MODULES"] for pair in reference["public_names"](module)]
    assert len(named) > 150 and [name for name, value in named if not inspect.getdoc(value)] == []
