"""NumPy's functions that put a small array's elements in another order, or compare neighbours."""

from __future__ import annotations

from typing import Any

import numpy as np

from forgec.frontend.lowlevel import compile_time, override
from forgec.frontend.macros import NONE, AbstractValue, Builder, constant, expands, small_arrays
from forgec.intrinsics.aliases import Array
from forgec.intrinsics.meta import static_assert, unroll
from forgec.intrinsics.small_arrays.creation import rearranged
from forgec.intrinsics.small_arrays.reductions import reduce


@expands(np.roll)
def _roll(b: Builder, a: AbstractValue, shift: AbstractValue, axis: AbstractValue = NONE) -> AbstractValue:
    constants = constant(shift, "`shift`"), constant(axis, "`axis`")
    return small_arrays.new(
        b, rearranged(np.roll, small_arrays.load(b, a), *constants), small_arrays.element_of(a)
    )


@override(np.diff)
def _diff(a: Array, *, axis: int = -1) -> Array:
    rows = np.swapaxes(np.array(a), 0, axis)
    return np.swapaxes(
        rows[1:] != rows[:-1] if rows.dtype == np.bool_ else rows[1:] - rows[:-1], 0, axis
    ).copy()


@override(np.sort)
def _sort(a: Array, axis: int | None = -1) -> Array:
    """By a sorting network, which needs no branch. NaNs come last."""
    result = np.array(a).flatten() if axis is None else np.array(a)
    static_assert(result.dtype.kind != "c", "complex numbers have no order here")
    rows = np.swapaxes(result, 0, axis or 0)
    for low, high in unroll(_comparators(len(rows))):
        x, y = rows[low], rows[high]
        is_wrong = (y < x) | (x != x)
        rows[low], rows[high] = np.where(is_wrong, y, x), np.where(is_wrong, x, y)
    return result


@compile_time
def _comparators(n: int) -> tuple[tuple[int, int], ...]:
    """A bitonic network for the next power of two, less the pairs that would reach past the end."""
    flips = [
        flip
        for level in range(1, max(n - 1, 0).bit_length() + 1)
        for flip in (2**level - 1, *(2**stage for stage in reversed(range(level - 1))))
    ]
    return tuple((low, low ^ flip) for flip in flips for low in range(n) if low < low ^ flip < n)


@override(np.median)
def _median(a: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
    def median(row: Array) -> Any:
        ordered, n = np.sort(row), len(row)
        middle = np.mean(ordered[(n - 1) // 2 : n // 2 + 1])
        return middle if ordered[-1] == ordered[-1] else middle + ordered[-1]

    return reduce(median, a, axis, keepdims)
