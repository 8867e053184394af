"""The structs that the cases scan, and how a call of the library is timed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import forgec as fc
from bench.harness import Timing, device_time, gpu_torch


class Affine(NamedTuple):
    a: np.float32
    b: np.float32


class Quaternion(NamedTuple):
    w: np.float32
    x: np.float32
    y: np.float32
    z: np.float32


def compose(f: Any, g: Any) -> tuple[Any, Any]:
    """The map `h -> a * h + b` that applies f and then g."""
    return g[0] * f[0], g[0] * f[1] + g[1]


def hamilton(p: Any, q: Any) -> tuple[Any, Any, Any, Any]:
    return (
        p[0] * q[0] - p[1] * q[1] - p[2] * q[2] - p[3] * q[3],
        p[0] * q[1] + p[1] * q[0] + p[2] * q[3] - p[3] * q[2],
        p[0] * q[2] - p[1] * q[3] + p[2] * q[0] + p[3] * q[1],
        p[0] * q[3] + p[1] * q[2] - p[2] * q[1] + p[3] * q[0],
    )


def random_maps(n: int) -> tuple[Any, Any, Any, Any]:
    """Affine maps `a` and `b`, and their exact scan. With slopes of ±1, no map's effect ever fades."""
    torch = gpu_torch()
    a, b = torch.randn(n, device="cuda").ge(0).float() * 2 - 1, torch.randn(n, device="cuda")
    slopes = a.cumprod(0)
    return a, b, slopes, slopes * (b * slopes).cumsum(0, dtype=torch.float64)


def as_structs(rows: Any, struct: type) -> fc.Array:
    """A view of a tensor with one row for each struct."""
    return fc.asarray(rows).view(fc.dtype(struct)).reshape(-1)


def timed(call: Callable[[], object], x: Any, written: int = 0) -> Timing:
    """Times a call that reads the tensor `x`, and notes the scratch memory that it takes."""
    with fc.Stream() as stream:
        call()
    stream.synchronize()
    scratch = stream.scratch_bytes
    note = f"scratch {scratch / x.nbytes:.3%} of the input" if scratch else ""
    return Timing(device_time(call), bytes_moved=x.nbytes + written, note=note)
