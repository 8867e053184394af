"""Matrices of every aspect, beside cuBLAS, torch and memcpy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from bench.harness import Timing, check, gpu_torch, memcpy_time, torch_time
from bench.primitives.common import timed
from forgec import stdlib

Shape = tuple[int, int]


def matvec(shape: Shape) -> Timing:
    torch = gpu_torch()
    A, x, out = (torch.randn(size, device="cuda") for size in (shape, shape[1], shape[0]))
    ours, theirs = lambda: stdlib.matvec(A, x, out=out), lambda: torch.mv(A, x, out=out)
    return _reduction(ours, "cuBLAS", theirs, A, out, A.double() @ x.double(), x.nbytes)


def vecmat(shape: Shape) -> Timing:
    torch = gpu_torch()
    A, x, out = (torch.randn(size, device="cuda") for size in (shape, *shape))
    ours, theirs = lambda: stdlib.vecmat(x, A, out=out), lambda: torch.mv(A.T, x, out=out)
    return _reduction(ours, "cuBLAS", theirs, A, out, x.double() @ A.double(), x.nbytes)


def sum_along(axis: int, shape: Shape) -> Timing:
    torch = gpu_torch()
    A, out = (torch.randn(size, device="cuda") for size in (shape, shape[1 - axis]))
    ours, theirs = lambda: stdlib.reduce(A, axis=axis, out=out), lambda: torch.sum(A, axis, out=out)
    return _reduction(ours, "torch", theirs, A, out, A.double().sum(axis))


def _reduction(
    ours: Callable[[], Any],
    peer: str,
    theirs: Callable[[], Any],
    A: Any,
    out: Any,
    expected: Any,
    vector_bytes: int = 0,
) -> Timing:
    timing = timed(ours, A, out.nbytes + vector_bytes)
    check(out, expected, 2e-5)
    return timing._replace(peer=peer, peer_seconds=torch_time(theirs))


def scan_along(axis: int, shape: Shape) -> Timing:
    A, out = gpu_torch().randn(2, *shape, device="cuda")
    timing = timed(lambda: stdlib.scan(A, axis=axis, out=out), A, out.nbytes)
    # torch takes seconds over a few long columns, so it gets rows.
    check(out.movedim(axis, 1), A.movedim(axis, 1).contiguous().double().cumsum(1), 1e-4)
    return timing._replace(peer="memcpy", peer_seconds=memcpy_time(A, out))


def transpose(n: int) -> Timing:
    A, out = gpu_torch().randn(2, n, n, device="cuda")
    timing = timed(lambda: stdlib.copy(A.T, out=out), A, out.nbytes)
    check(out, A.T)
    return timing._replace(peer="memcpy", peer_seconds=memcpy_time(A, out))
