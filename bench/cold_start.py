"""Prints, as JSON, the seconds that a new process takes for each first step with forgec or with CuPy."""

from __future__ import annotations

import contextlib
import json
import sys
import time
from collections.abc import Iterator

import numpy as np

# Each number makes a different kernel.
SAXPY = """
extern "C" __global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += %d * a * x[i];
}
"""
_STAGES = {"first kernel": 1, "second kernel": 2}
_SIZE = 2**20

_seconds: dict[str, float] = {}


@contextlib.contextmanager
def _timed(stage: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    _seconds[stage] = time.perf_counter() - start


def _with_forgec() -> None:
    with _timed("import"):
        import forgec as fc

    def first(a, x, y):
        i = fc.global_idx()
        if i < len(y):
            y[i] += a * x[i]

    def second(a, x, y):
        i = fc.global_idx()
        if i < len(y):
            y[i] += 2 * a * x[i]

    x, y = fc.to_device(np.ones(_SIZE, np.float32)), fc.to_device(np.zeros(_SIZE, np.float32))
    for stage, function in zip(_STAGES, (first, second), strict=True):
        with _timed(stage):
            fc.kernel(function)[_SIZE // 256, 256](1.0, x, y)
            fc.synchronize()
    with _timed("scan"):
        totals = fc.stdlib.scan(y, lambda a, b: a + b + 1)
        fc.synchronize()
    assert (totals.numpy() == 4 * np.arange(1, _SIZE + 1) - 1).all()


def _with_cupy() -> None:
    import cupy

    x, y = cupy.asarray(np.ones(_SIZE, np.float32)), cupy.asarray(np.zeros(_SIZE, np.float32))
    for stage, number in _STAGES.items():
        with _timed(stage):
            cupy.RawKernel(SAXPY % number, "saxpy")(
                (_SIZE // 256,), (256,), (np.float32(1), x, y, np.int32(_SIZE))
            )
            cupy.cuda.runtime.deviceSynchronize()
    assert (y.get() == 3).all()


if __name__ == "__main__":
    {"forgec": _with_forgec, "cupy": _with_cupy}[sys.argv[1]]()
    print(json.dumps(_seconds))
