"""Kernels as a beginner writes them, beside the same kernels in CUDA C++ with the same blocks."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from typing import Any

import forgec as fc
from bench.harness import Case, Timing, check, device_time, fastest, gpu_torch, native

_GOAL = 0.97


@fc.kernel
def saxpy(a, x, y):
    i = fc.global_idx()
    if i < len(y):
        y[i] += a * x[i]


@fc.kernel
def stencil(u, out):
    j, i = fc.global_idx(0), fc.global_idx(1)
    if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1:
        out[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


@fc.kernel
def matmul(a, b, c):
    j, i = fc.global_idx(0), fc.global_idx(1)
    if i < c.shape[0] and j < c.shape[1]:
        total = 0.0
        for k in range(a.shape[1]):
            total += a[i, k] * b[k, j]
        c[i, j] = total


def build() -> None:
    native.build("beginner")


def cases() -> Iterator[Case]:
    yield Case("saxpy, 2^26", lambda: _saxpy(2**26), _GOAL)
    yield Case("stencil, 8192 x 8192", lambda: _stencil(8192), _GOAL)
    yield Case("naive matmul, 2048", lambda: _matmul(2048), _GOAL)


def _saxpy(n: int) -> Timing:
    x, y = gpu_torch().randn(2, n, device="cuda")
    return _compare(saxpy, (n, 1), (256, 1), (2.5, x, y), 2.5 * x.double() + y, bytes_moved=3 * x.nbytes)


def _stencil(n: int) -> Timing:
    u, out = gpu_torch().randn(2, n, n, device="cuda")
    expected = out.double()
    expected[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1].double() + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return _compare(stencil, (n, n), (32, 8), (u, out), expected, bytes_moved=2 * u.nbytes)


def _matmul(n: int) -> Timing:
    a, b, c = gpu_torch().randn(3, n, n, device="cuda")
    return _compare(matmul, (n, n), (16, 16), (a, b, c), a.double() @ b.double(), flops=2 * n**3)


def _compare(
    kernel: fc.Kernel, shape: tuple[int, int], block: tuple[int, int], args: Any, expected: Any, **work: int
) -> Timing:
    """The last argument is the output."""
    grid = tuple(-(-extent // threads) for extent, threads in zip(shape, block, strict=True))
    out, before = args[-1], args[-1].clone()

    def measure(launch: Callable[[], None]) -> float:
        out.copy_(before)
        launch()
        check(out, expected, 1e-5)
        return device_time(launch)

    def peer() -> tuple[str, float]:
        launcher, sizes = native.load("beginner")[kernel.__name__], (ctypes.c_int * 4)(*grid, *block)
        return "CUDA C++", measure(lambda: native.call(launcher, sizes, fc.current_stream(), *args, shape[0]))

    return fastest(Timing(measure(lambda: kernel[grid, block](*args)), **work), {"CUDA C++": peer})
