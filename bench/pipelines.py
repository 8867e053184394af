"""Sorting, selection, counting, segments and random numbers on a GPU, beside CUB and torch."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from bench.harness import Case, Timing, check, cub, device_time, gpu_torch, torch_time
from bench.harness.cub import build
from forgec import stdlib

__all__ = ["build", "cases"]

_LARGE = 2**28


def cases() -> Iterator[Case]:
    yield Case("sort uint32, 10^6", partial(_sort, 10**6), 0.9)
    yield Case("sort uint32, 2^28", partial(_sort, _LARGE), 0.9)
    yield Case("sort pairs of uint32, 2^28", partial(_sort_pairs, _LARGE), 0.9)
    yield Case("argsort float32, 10^5 rows of 10^3", partial(_sort_rows, 10**5, 10**3))
    yield Case("select float32, half kept, 2^28", partial(_select, _LARGE), 1.0)
    yield Case("bincount of uniform bytes, 2^28", partial(_bincount, _LARGE, 0, 256), 0.9)
    yield Case("bincount of equal bytes, 2^28", partial(_bincount, _LARGE, 7, 8), 0.9)
    for exponent in (1.5, 2.0):
        yield Case(f"segmented sum, Zipf {exponent} lengths, 10^8", partial(_segments, 10**8, exponent), 1.0)
    yield Case("uniform float32, 2^28", partial(_uniform, _LARGE), 1.0)


def _words(n: int) -> Any:
    torch = gpu_torch()
    return torch.randint(-(2**31), 2**31, (n,), dtype=torch.int32, device="cuda")


def _unsigned_order(words: Any) -> Any:
    """Flipping the top bit makes signed words compare as unsigned ones do."""
    return (words ^ -(2**31)).sort(stable=True).indices


def _sort(n: int) -> Timing:
    x = _words(n)
    keys, expected, out = x.view(gpu_torch().uint32), x[_unsigned_order(x)], x.clone()
    check(stdlib.sort(keys).view(x.dtype), expected)
    timing = Timing(device_time(lambda: stdlib.sort(keys)))
    return cub.beside(timing, "sort_uint32", x, out, lambda: check(out, expected))


def _sort_pairs(n: int) -> Timing:
    both = _words(2 * n)
    keys, values = both.view(gpu_torch().uint32).view(2, n)
    expected, out = both.view(2, n)[:, _unsigned_order(both[:n])], both.clone()
    for result, row in zip(stdlib.sort_pairs(keys, values), expected, strict=True):
        check(result.view(both.dtype), row)
    timing = Timing(device_time(lambda: stdlib.sort_pairs(keys, values)))
    return cub.beside(timing, "sort_pairs_uint32", both, out, lambda: check(out.view(2, n), expected))


def _sort_rows(rows: int, length: int) -> Timing:
    x = gpu_torch().randn(rows, length, device="cuda")
    check(stdlib.argsort(x), x.argsort(stable=True))
    return Timing(device_time(lambda: stdlib.argsort(x)), "torch", torch_time(lambda: x.argsort(stable=True)))


def _select(n: int) -> Timing:
    torch = gpu_torch()
    x, out = torch.randn(n, device="cuda"), torch.empty(n + 1, device="cuda")
    expected, count = x[x > 0], x.new_zeros((), dtype=torch.int64)

    def verify() -> None:
        check(out[: len(expected)], expected)

    seconds = device_time(lambda: stdlib.select(x, lambda v: v > 0, out=out[:n], count=count))
    verify()
    check(count, count.new_tensor(len(expected)))
    return cub.beside(
        Timing(seconds, bytes_moved=x.nbytes + expected.nbytes), "select_positive", x, out, verify
    )


def _bincount(n: int, low: int, high: int) -> Timing:
    torch = gpu_torch()
    x = torch.randint(low, high, (n,), dtype=torch.uint8, device="cuda")
    expected, out = x.bincount(minlength=256), x.new_zeros(256, dtype=torch.int32)
    check(stdlib.bincount(x, 256), expected)
    timing = Timing(device_time(lambda: stdlib.bincount(x, 256)), bytes_moved=n)
    return cub.beside(timing, "bincount_uint8", x, out, lambda: check(out, expected))


def _segments(n: int, exponent: float) -> Timing:
    """Lengths are cut off at a hundredth of the whole."""
    torch = gpu_torch()
    ends = np.minimum(np.random.default_rng(0).zipf(exponent, n // 10), n // 100).cumsum()
    offsets = torch.tensor(np.concatenate([[0], ends[ends < n], [n]]), dtype=torch.int32, device="cuda")
    x, out = torch.randn(n, device="cuda"), torch.empty(len(offsets) - 1, device="cuda")
    expected = torch.cat([x.new_zeros(1), x]).cumsum(0, dtype=torch.float64)[offsets].diff()

    def verify() -> None:
        check(out, expected, 1e-5)

    seconds = device_time(lambda: stdlib.reduce(x, segments=offsets, out=out))
    verify()
    timing = Timing(seconds, bytes_moved=x.nbytes + 2 * out.nbytes, note=f"{len(out):,} segments")
    return cub.beside(timing, "segmented_sum", x, out, verify, offsets, len(out))


def _uniform(n: int) -> Timing:
    torch, generator = gpu_torch(), stdlib.random.Generator(0)
    x = torch.from_dlpack(generator.uniform(size=n, dtype=np.float32))
    check(torch.stack([x.mean(), x.var()]), x.new_tensor([1 / 2, 1 / 12]), 1e-3)
    seconds = device_time(lambda: generator.uniform(size=n, dtype=np.float32))
    return Timing(seconds, "torch", torch_time(x.uniform_), x.nbytes)
