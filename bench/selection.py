"""`top_k`, medians, `unique` and `np.add.at` as people call them, beside the faster of torch and CuPy.

Results are allocated, and the host's time counts.
"""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import forgec as fc
from bench.harness import Case, Missing, Timing, check, fastest, gpu_torch, time_in_turns
from forgec import stdlib

Call = Callable[..., Any]

_LARGE = 10**8


def cases() -> Iterator[Case]:
    yield Case("top 50 of each of 256 x 128256", partial(_top, 50, 256, 128256), 8, 3)
    yield Case("top 1,000 of 10^8", partial(_top, 1000, _LARGE), 8, 3)
    for draw in ("randn", "rand"):
        yield Case(f"median of 10^8, {draw}", partial(_median, draw, _LARGE), 8, 3)
    for dtype, spacing in (("int64", 1), ("int32", 2000), ("int64", 10**12), ("float32", 0.5)):
        name = f"unique of 10^8 {dtype}, 10^6 values {spacing:g} apart"
        yield Case(name, partial(_unique, dtype, spacing, _LARGE), 2, 1.2)
    # No hash set holds so many, so this one shows the sort.
    yield Case("unique of 10^8 float32, randn", partial(_unique_of, partial(_random, "randn", _LARGE)))
    for rows, columns in ((_LARGE, ()), (10**5, (1024,))):
        yield Case(f"add.at, {(rows, *columns)} into 50,000 rows", partial(_add_at, rows, columns))


def _random(draw: str, *args: Any) -> Any:
    return getattr(gpu_torch(), draw)(*args, device="cuda")


def _beside(ours: Call, in_torch: Call, in_cupy: Call, *tensors: Any, tolerance: float = 0) -> Timing:
    """Each call gives one array. `in_cupy` takes the module first."""
    arrays = [fc.to_device(tensor) for tensor in tensors]
    check(ours(*arrays).numpy(), in_torch(*tensors).cpu().numpy(), tolerance, scale=1)
    seconds, torch_seconds = time_in_turns(partial(ours, *arrays), partial(in_torch, *tensors))

    def time_cupy() -> tuple[str, float]:
        if importlib.util.find_spec("cupy") is None:
            raise Missing("CuPy is not installed")
        import cupy

        (cupy_seconds,) = time_in_turns(partial(in_cupy, cupy, *map(cupy.from_dlpack, tensors)))
        cupy.get_default_memory_pool().free_all_blocks()
        return "CuPy", cupy_seconds

    return fastest(Timing(seconds), {"torch": lambda: ("torch", torch_seconds), "CuPy": time_cupy})


def _top(k: int, *shape: int) -> Timing:
    x = _random("randn", shape)
    values, indices = stdlib.top_k(x, k)
    check(x.gather(-1, indices), values)
    return _beside(
        lambda x: stdlib.top_k(x, k)[0],
        lambda x: x.topk(k).values,
        lambda cupy, x: cupy.argpartition(x, x.shape[-1] - k)[..., -k:],
        x,
    )


def _median(draw: str, n: int) -> Timing:
    """torch gives the lower of the two middle elements, and the others their mean."""
    x = _random(draw, n)
    return _beside(np.median, lambda x: x.median(), lambda cupy, x: cupy.median(x), x, tolerance=100 / n)


def _unique(dtype: str, spacing: float, n: int) -> Timing:
    return _unique_of(lambda: (_random("randint", n // 100, (n,)) * spacing).to(getattr(gpu_torch(), dtype)))


def _unique_of(make: Call) -> Timing:
    return _beside(stdlib.unique, lambda x: x.unique(), lambda cupy, x: cupy.unique(x), make())


def _add_at(rows: int, columns: tuple[int, ...]) -> Timing:
    """The peers use atomics, so their sums change from run to run."""
    index, values, shape = (
        _random("randint", 50_000, (rows,)),
        _random("randn", rows, *columns),
        (50_000, *columns),
    )

    def add_at(module: Any, index: Any, values: Any) -> Any:
        module.add.at(out := module.zeros_like(values, shape=shape), index, values)
        return out

    def in_torch(index: Any, values: Any) -> Any:
        return values.new_zeros(shape).index_add_(0, index, values)

    return _beside(partial(add_at, np), in_torch, add_at, index, values, tolerance=1e-2)
