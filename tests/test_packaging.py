"""What a wheel holds: only what pyproject.toml lists, though a checkout imports everything."""

import os
import re
import runpy
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_every_package_is_listed():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = {
        ".".join([package, *file.parent.relative_to(ROOT / folder).parts])
        for package, folder in ({"forgec": "forgec"} | settings["package-dir"]).items()
        for file in (ROOT / folder).rglob("*.py")
    }
    assert sorted(settings["packages"]) == sorted(found)


def test_numpys_signatures_are_up_to_date(capsys):
    runpy.run_path(str(ROOT / ".ci" / "numpy_signatures.py"))
    assert capsys.readouterr().out == (ROOT / "forgec" / "array" / "signatures.pyi").read_text()


PROGRAM = """
from typing import NamedTuple

import numpy as np

import forgec as fc
import forgec.numpy as xp
from forgec import stdlib


class Scaled(NamedTuple):
    by: float

    def __call__(self, x: float) -> float:
        return self.by * x


@fc.kernel(math="strict")
def total(x: np.ndarray, n: fc.Const[int]) -> None:
    partial = fc.shared_array(n, np.float32)
    fc.barrier()
    fc.atomic_add(x, fc.global_idx(), partial[fc.thread_idx()])
    fc.shared_array(n)  # wrong
    fc.atomic_add(x, 0, 1, ordr="relaxed")  # wrong


@stdlib.fuse
def double(x: fc.Array) -> object:
    return 2 * x + 1


x, host = fc.zeros((3, 4), np.float32), np.zeros(3)
total.forall(3)(host, 8)
print(total.compile(host, 8, target="sm_90").ptx.upper(), x.sum(axis=0), x.numpy().shape, x[0] @ x.T)
stdlib.scan(host, np.maximum, axis=0, out=host, segments=np.array([0, 3]))
stdlib.reduce(x, max, map=Scaled(2), finish=lambda v: v + 1, math="fast")
stdlib.softmax(double(x), axis=-1)
print(xp.median([1, 2], axis=0), xp.sqrt(x).numpy(), xp.zeros(3, xp.float32, like=x), x.astype(int).max(0))
xp.median(x, axsi=0)  # wrong
x.sum(dim=0)  # wrong
stdlib.scan(x, axsi=1)  # wrong
stdlib.sum(x, axis="rows")  # wrong
stdlib.matmul(x)  # wrong
stdlib.softmax(x, dim=-1)  # wrong
double(x, x)  # wrong
fc.zeros(3, dtpye=np.float32)  # wrong
fc.kernel(maths="fast")  # wrong
fc.global_index()  # wrong
total.launch(x)  # wrong
"""


@pytest.mark.full
def test_mypy_checks_a_program_against_the_wheel(tmp_path):
    pytest.importorskip("mypy")
    pytest.importorskip("setuptools")
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in ("forgec", "intrinsics", "stdlib"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(site)
    (tmp_path / "program.py").write_text(PROGRAM)
    # These take most of mypy's time, and none of the program's types come from them.
    skipped = ",".join(f"{name}.*" for name in ("torch", "jax", "dask", "wgpu", "cuda", "IPython", "scipy"))
    (tmp_path / "mypy.ini").write_text(f"[mypy]\nstrict = True\n[mypy-{skipped}]\nfollow_imports = skip\n")
    # mypy takes what is on this path as installed, and so reads its types only if it has `py.typed`.
    environment = os.environ | {"PYTHONPATH": str(site)}
    command = [sys.executable, "-m", "mypy", "program.py"]
    report = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
    found = {int(line) for line in re.findall(r"^program.py:(\d+): error", report, re.MULTILINE)}
    assert found == {at for at, line in enumerate(PROGRAM.split("\n"), 1) if line.endswith("# wrong")}, report
