"""Operators and `fuse` on 2²⁶ float32, beside CuPy. Every call allocates its result.

`torch.compile` takes longer to start than all the rest, so `python -m bench.arrays` times it apart.
"""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import forgec as fc
from bench.harness import Case, Missing, Timing, check, gpu_torch, memcpy_time
from forgec import stdlib

_LENGTH = 2**26
# Each takes the library that has its functions, and two arrays.
Formula = Callable[[Any, Any, Any], Any]


def chain(library: Any, x: Any, y: Any) -> Any:
    """Ten operations."""
    gap = library.sqrt(library.abs(x - y))
    return library.maximum(x * y + 0.5, gap) * x - library.exp(y) * 0.25


def distance(library: Any, x: Any, y: Any) -> Any:
    gap = x - y
    return library.sum(gap * gap)


def cases() -> Iterator[Case]:
    yield Case("x + y", functools.partial(operator, lambda _, x, y: x + y, 3), 1)
    yield Case("2.5 * x", functools.partial(operator, lambda _, x, y: 2.5 * x, 2), 1)
    yield Case("np.exp(x)", functools.partial(operator, lambda library, x, y: library.exp(x), 2), 1)
    yield Case("ten operations, unfused", functools.partial(operator, chain, 0))
    yield Case("ten operations, fused", functools.partial(fused, chain, 3, "memcpy"), 0.9)
    for peer in ("CuPy", "cupy.fuse"):
        yield Case(f"ten operations, fused, beside {peer}", functools.partial(fused, chain, 3, peer))
    yield Case("a sum of squared gaps, fused", functools.partial(fused, distance, 2, "CuPy"))


def operator(formula: Formula, arrays_moved: int) -> Timing:
    return _beside("CuPy", functools.partial(formula, np), formula, arrays_moved)


def fused(formula: Formula, arrays_moved: int, peer: str) -> Timing:
    return _beside(peer, stdlib.fuse(functools.partial(formula, np)), formula, arrays_moved)


def _beside(peer: str, function: Callable[..., Any], formula: Formula, arrays_moved: int) -> Timing:
    torch = gpu_torch()
    tensors = torch.randn(2, _LENGTH, device="cuda").unbind()
    x, y = (fc.to_device(tensor) for tensor in tensors)
    check(torch.from_dlpack(function(x, y)), formula(torch, *tensors), 1e-5)
    seconds = _time(lambda: function(x, y))
    if peer == "memcpy":
        peer_seconds = memcpy_time(x, y) * arrays_moved / 2
    elif peer == "torch.compile":
        compiled = torch.compile(lambda x, y: formula(torch, x, y))
        peer_seconds = _time(lambda: compiled(*tensors))
    else:
        peer_seconds = _cupy_time(formula, tensors, peer == "cupy.fuse")
    return Timing(seconds, peer, peer_seconds, bytes_moved=arrays_moved * x.nbytes)


def _cupy_time(formula: Formula, tensors: Any, fuses: bool) -> float:
    if importlib.util.find_spec("cupy") is None:
        raise Missing("needs CuPy")
    import cupy

    def plain(x: Any, y: Any) -> Any:
        return formula(cupy, x, y)

    function, arrays = cupy.fuse(plain) if fuses else plain, [cupy.from_dlpack(each) for each in tensors]
    return _time(lambda: function(*arrays))


def _time(work: Callable[[], object]) -> float:
    """Outside a graph, so that a host too slow to keep the device busy would show."""
    return fc.benchmark(work).median


if __name__ == "__main__":
    timing = fused(chain, 3, "torch.compile")
    print(f"Ten operations: {1e6 * timing.seconds:.1f} µs fused, {1e6 * timing.peer_seconds:.1f} µs compiled")
