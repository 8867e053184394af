"""NumPy's reductions of small arrays. Each takes its elements from first to last."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from forgec.errors import CompileError
from forgec.frontend.lowlevel import compile_time, override
from forgec.frontend.macros import (
    AbstractValue,
    Builder,
    constant,
    convert,
    macro,
    small_arrays,
    type_of,
)
from forgec.intrinsics.aliases import Array, DType, Number
from forgec.intrinsics.meta import static_assert, unroll


@macro
def reduce(
    b: Builder, function: AbstractValue, a: AbstractValue, axis: AbstractValue, keepdims: AbstractValue
) -> AbstractValue:
    """`function` of a vector of the elements along some axes, for each position along the others."""
    elements, type_ = small_arrays.load(b, a), small_arrays.element_of(a)
    given, keeps = constant(axis, "`axis`"), constant(keepdims, "`keepdims`")
    try:
        np.zeros(elements.shape).sum(given, keepdims=keeps)  # NumPy says what is wrong with these two.
        axes = sorted(
            np.lib.array_utils.normalize_axis_tuple(_all_if_none(given, elements.ndim), elements.ndim)
        )
    except (TypeError, ValueError) as error:
        raise CompileError(str(error)) from None
    rows = np.moveaxis(elements, axes, range(-len(axes), 0))
    results = np.empty(rows.shape[: rows.ndim - len(axes)], object)
    if not results.size:
        raise CompileError(f"a reduction of an array of shape {elements.shape} has no results")
    for at in np.ndindex(results.shape):
        results[at] = b.apply(function, [small_arrays.new(b, rows[(*at, ...)].ravel(), type_)], {})
    results = np.expand_dims(results, axes) if keeps else results
    found: Any = type_of(results.flat[0])
    return (
        small_arrays.new(b, results, found.strong) if results.ndim else convert(b, results[()], found.strong)
    )


def _all_if_none(axis: Any, ndim: int) -> Any:
    return range(ndim) if axis is None else axis


@compile_time
def _total_type(given: DType, dtype: DType) -> DType:
    return np.add.reduce(np.zeros(1, given), dtype=dtype).dtype


@compile_time
def _mean_type(given: DType, dtype: DType) -> DType:
    return np.dtype(dtype if dtype is not None else np.float64 if given.kind in "biu" else given)


def _fold(function: Callable[..., Any], row: Array, identity: int) -> Number:
    """NumPy keeps the running total of 16-bit floats in float32."""
    wide = row.astype(np.float32) if row.dtype == np.float16 else row
    return row.dtype.type(functools.reduce(function, wide) if len(row) else identity)


@override(np.sum)
def _sum(a: Array, axis: Any = None, dtype: DType = None, *, keepdims: bool = False) -> Any:
    return reduce(lambda row: _fold(np.add, row.astype(_total_type(row.dtype, dtype)), 0), a, axis, keepdims)


@override(np.prod)
def _prod(a: Array, axis: Any = None, dtype: DType = None, *, keepdims: bool = False) -> Any:
    return reduce(
        lambda row: _fold(np.multiply, row.astype(_total_type(row.dtype, dtype)), 1), a, axis, keepdims
    )


@override(np.mean)
def _mean(a: Array, axis: Any = None, dtype: DType = None, *, keepdims: bool = False) -> Any:
    def mean(row: Array) -> Number:
        type_ = _mean_type(row.dtype, dtype)
        return type_.type(np.sum(row, dtype=np.float32 if type_ == np.float16 else type_) / len(row))

    return reduce(mean, a, axis, keepdims)


@override(np.var)
def _var(a: Array, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    return reduce(lambda row: np.sum(abs(row - row.mean()) ** 2) / max(len(row) - ddof, 0), a, axis, keepdims)


@override(np.std)
def _std(a: Array, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    return np.sqrt(np.var(a, axis, ddof=ddof, keepdims=keepdims))


def _extreme(pick: Callable[..., Any], row: Array) -> Number:
    static_assert(len(row) > 0, "an empty array has no least or greatest item")
    return functools.reduce(pick, row)


@override(np.min)
@override(np.amin)
def _min(a: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce(lambda row: _extreme(np.minimum, row), a, axis, keepdims)


@override(np.max)
@override(np.amax)
def _max(a: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce(lambda row: _extreme(np.maximum, row), a, axis, keepdims)


def _position(beats: Callable[..., Any], row: Array) -> Number:
    """That of the first extreme, or of the first NaN."""
    static_assert(len(row) > 0, "an empty array has no least or greatest item")
    best, at = row[0], 0
    for k in unroll(range(1, len(row))):
        if beats(row[k], best) | ((row[k] != row[k]) & (best == best)):
            best, at = row[k], k
    return at


def _one(axis: Any) -> Any:
    static_assert(not isinstance(axis, tuple | bool), "`axis` must be one integer here")
    return axis


@override(np.argmin)
def _argmin(a: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce(lambda row: _position(np.less, row), a, _one(axis), keepdims)


@override(np.argmax)
def _argmax(a: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce(lambda row: _position(np.greater, row), a, _one(axis), keepdims)


@override(np.any)
def _any(a: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce(lambda row: _fold(np.logical_or, row.astype(bool), 0), a, axis, keepdims)


@override(np.all)
def _all(a: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce(lambda row: _fold(np.logical_and, row.astype(bool), 1), a, axis, keepdims)


@override(np.cumsum)
def _cumsum(a: Array, axis: int | None = None, dtype: DType = None) -> Array:
    a = np.asarray(a)
    result = (a.flatten() if axis is None else a).astype(_total_type(a.dtype, dtype))
    rows = np.swapaxes(result, 0, _one(axis) or 0)
    for k in unroll(range(1, len(rows))):
        rows[k] += rows[k - 1]
    return result


@override(np.count_nonzero)
def _count_nonzero(a: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(np.array(a, bool), axis, keepdims=keepdims)
