"""Awkward calls, beside forgec's own plain ones. The plain time is scaled to the same number of bytes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from bench.harness import Timing, check, device_time, gpu_torch
from bench.primitives.common import Affine, as_structs, compose, random_maps, timed
from forgec import stdlib

# What each primitive should give, and how many arrays it moves.
MISALIGNED = {
    "copy": (lambda x: x, 2),
    "reduce": (lambda x: x.double().sum(), 1),
    "scan": (lambda x: x.double().cumsum(0), 2),
}


def ordered_reduce(n: int) -> Timing:
    a, b, slopes, offsets = random_maps(n)
    rows, out = gpu_torch().stack([a, b], 1), a.new_zeros(1, 2)
    maps, total = as_structs(rows, Affine), as_structs(out, Affine).reshape(())
    timing = timed(lambda: stdlib.reduce(maps, lambda f, g: Affine(*compose(f, g)), out=total), rows)
    check(out[0, 0], slopes[-1])
    check(out[0, 1], offsets[-1], 1e-4, scale=math.sqrt(n))
    return _beside(timing, "sum", lambda: stdlib.reduce(rows), rows.nbytes)


def misaligned(name: str, n: int) -> Timing:
    primitive, (exact, arrays) = getattr(stdlib, name), MISALIGNED[name]
    x = gpu_torch().randn(n + 1, device="cuda")
    shifted, aligned = x[1:], x[:-1]
    expected = exact(shifted)
    out = x.new_zeros(expected.shape)
    timing = timed(lambda: primitive(shifted, out=out), shifted, (arrays - 1) * shifted.nbytes)
    check(out, expected, 0 if name == "copy" else 1e-4, scale=math.sqrt(n))
    return _beside(timing, f"aligned {name}", lambda: primitive(aligned, out=out), timing.bytes_moved)


def recurrence(n: int) -> Timing:
    torch = gpu_torch()
    a, b, slopes, _ = random_maps(n)
    short_a, short_b = a.flip(0).bfloat16(), b.flip(0).bfloat16()

    def backwards() -> Any:
        return stdlib.linear_recurrence(short_a, short_b, reverse=True)

    check(backwards().flip(0), slopes * (b.bfloat16() * slopes).cumsum(0, dtype=torch.float64), 2**-7)
    timing = timed(backwards, short_a, 2 * short_b.nbytes)
    return _beside(timing, "forward float32", lambda: stdlib.linear_recurrence(a, b), 3 * a.nbytes)


def min_plus(n: int) -> Timing:
    A, x, out = (gpu_torch().randn(size, device="cuda") for size in ((n, n), n, n))
    timing = timed(lambda: stdlib.matvec(A, x, mul=operator.add, add=min, out=out), A, 2 * x.nbytes)
    check(out, (A + x).amin(1))
    return _beside(timing, "matvec", lambda: stdlib.matvec(A, x, out=out), timing.bytes_moved)


def _beside(timing: Timing, name: str, plain: Callable[[], Any], plain_bytes: int) -> Timing:
    return timing._replace(peer=name, peer_seconds=device_time(plain) * timing.bytes_moved / plain_bytes)
