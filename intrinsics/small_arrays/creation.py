"""NumPy's functions that make small arrays, and those that rearrange them."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from forgec.errors import CompileError
from forgec.frontend.lowlevel import override
from forgec.frontend.macros import (
    NONE,
    AbstractValue,
    ArrayView,
    Builder,
    Static,
    arrays,
    as_type,
    constant,
    constant_shape,
    each,
    expands,
    is_array,
    is_none,
    macro,
    pack,
    small_arrays,
)
from forgec.intrinsics.aliases import Array, DType, Number
from forgec.intrinsics.meta import static_assert
from forgec.types.scalars import Scalar

_FIRST = Static(0)


def _element(dtype: AbstractValue) -> Scalar:
    if not isinstance(type_ := as_type(dtype), Scalar):
        raise CompileError(f"a small array holds numbers, not {type_}", "use `fc.local_array`")
    return type_.strong


def rearranged(function: Any, *args: Any) -> Any:
    """NumPy itself moves the abstract values about, and judges the axes."""
    try:
        return function(*args)
    except (TypeError, ValueError) as error:
        raise CompileError(f"np.{function.__name__}: {error}") from None


@expands(np.array)
def _array(b: Builder, object: AbstractValue, dtype: AbstractValue = NONE) -> AbstractValue:
    if getattr(object, "range", None):
        object = pack(each(b, object))
    found = small_arrays.element_of(object)
    return small_arrays.new(b, small_arrays.load(b, object), found if is_none(dtype) else _element(dtype))


@expands(np.asarray)
def _asarray(b: Builder, a: AbstractValue, dtype: AbstractValue = NONE) -> AbstractValue:
    """A view of memory stays one, and its shape becomes a constant."""
    if not is_array(a) or not (is_none(dtype) or _element(dtype) is a.element):
        return _array(b, a, dtype)
    if isinstance(a, ArrayView):
        return dataclasses.replace(a, shape=tuple(map(Static, constant_shape(b, a.shape))), is_flat=False)
    return a


@macro
def tabulate(
    b: Builder, shape: AbstractValue, dtype: AbstractValue, function: AbstractValue
) -> AbstractValue:
    """The array whose element at each index is `function(*index)`."""
    elements = np.empty(constant_shape(b, arrays.as_shape(b, shape)), object)
    for at in np.ndindex(elements.shape):
        elements[at] = b.apply(function, list(map(Static, at)), {})
    return small_arrays.new(b, elements, _element(dtype), explicit=True)


@expands(np.transpose)
def _transpose(b: Builder, a: AbstractValue, axes: AbstractValue = NONE) -> AbstractValue:
    a = a if is_array(a) else _array(b, a)
    numbered = np.broadcast_to(0, range(len(a.shape)))  # Each of its extents is the number of its axis.
    return small_arrays.transpose(b, a, rearranged(np.transpose, numbered, constant(axes, "`axes`")).shape)


@expands(np.swapaxes)
def _swapaxes(b: Builder, a: AbstractValue, axis1: AbstractValue, axis2: AbstractValue) -> AbstractValue:
    a, axes = a if is_array(a) else _array(b, a), (constant(axis, "an axis") for axis in (axis1, axis2))
    numbered = np.broadcast_to(0, range(len(a.shape)))
    return small_arrays.transpose(b, a, rearranged(np.swapaxes, numbered, *axes).shape)


def _joining(function: Any) -> None:
    @expands(function)
    def join(b: Builder, arrays: AbstractValue, axis: AbstractValue = _FIRST) -> AbstractValue:
        parts = pack(each(b, arrays))
        loaded = [small_arrays.load(b, part) for part in parts.items]
        elements = rearranged(function, loaded, constant(axis, "`axis`"))
        return small_arrays.new(b, elements, small_arrays.element_of(parts))


_joining(np.stack)
_joining(np.concatenate)


@override(np.hstack)
def _hstack(tup: Any) -> Array:
    parts = tuple(np.asarray(part)[None] if np.asarray(part).ndim == 0 else part for part in tup)
    return np.concatenate(parts, min(np.asarray(parts[0]).ndim - 1, 1))


@override(np.vstack)
def _vstack(tup: Any) -> Array:
    return np.concatenate([np.array(x).reshape(1, -1) if np.asarray(x).ndim < 2 else x for x in tup])


@override(np.column_stack)
def _column_stack(tup: Any) -> Array:
    return np.concatenate([np.array(x).reshape(-1, 1) if np.asarray(x).ndim < 2 else x for x in tup], 1)


@override(np.append)
def _append(arr: Array, values: Array, axis: int | None = None) -> Array:
    parts = (np.array(arr).flatten(), np.array(values).flatten()) if axis is None else (arr, values)
    return np.concatenate(parts, axis or 0)


@override(np.copy)
def _copy(a: Array) -> Array:
    return np.array(a)


@override(np.astype)
def _astype(x: Array, dtype: DType, /) -> Array:
    return np.array(x, dtype) if isinstance(x, np.ndarray) else x.astype(dtype)


@override(np.reshape)
def _reshape(a: Array, /, shape: Any) -> Array:
    return (a if isinstance(a, np.ndarray) else np.array(a)).reshape(shape)


@override(np.ravel)
def _ravel(a: Array) -> Array:
    return (a if isinstance(a, np.ndarray) else np.array(a)).ravel()


@override(np.full)
def _full(shape: Any, fill_value: Any, dtype: DType = None) -> Array:
    result = tabulate(shape, np.array(fill_value).dtype if dtype is None else dtype, lambda *index: 0)
    result[...] = fill_value
    return result


@override(np.zeros)
@override(np.empty)
def _zeros(shape: Any, dtype: DType = None) -> Array:
    return tabulate(shape, float if dtype is None else dtype, lambda *index: 0)


@override(np.ones)
def _ones(shape: Any, dtype: DType = None) -> Array:
    return tabulate(shape, float if dtype is None else dtype, lambda *index: 1)


@override(np.full_like)
def _full_like(a: Array, fill_value: Any, dtype: DType = None) -> Array:
    a = np.asarray(a)
    return np.full(a.shape, fill_value, a.dtype if dtype is None else dtype)


@override(np.zeros_like)
@override(np.empty_like)
def _zeros_like(a: Array, dtype: DType = None) -> Array:
    return np.full_like(a, 0, dtype)


@override(np.ones_like)
def _ones_like(a: Array, dtype: DType = None) -> Array:
    return np.full_like(a, 1, dtype)


@override(np.eye)
def _eye(N: int, M: int | None = None, k: int = 0, dtype: DType = float) -> Array:
    return tabulate((N, N if M is None else M), dtype, lambda i, j: j - i == k)


@override(np.identity)
def _identity(n: int, dtype: DType = float) -> Array:
    return np.eye(n, dtype=dtype)


@override(np.diag)
def _diag(v: Array) -> Array:
    v = np.array(v)
    static_assert(v.ndim == 1, "in a kernel, np.diag makes a matrix of a vector: index a matrix's diagonal")
    return tabulate((len(v), len(v)), v.dtype, lambda i, j: v[i] if i == j else 0)


@override(np.arange)
def _arange(start: int, stop: int | None = None, step: int = 1, dtype: DType = None) -> Array:
    first, last = (0, start) if stop is None else (start, stop)
    count = len(range(first, last, step))
    return tabulate(count, int if dtype is None else dtype, lambda k: first + k * step)


@override(np.array_equal)
def _array_equal(a1: Array, a2: Array) -> Number:
    return np.asarray(a1).shape == np.asarray(a2).shape and np.all(np.asarray(a1) == a2)


@override(np.isclose)
def _isclose(a: Number, b: Number, rtol: float = 1e-5, atol: float = 1e-8) -> Number:
    b = b if isinstance(b, np.inexact | complex) else b * 1.0
    return ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)


@override(np.allclose)
def _allclose(a: Array, b: Array, rtol: float = 1e-5, atol: float = 1e-8) -> Number:
    return np.all(np.isclose(np.asarray(a), b, rtol, atol))
