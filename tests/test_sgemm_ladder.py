"""Every rung of the SGEMM tutorial."""

import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import forgec as fc

FOLDER = Path(__file__).parents[1] / "docs" / "examples" / "sgemm"
RUNGS = sorted(path.stem for path in FOLDER.glob("rung*.py"))


@pytest.fixture(params=RUNGS)
def rung(request, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return importlib.import_module(request.param)


def check(sgemm):
    rng = np.random.default_rng(0)
    A, B = (rng.integers(-9, 9, shape).astype(np.float32) for shape in ((128, 64), (64, 256)))
    C = fc.full((128, 256), np.nan, np.float32)
    sgemm(fc.to_device(A), fc.to_device(B), C)
    np.testing.assert_array_equal(C.numpy(), A @ B)


def test_each_rung_is_right_and_has_no_race(warp32_device, rung):
    with fc.checked():
        check(rung.sgemm)


@pytest.mark.full
def test_the_whole_climb_runs(device, tmp_path, monkeypatch):
    monkeypatch.setenv("FORGEC_CACHE_DIR", str(tmp_path))
    run = subprocess.run([sys.executable, FOLDER, "--size", "128"], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("TFLOP/s") > len(RUNGS) == 12
