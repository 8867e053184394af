"""NumPy's functions that make arrays. Those with `device=` also serve NumPy's own with `like=`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from forgec.array import creation
from forgec.array.core import Array, is_fortran
from forgec.array.creation import Where, fetch
from forgec.array.dispatch import Function
from forgec.array.functions import numerics, shapes, ufuncs
from forgec.array.functions.arguments import as_array, as_arrays, implements, inexact
from forgec.runtime import layout
from forgec.runtime.interop.foreign import adopt
from forgec.runtime.views import Shape
from forgec.stdlib.planning import arguments
from forgec.stdlib.planning.operands import Varying
from forgec.types.dtypes import dtype as to_dtype


@implements(0, "asanyarray")
def asarray(
    a: Any, dtype: Any = None, order: str | None = None, *, device: Where = None, copy: bool | None = None
) -> Array:
    """An `fc.Array`, or any array on a GPU, stays where it is. The rest go to the default device."""
    dtype, view = None if dtype is None else to_dtype(dtype), adopt(a)
    placed = as_array(a, device, dtype)
    is_new = view is None or placed.device is not view.device
    result = placed[...] if placed._stands_for_scalar() else placed
    # NumPy makes a new array of a scalar, and the value of an element may not be written.
    needs_copy = (bool(copy) and not is_new) or (
        result is not placed and not placed.writable and copy is None
    )
    converted = result.astype(result.dtype if dtype is None else dtype, order or "K", copy=needs_copy)
    if copy is False and (is_new or converted is not result):
        raise ValueError("`copy=False` cannot be met: the array needs another type, order or device")
    return converted


@implements(0)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str = "K",
    subok: bool = False,
    ndmin: int = 0,
    device: Where = None,
) -> Array:
    result = asarray(object, dtype, order, device=device, copy=copy)
    return layout.expand(result, range(ndmin - result.ndim)) if ndmin > result.ndim else result


@implements(0)
def ascontiguousarray(a: Any, dtype: Any = None, *, device: Where = None) -> Array:
    return array(a, dtype, copy=None, order="C", ndmin=1, device=device)


@implements(0)
def asfortranarray(a: Any, dtype: Any = None, *, device: Where = None) -> Array:
    return array(a, dtype, copy=None, order="F", ndmin=1, device=device)


@implements(0)
def from_dlpack(x: Any, /, *, device: Where = None, copy: bool | None = None) -> Array:
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"a {type(x).__name__} has no `__dlpack__`")
    return asarray(creation.asarray(x), device=device, copy=copy)


@implements(need_memory=True)
def copy(a: Array, order: str = "K", subok: bool = False) -> Array:
    return a.copy(order)


def _in_order(make: Callable[[Shape], Array], shape: Any, order: str) -> Array:
    extents = layout.as_shape(shape)
    return make(extents[::-1]).T if is_fortran(order) else make(extents)


def _constant(make: Function) -> tuple[Function, Function]:
    """`zeros` and `zeros_like`, say."""

    def new(shape: Any, dtype: Any = None, order: str = "C", *, device: Where = None) -> Array:
        return _in_order(
            lambda shape: make(shape, np.float64 if dtype is None else dtype, device), shape, order
        )

    def like(
        a: Array,
        dtype: Any = None,
        order: str = "K",
        subok: bool = True,
        shape: Any = None,
        *,
        device: Where = None,
    ) -> Array:
        shape, dtype = a.shape if shape is None else shape, a.dtype if dtype is None else dtype
        return new(shape, dtype, "F" if is_fortran(order, a) else "C", device=device or a.device)

    new.__name__, like.__name__ = new.__qualname__, like.__qualname__ = make.__name__, f"{make.__name__}_like"
    return implements(0)(new), implements()(like)


empty, empty_like = _constant(creation.empty)
zeros, zeros_like = _constant(creation.zeros)
ones, ones_like = _constant(creation.ones)


@implements(0)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Where = None) -> Array:
    device = device or ufuncs.device_of(fill_value)
    return _in_order(lambda shape: creation.full(shape, fill_value, dtype, device), shape, order)


@implements()
def full_like(
    a: Array,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Where = None,
) -> Array:
    result = empty_like(a, dtype, order, shape=shape, device=device)
    result[...] = fill_value
    return result


def tabulate(function: Function, shape: Shape, dtype: Any, device: Where, *numbers: Any) -> Array:
    """An array of `function(*index, *numbers)`."""
    index = (arguments.Indices((n, *(1,) * (len(shape) - at))) for at, n in enumerate(shape, 1))
    operands = (*index, *(Varying(np.asarray(number)[()]) for number in numbers))
    return ufuncs.compute(function, operands, creation.empty(shape, dtype, device))


def _stepped(at: Any, first: Any, step: Any) -> Any:
    offset = type(step)(at) * step  # NumPy does not fuse this with the addition.
    return first + offset


@implements(0)
def arange(
    start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Where = None
) -> Array:
    start, stop, step = map(fetch, (0, start, step) if stop is None else (start, stop, step))
    step = 1 if step is None else step
    if all(isinstance(each, int | np.integer) for each in (start, stop, step)) and step:
        count = len(range(start, stop, step))
    else:
        count = max(math.ceil((float(stop) - float(start)) / float(step)), 0)
    dtype = (
        np.result_type(np.int64, *map(np.asarray, (start, stop, step))) if dtype is None else to_dtype(dtype)
    )
    # As in NumPy, the step is the difference of the first two elements, after they have been rounded.
    ends = np.array([start, start + step if count > 1 else start], dtype)
    ends = ends.astype(np.promote_types(dtype, np.float32)) if dtype.kind not in "iu" else ends
    return tabulate(_stepped, (count,), dtype, device, ends[0], np.diff(ends)[0])


@implements(0)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Where = None,
) -> Any:
    if operator.index(num) < 0:
        raise ValueError(f"the number of samples cannot be negative: {num}")
    device, steps = device or ufuncs.device_of(start, stop), num - bool(endpoint)
    start, stop = (x if np.isscalar(x) else as_array(x, device) for x in (start, stop))
    common = inexact(start, stop)
    first, last = (common.type(x) if np.isscalar(x) else x.astype(common) for x in (start, stop))
    step = (last - first) / max(steps, 1)
    result = (
        arange(num, dtype=np.finfo(common).dtype, device=device).reshape(-1, *(1,) * step.ndim) * step + first
    )
    if endpoint and num > 1:
        result[-1] = last
    result = np.moveaxis(result, 0, axis)
    if dtype is not None:
        result = (np.floor(result) if to_dtype(dtype).kind in "iu" else result).astype(dtype, copy=False)
    return (result, step if steps > 0 else math.nan) if retstep else result


@implements(0)
def logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: float = 10.0, dtype: Any = None
) -> Array:
    return asarray(base ** linspace(start, stop, num, endpoint), dtype)


@implements(0)
def geomspace(start: float, stop: float, num: int = 50, endpoint: bool = True, dtype: Any = None) -> Array:
    start, stop = float(start), float(stop)
    if not (start > 0 < stop or start < 0 > stop):
        raise ValueError(f"a geometric sequence cannot run from {start} to {stop}")
    result = math.copysign(1, start) * logspace(math.log10(abs(start)), math.log10(abs(stop)), num, endpoint)
    result[:1] = start
    if endpoint and num > 1:
        result[-1] = stop
    return asarray(result, dtype)


def _on_diagonal(row: Any, column: Any, k: Any) -> bool:
    return column - row == k


def _below_diagonal(row: Any, column: Any, k: Any) -> bool:
    return column - row <= k


@implements(0)
def eye(
    N: int, M: int | None = None, k: int = 0, dtype: Any = None, order: str = "C", *, device: Where = None
) -> Array:
    result = tabulate(_on_diagonal, (N, N if M is None else M), float if dtype is None else dtype, device, k)
    return asarray(result, order=order)


@implements(0)
def identity(n: int, dtype: Any = None, *, device: Where = None) -> Array:
    return eye(n, dtype=dtype, device=device)


@implements(0)
def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = float, *, device: Where = None) -> Array:
    return tabulate(_below_diagonal, (N, N if M is None else M), dtype, device, k)


@implements()
def tril(m: Array, k: int = 0) -> Array:
    return numerics.where(tri(*m.shape[-2:], k=k, dtype=bool, device=m.device), m, np.zeros((), m.dtype))


@implements()
def triu(m: Array, k: int = 0) -> Array:
    return numerics.where(tri(*m.shape[-2:], k=k - 1, dtype=bool, device=m.device), np.zeros((), m.dtype), m)


@implements(0)
def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    return tri(n, m, k, bool).nonzero()


@implements(0)
def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    return (~tri(n, m, k - 1, bool)).nonzero()


@implements(0)
def diag_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    return (arange(n),) * ndim


@implements()
def tril_indices_from(arr: Array, k: int = 0) -> tuple[Array, ...]:
    return tril(ones_like(_matrix(arr), bool), k).nonzero()


@implements()
def triu_indices_from(arr: Array, k: int = 0) -> tuple[Array, ...]:
    return triu(ones_like(_matrix(arr), bool), k).nonzero()


def _matrix(a: Array) -> Array:
    if a.ndim != 2:
        raise ValueError(f"the array must have two dimensions, not {a.ndim}")
    return a


@implements()
def diag_indices_from(arr: Array) -> tuple[Array, ...]:
    if arr.ndim < 2 or len(set(arr.shape)) > 1:
        raise ValueError(f"the array must have two or more axes of one length, not the shape {arr.shape}")
    return (arange(len(arr), device=arr.device),) * arr.ndim


@implements()
def diag(v: Array, k: int = 0) -> Array:
    if v.ndim not in (1, 2):
        raise ValueError(f"np.diag takes one or two dimensions, not {v.ndim}")
    return v.diagonal(k) if v.ndim == 2 else diagflat(v, k)


@implements()
def diagflat(v: Array, k: int = 0) -> Array:
    result = zeros_like(v, shape=(v.size + abs(k),) * 2)
    np.fill_diagonal(result[max(-k, 0) :, max(k, 0) :], v)
    return result


@implements()
def vander(x: Array, N: int | None = None, increasing: bool = False) -> Array:
    if x.ndim != 1:
        raise ValueError(f"np.vander takes one dimension, not {x.ndim}")
    powers = arange(len(x) if N is None else N, device=x.device)
    return x[:, None] ** (powers if increasing else powers[::-1])


@implements(0)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"`indexing` must be 'xy' or 'ij', not {indexing!r}")
    rank = len(xi)
    grids = [x.reshape(*(1,) * at, -1, *(1,) * (rank - 1 - at)) for at, x in enumerate(as_arrays(*xi))]
    grids = [x.swapaxes(0, 1) for x in grids] if indexing == "xy" and rank > 1 else grids
    return tuple(
        x.copy() if copy else x for x in (grids if sparse or not grids else shapes.broadcast_arrays(*grids))
    )


@implements(0)
def ix_(*args: Any) -> tuple[Array, ...]:
    vectors = (
        x.nonzero()[0] if x.dtype == bool else x if x.size else x.astype(int) for x in as_arrays(*args)
    )
    return meshgrid(*vectors, copy=False, sparse=True, indexing="ij")


@implements(0)
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False, *, device: Where = None) -> Any:
    ranges = (arange(n, dtype=dtype, device=device) for n in dimensions)
    grids = meshgrid(*ranges, copy=False, sparse=sparse, indexing="ij")
    return grids if sparse else np.stack(grids)


@implements(0)
def fromfunction(function: Function, shape: Any, *, dtype: Any = float, device: Where = None) -> Any:
    return function(*indices(shape, dtype, device=device))
