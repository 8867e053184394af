"""Views of an array that move no data: indexing, reshaping, transposing and broadcasting.

The library also runs these on symbolic extents, so they use arithmetic and comparisons, and never `range`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from forgec.runtime.integers import Symbolic
from forgec.runtime.views import Shape, View, contiguous_strides

_V = TypeVar("_V", bound=View)


def as_shape(shape: Any) -> Shape:
    try:
        return tuple(map(operator.index, shape if isinstance(shape, Sequence | np.ndarray) else (shape,)))
    except TypeError:
        raise TypeError(f"a shape is an int or a tuple of ints, not {shape!r}") from None


def index(view: _V, key: Any) -> _V:
    """Basic indexing, or a field by name. One element is a 0-d view."""
    if isinstance(key, str):
        return field(view, key)
    keys = list(key) if isinstance(key, tuple) else [key]
    ellipses = [at for at, key in enumerate(keys) if key is Ellipsis]
    spare = len(view.shape) - sum(key is not None for key in keys) + len(ellipses)
    if spare < 0 or len(ellipses) > 1:
        raise IndexError(f"too many indices for an array of {len(view.shape)} dimensions")
    at = ellipses[0] if ellipses else len(keys)
    keys[at : at + 1] = [slice(None)] * spare
    shape, strides, offset = [], [], 0
    axes = iter(enumerate(zip(view.shape, view.strides, strict=True)))
    for key in keys:
        axis, (length, stride) = (0, (1, 0)) if key is None else next(axes)
        if key is None or isinstance(key, slice):
            start, count, step = _sliced(length, key or slice(None))
            shape.append(count)
            strides.append(stride * step if step != 1 and count > 1 else stride)
            offset += stride * start if count else 0
        elif isinstance(key, int | np.integer | Symbolic) and not isinstance(key, bool):
            key = _as_integer(key)
            if not -length <= key < length:
                raise IndexError(f"index {key} is out of bounds for axis {axis} with size {length}")
            offset += stride * (key + length if key < 0 else key)
        else:
            raise IndexError(f"only integers, slices, `...` and None make a view, not {type(key).__name__}")
    return view.window(tuple(shape), tuple(strides), offset)


def _sliced(length: int, key: slice) -> tuple[int, int, int]:
    """The first index, the count and the step of `range(length)[key]`."""
    step = 1 if key.step is None else _as_integer(key.step)
    if not step:
        raise ValueError("slice step cannot be zero")
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def clamped(bound: Any, default: int) -> int:
        if bound is None:
            return default
        bound = _as_integer(bound)
        return max(bound + length, low) if bound < 0 else min(bound, high)

    first, last = (low, high) if step > 0 else (high, low)
    start, stop = clamped(key.start, first), clamped(key.stop, last)
    distance = stop - start if step > 0 else start - stop
    return start, (max(distance, 0) + (abs(step) - 1)) // abs(step), step


def _as_integer(number: Any) -> int:
    """`operator.index`, but a symbolic integer stays one."""
    if type(number) is int or isinstance(number, Symbolic):
        return cast(int, number)
    if not hasattr(number, "__index__"):
        raise TypeError("slice indices must be integers or None or have an __index__ method")
    return int(operator.index(number))


def field(view: _V, name: str) -> _V:
    if name not in (view.dtype.names or ()):
        raise ValueError(f"no field of name {name}")
    dtype, offset = view.dtype.fields[name][:2]  # type: ignore[index]
    inner = contiguous_strides(dtype.shape, dtype.base.itemsize)
    return view.window(view.shape + dtype.shape, view.strides + inner, offset, dtype.base)


def transpose(view: _V, axes: Sequence[int]) -> _V:
    order = normalize_axis_tuple(tuple(axes), len(view.shape))
    if len(order) != len(view.shape):
        raise ValueError("axes don't match the array")
    return view.window(tuple(view.shape[axis] for axis in order), tuple(view.strides[axis] for axis in order))


def allocate_in_order(allocate: Callable[[Shape], Any], order: Shape, shape: Shape) -> Any:
    """An array whose axes lie in memory in this order, from what makes a contiguous one of any library."""
    array = allocate(tuple(shape[axis] for axis in order))
    axes = [order.index(axis) for axis in range(len(shape))]
    return transpose(array, axes) if isinstance(array, View) else array.transpose(axes)


def swap_last(view: _V) -> _V:
    """With each matrix of a batch transposed."""
    return transpose(view, (*range(len(view.shape) - 2), -1, -2))


def flip(view: _V, *axes: int) -> _V:
    strides, offset = list(view.strides), 0
    for axis in axes:
        offset += max(view.shape[axis] - 1, 0) * strides[axis]
        strides[axis] = -strides[axis]
    return view.window(view.shape, tuple(strides), offset)


def expand(view: _V, axes: Iterable[int]) -> _V:
    """A view with new axes of length 1 at these places, which increase."""
    shape, strides = list(view.shape), list(view.strides)
    for axis in axes:
        shape.insert(axis, 1)
        strides.insert(axis, 0)
    return view.window(tuple(shape), tuple(strides))


def broadcast(view: _V, shape: Shape) -> _V:
    if view.shape == shape:
        return view
    extra = len(shape) - len(view.shape)
    if extra < 0 or any(old not in (1, new) for old, new in zip(view.shape, shape[extra:], strict=True)):
        raise ValueError(f"cannot broadcast shape {view.shape} to {shape}")
    strides = (0 if old == 1 else stride for old, stride in zip(view.shape, view.strides, strict=True))
    return view.window(shape, (0,) * extra + tuple(strides))


def without_repeats(view: _V, kept: int = 0) -> _V:
    """With length 1 along each axis that it is broadcast over, but for its last `kept` axes."""
    count = len(view.shape) - kept
    steps = zip(view.shape[:count], view.strides[:count], strict=True)
    shape = tuple(length if stride else min(length, 1) for length, stride in steps)
    return view.window(shape + view.shape[count:], view.strides)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """As `np.broadcast_shapes`."""
    rank = max(map(len, shapes), default=0)
    result = [1] * rank
    for shape in shapes:
        for axis, length in enumerate(shape, rank - len(shape)):
            if result[axis] == 1:
                result[axis] = length
            elif length not in (1, result[axis]):
                raise ValueError(f"the shapes {', '.join(map(str, shapes))} do not broadcast together")
    return tuple(result)


def complete_shape(shape: Shape, size: int) -> Shape:
    """`shape` with its -1 worked out."""
    known = math.prod(extent for extent in shape if extent != -1)
    full = tuple(size // known if extent == -1 and known > 0 else extent for extent in shape)
    if shape.count(-1) > 1 or min(full, default=0) < 0 or math.prod(full) != size:
        raise ValueError(f"cannot reshape an array of size {size} into shape {shape}")
    return full


def reshape(view: _V, shape: Shape) -> _V | None:
    """The same elements in C order with another shape, if strides can express that."""
    if 0 in shape:
        return view.window(shape, contiguous_strides(shape, view.dtype.itemsize))
    runs = _runs(view)
    strides, left, stride = [], 1, view.dtype.itemsize
    for extent in reversed(shape):
        if left == 1 and runs and extent > 1:
            left, stride = runs.pop()
        if left % extent:
            return None
        strides.append(stride)
        left, stride = left // extent, stride * extent
    return view.window(shape, tuple(reversed(strides)))


def merge_axes(axes: Iterable[tuple[int, Shape]]) -> list[tuple[int, Shape]]:
    """The fewest axes that visit elements in the same order. Each is a length, and some arrays' strides."""
    merged: list[tuple[int, Shape]] = []
    for length, steps in axes:
        if length == 1:
            continue
        if merged and merged[-1][1] == tuple(length * step for step in steps):
            length *= merged.pop()[0]
        merged.append((length, steps))
    return merged


def is_contiguous(view: View) -> bool:
    return 0 in view.shape or [stride for _, stride in _runs(view)] in ([], [view.dtype.itemsize])


def is_dense(view: View) -> bool:
    """Whether it is contiguous with its axes in some order."""
    return is_contiguous(
        transpose(view, sorted(range(len(view.shape)), key=lambda axis: -view.strides[axis]))
    )


def _runs(view: View) -> list[tuple[int, int]]:
    axes = zip(view.shape, zip(view.strides, strict=True), strict=True)
    return [(length, stride) for length, (stride,) in merge_axes(axes)]


def reinterpret(view: _V, dtype: np.dtype) -> _V:
    old, new = view.dtype.itemsize, dtype.itemsize
    if old == new:
        return view.window(view.shape, view.strides, dtype=dtype)
    if not view.shape or not view.array_type.unit_stride or view.shape[-1] * old % new:
        raise ValueError(
            f"to view {view.dtype} as {dtype}, the last axis must be contiguous and hold a whole number"
        )
    return view.window(
        (*view.shape[:-1], view.shape[-1] * old // new), (*view.strides[:-1], new), dtype=dtype
    )
