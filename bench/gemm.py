"""`stdlib.matmul` beside cuBLAS without TF32."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any

from bench.harness import Case, Timing, check, device_time, gpu_torch, torch_time
from forgec import stdlib

_CHECKED_ROWS = 64


def cases() -> Iterator[Case]:
    for n in (1024, 2048, 4096, 8192):
        yield Case(f"n = {n}", functools.partial(product, (n, n, n)), 0.97)
    yield Case("3001 × 2500 × 4100", functools.partial(product, (3001, 2500, 4100)), 0.9)
    for name, transposed in (("A.T @ B", "A"), ("A @ B.T", "B"), ("A.T @ B.T", "AB")):
        yield Case(f"{name}, n = 4096", functools.partial(product, (4096,) * 3, transposed), 0.9)
    yield Case("tall and thin, 2²⁰ × 32 × 64", functools.partial(product, (2**20, 32, 64)))
    yield Case("a batch of 8192, n = 32", functools.partial(product, (8192, 32, 32, 32)))
    yield Case("min-plus, n = 4096", functools.partial(min_plus, 4096))


def _matrices(sizes: tuple[int, ...], transposed: str = "") -> tuple[Any, Any, Any]:
    """`sizes` are the batch, the result's rows and columns, and the length of a sum."""
    torch, (*batch, rows, columns, length) = gpu_torch(), sizes
    A, B, C = (
        torch.randn(*batch, *s, device="cuda") for s in ((rows, length), (length, columns), (rows, columns))
    )
    A, B = (x.mT.contiguous().mT if name in transposed else x for name, x in (("A", A), ("B", B)))
    return A, B, C


def product(sizes: tuple[int, ...], transposed: str = "") -> Timing:
    torch, (A, B, C) = gpu_torch(), _matrices(sizes, transposed)
    torch.set_float32_matmul_precision("highest")
    seconds = device_time(lambda: stdlib.matmul(A, B, out=C))
    check(C, A.double() @ B.double(), 2e-5)
    return Timing(
        seconds, "cuBLAS", torch_time(lambda: torch.matmul(A, B, out=C)), flops=2 * math.prod(sizes)
    )


def min_plus(n: int) -> Timing:
    A, B, C = _matrices((n, n, n))
    seconds = device_time(lambda: stdlib.matmul(A, B, mul=operator.add, add=min, out=C))
    for row in range(0, n, n // _CHECKED_ROWS + 1):
        check(C[row], (A[row, :, None] + B).amin(0))
    return Timing(seconds, flops=2 * n**3, note="an addition and a minimum count as two operations")
