"""NumPy's functions that read or write the elements which indices or masks pick."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from forgec.array.core import Array, is_fortran
from forgec.array.functions import indexing, joining, making, numerics, shapes
from forgec.array.functions.arguments import (
    along,
    as_array,
    as_arrays,
    as_indices,
    as_operand,
    as_target,
    flat_unless,
    implements,
    into,
)
from forgec.runtime import layout

nonzero = implements(need_memory=True)(indexing.nonzero)


@implements(need_memory=True)
def flatnonzero(a: Array) -> Array:
    return nonzero(a.reshape(-1))[0]


@implements()
def argwhere(a: Array) -> Array:
    return joining.stack(nonzero(shapes.atleast_1d(a)), 1)[:, : a.ndim]


def _within(index: Array, length: int, mode: str) -> Array:
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"`mode` must be 'raise', 'wrap' or 'clip', not {mode!r}")
    if mode == "raise":
        return index
    return (index.astype(int) % length if mode == "wrap" else index.clip(0, length - 1))[...]


@implements(need_memory=True)
def take(a: Array, indices: Any, axis: int | None = None, out: Any = None, mode: str = "raise") -> Array:
    a, axis = flat_unless(a, axis)
    return into(out, along(a, axis, _within(as_indices(indices, a), a.shape[axis], mode)))


def _key_along(a: Array, indices: Any, axis: int) -> tuple[Array, ...]:
    index = as_indices(indices, a)
    if index.ndim != a.ndim:
        raise ValueError(f"`indices` has {index.ndim} dimensions, but the array has {a.ndim}")
    return tuple(
        index if at == axis else making.arange(n, device=a.device).reshape(n, *(1,) * (a.ndim - 1 - at))
        for at, n in enumerate(a.shape)
    )


@implements()
def take_along_axis(arr: Array, indices: Any, axis: int | None = -1) -> Array:
    arr, axis = flat_unless(arr, axis)
    return arr[_key_along(arr, indices, axis)]


@implements(0)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    arr = as_target(arr)
    if axis is None:
        index = as_indices(indices, arr)
        return put(arr, index, shapes.broadcast_to(as_array(values, arr.device), index.shape))
    arr[_key_along(arr, indices, flat_unless(arr, axis)[1])] = values


def _cycled(values: Any, a: Array, shape: Any) -> Array:
    """Values of the array's type, repeated to fill a shape."""
    return joining.resize(making.asarray(values, a.dtype, device=a.device), shape)


@implements(0)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    a = as_target(a)
    index, target = _within(as_indices(ind, a).reshape(-1), a.size, mode), shapes.atleast_1d(a)
    if np.size(v):
        # The first axis keeps the quotient whole, so that it reports an index that is out of bounds.
        target[_digits(index.astype(int), target.shape)] = _cycled(v, a, index.shape)


def _digits(index: Array, shape: Sequence[int]) -> tuple[Array, ...]:
    digits: list[Array] = []
    for length in shape[:0:-1]:
        index, digit = divmod(index, length)
        digits.insert(0, digit)
    return index, *digits


@implements(0)
def putmask(a: Any, mask: Any, values: Any) -> None:
    a = as_target(a)
    if np.size(values):
        numerics.copyto(a, _cycled(values, a, a.shape), where=_mask(mask, a).reshape(a.shape))


@implements(0)
def place(arr: Any, mask: Any, vals: Any) -> None:
    arr = as_target(arr)
    put(arr, flatnonzero(_mask(mask, arr).reshape(arr.shape)), vals)


def _mask(x: Any, a: Array) -> Array:
    return making.asarray(x, bool, device=a.device)


@implements(0)
def fill_diagonal(a: Any, val: Any) -> None:
    a = as_target(a)
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"an array of shape {a.shape} has no main diagonal")
    length = min(a.shape)
    a.window((length,), (sum(a.strides),))[...] = _cycled(val, a, length) if np.ndim(val) else val


@implements(2)
def compress(condition: Array, a: Array, axis: int | None = None, out: Any = None) -> Array:
    if condition.ndim != 1:
        raise ValueError(f"the condition must have one dimension, not {condition.ndim}")
    return take(a, nonzero(condition)[0], axis, out)


@implements(2)
def extract(condition: Array, arr: Array) -> Array:
    return take(arr, flatnonzero(condition))


@implements(0)
def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Array:
    a, *options = shapes.broadcast_arrays(a, *choices)
    index = _within(as_indices(a, a), len(options), mode)
    if mode == "raise" and ((index < 0) | (index >= len(options))).any():
        raise ValueError(f"an index is not one of the {len(options)} choices")
    return into(out, take_along_axis(joining.stack(options), index[None], 0)[0])


@implements(0)
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Array:
    if not len(condlist) or len(condlist) != len(choicelist):
        raise ValueError("there must be at least one condition, and a choice for each")
    conditions = as_arrays(*condlist, *(x for x in choicelist if isinstance(x, Array)))[: len(condlist)]
    *choices, default = (as_operand(x, conditions[0]) for x in (*choicelist, default))
    result = making.asarray(default, np.result_type(*choices, default), device=conditions[0].device)
    for condition, choice in reversed(list(zip(conditions, choices, strict=True))):
        result = numerics.where(condition, choice, result)
    return result


@implements()
def unravel_index(indices: Array, shape: Any, order: str = "C") -> tuple[Array, ...]:
    index, extents = as_indices(indices, indices).astype(int), layout.as_shape(shape)
    if ((index < 0) | (index >= math.prod(extents))).any():
        raise ValueError(f"an index is out of bounds for an array of shape {extents}")
    index = indices._same_kind(index)
    return _digits(index, extents[::-1])[::-1] if is_fortran(order) else _digits(index, extents)


@implements(0)
def ravel_multi_index(multi_index: Any, dims: Any, mode: str = "raise", order: str = "C") -> Array:
    pairs = list(zip(as_arrays(*multi_index), layout.as_shape(dims), strict=True))
    position: Any = 0
    for given, length in pairs[::-1] if is_fortran(order) else pairs:
        index = _within(as_indices(given, given).astype(int), length, mode)
        if mode == "raise" and ((index < 0) | (index >= length)).any():
            raise ValueError(f"an index is out of bounds for an axis with size {length}")
        position = position * length + index
    return position


@implements()
def trim_zeros(filt: Array, trim: str = "fb") -> Array:
    if filt.ndim != 1:
        raise ValueError(f"np.trim_zeros takes one dimension, not {filt.ndim}")
    if not (kept := nonzero(filt)[0]).size:
        return filt[:0]
    return filt[
        int(kept[0]) if "f" in trim.lower() else 0 : int(kept[-1]) + 1 if "b" in trim.lower() else None
    ]
