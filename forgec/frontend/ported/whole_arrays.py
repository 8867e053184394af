"""The operations on whole arrays that numba-cuda has, and so `ported` kernels. Each is one thread's loop."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from forgec.frontend import limits
from forgec.frontend.builder import Builder
from forgec.frontend.ported.overlaps import copy_in_place, may_overlap, safe_orders, strided
from forgec.frontend.registry import macro
from forgec.frontend.values import AbstractValue, Static


def assign(target: Any, source: Any) -> None:
    if source.ndim > target.ndim:
        _check_extent(len(source), 1)
        assign(target, source[0, ...])
    elif may_overlap(target, _broadcast(source, target)):
        _assign_overlapping(target, _broadcast(source, target))
    else:
        _loop(_same, target, (_broadcast(source, target),), False)


def _assign_overlapping(target: Any, source: Any) -> None:
    """Fills the first position along each broadcast axis, and repeats that, which has no hazard."""
    shape = tuple(1 if step == 0 else n for n, step in zip(source.shape, source.strides))  # noqa: B905
    first = strided(target, shape, target.strides)
    copy_in_place(first, strided(source, shape, source.strides))
    if first.size < target.size:
        _loop(_same, target, (_broadcast(first, target),), False)


def compute(function: Any, out: Any, *operands: Any) -> None:
    """`out[...] = function(*operands)`, in an order that reads each element before it is overwritten."""
    operands = tuple(_broadcast(x, out) if isinstance(x, np.ndarray) else x for x in operands)
    forwards = backwards = True
    for x in operands:
        if isinstance(x, np.ndarray) and may_overlap(out, x):
            orders = safe_orders(out, x)
            forwards, backwards = forwards and orders[0], backwards and orders[1]
    if not (forwards or backwards):
        raise ValueError("the output overlaps an operand in a way that needs a copy: copy the operand first")
    _loop(function, out, operands, not forwards)


def _loop(function: Any, out: Any, operands: Any, backwards: bool) -> None:
    if out.ndim == 0:
        out[()] = function(*(x[()] if isinstance(x, np.ndarray) else x for x in operands))
    else:
        for count in range(len(out)):
            i = len(out) - 1 - count if backwards else count
            rows = tuple(x[i, ...] if isinstance(x, np.ndarray) else x for x in operands)
            _loop(function, out[i, ...], rows, backwards)


def _broadcast(x: Any, out: Any) -> Any:
    if x.ndim > out.ndim:
        raise ValueError("an operand has more axes than the output")
    if x.ndim < out.ndim:
        return _broadcast(x[None], out)
    strides: Any = ()
    for n, step, wanted in zip(x.shape, x.strides, out.shape):  # noqa: B905
        _check_extent(n, wanted)
        strides += (0 if n == 1 else step,)
    return strided(x, out.shape, strides)


def _check_extent(extent: int, wanted: int) -> None:
    if extent != wanted and extent != 1:
        raise ValueError(f"cannot broadcast an axis of {extent} to {wanted}")


def _same(x: Any) -> Any:
    return x


REDUCTIONS = np.sum, np.mean, np.min, np.max, np.any, np.all


@macro
def reduce(
    b: Builder, function: AbstractValue, array: AbstractValue, *args: AbstractValue, **kwargs: AbstractValue
) -> AbstractValue:
    """numba reduces whole arrays of any size. What does not need a loop for that is left to small arrays."""
    extents = [n.value if isinstance(n, Static) else 0 for n in array.shape]
    if args or kwargs or 0 < math.prod(extents) <= limits.SMALL_ARRAY:
        return b.apply(function, [array, *args], kwargs)
    return b.call(_reduce_in_loop, function, array)


def _reduce_in_loop(function: Any, array: Any) -> Any:
    """The small arrays' `function` of no elements gives a total's start, and of two, each step."""
    if function is np.mean:
        return _fold(np.sum, np.mean(np.zeros(1, array.dtype)), array) / array.size
    if function is np.min or function is np.max:
        if array.size == 0:
            raise ValueError("an empty array has no least or greatest item")
        return _fold(function, array[(0,) * array.ndim], array)
    return _fold(function, function(np.zeros(0, array.dtype)), array)


def _fold(function: Any, total: Any, array: Any) -> Any:
    for item in array:
        total = function((total, item)) if array.ndim == 1 else _fold(function, total, item)
    return total
