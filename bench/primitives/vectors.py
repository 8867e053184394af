"""Whole arrays, beside memcpy and CUB. Outputs are checked after the timed replays have written them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from bench.harness import Timing, check, cub, gpu_torch, memcpy_time
from bench.primitives.common import Affine, Quaternion, as_structs, compose, hamilton, random_maps, timed
from forgec import stdlib


def copy(n: int) -> Timing:
    x, out = gpu_torch().randn(2, n, device="cuda")
    timing = timed(lambda: stdlib.copy(x, out=out), x, out.nbytes)
    check(out, x)
    return timing._replace(peer="memcpy", peer_seconds=memcpy_time(x, out))


def sum_floats(n: int) -> Timing:
    x = gpu_torch().randn(n, device="cuda")
    out, expected = x.new_zeros(()), x.double().sum()

    def verify() -> None:
        check(out, expected, 1e-5, scale=math.sqrt(n))

    timing = timed(lambda: stdlib.reduce(x, out=out), x)
    verify()
    return cub.beside(timing, "sum_float32", x, out, verify)


def sum_bytes(n: int) -> Timing:
    torch = gpu_torch()
    x = torch.randint(256, (n,), dtype=torch.uint8, device="cuda")
    return _exact_reduction(stdlib.sum, "sum_uint8", x, x.sum())


def argmax(n: int) -> Timing:
    x = gpu_torch().randn(n, device="cuda")
    return _exact_reduction(stdlib.argmax, "argmax_float32", x, x.argmax())


def _exact_reduction(function: Callable[[Any], Any], peer: str, x: Any, expected: Any) -> Timing:
    check(expected.new_tensor(function(x).item()), expected)
    out = expected.new_zeros(2)
    return cub.beside(timed(lambda: function(x), x), peer, x, out, lambda: check(out[0], expected))


def scan_floats(n: int, dtype: type) -> Timing:
    torch = gpu_torch()
    x, out = torch.randn(2, n, dtype=getattr(torch, dtype.__name__), device="cuda")
    expected = x.cumsum(0, dtype=torch.float64)

    def verify() -> None:
        check(out, expected, 1000 * torch.finfo(x.dtype).eps)

    timing = timed(lambda: stdlib.scan(x, out=out), x, out.nbytes)
    verify()
    return cub.beside(_with_share_of_memcpy(timing, x, out), f"scan_{dtype.__name__}", x, out, verify)


def scan_affine(n: int, split: bool) -> Timing:
    a, b, slopes, offsets = random_maps(n)

    def verify(columns: Any) -> None:
        check(columns[0], slopes)
        check(columns[1], offsets, 1e-4)

    op = compose if split else lambda f, g: Affine(*compose(f, g))
    return _scan_structs(gpu_torch().stack([a, b]), Affine, op, split, verify)


def scan_quaternions(n: int, split: bool) -> Timing:
    columns = gpu_torch().randn(4, n, device="cuda")
    columns /= columns.square().sum(0).sqrt()

    def verify(products: Any) -> None:
        """By induction: each product is the one before it times the next element."""
        check(products[:, 0], columns[:, 0])
        for got, expected in zip(products[:, 1:], hamilton(products[:, :-1], columns[:, 1:]), strict=True):
            check(got, expected, 1e-2)

    op = hamilton if split else lambda p, q: Quaternion(*hamilton(p, q))
    return _scan_structs(columns, Quaternion, op, split, verify)


def _scan_structs(columns: Any, struct: type, op: Any, split: bool, verify: Callable[[Any], None]) -> Timing:
    """Scans a tuple of arrays if `split`, and else an array of structs, which is what CUB always gets."""
    rows = columns.T.contiguous()
    out = rows.new_zeros(rows.shape)
    out_columns = out.view(columns.shape) if split else out.T
    if split:
        source, target = tuple(columns), tuple(out_columns)
    else:
        source, target = as_structs(rows, struct), as_structs(out, struct)
    timing = timed(lambda: stdlib.scan(source, op, out=target), rows, out.nbytes)
    verify(out_columns)
    timing = _with_share_of_memcpy(timing, rows, out)
    return cub.beside(timing, f"scan_{struct.__name__.lower()}", rows, out, lambda: verify(out.T))


def _with_share_of_memcpy(timing: Timing, x: Any, out: Any) -> Timing:
    # A small memcpy takes as long as the host needs to start it, so it is no yardstick.
    if x.nbytes < 2**28:
        return timing
    return timing._replace(note=f"{memcpy_time(x, out) / timing.seconds:.0%} of memcpy; {timing.note}")
