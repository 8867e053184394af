"""`__array_ufunc__`: calls of a ufunc with NumPy's keywords, and `reduce`, `accumulate`, `outer` and `at`."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from forgec.array.core import Array
from forgec.array.dispatch import IMPLEMENTATIONS, call, check_keywords, register, unsupported
from forgec.array.functions import indexing, numerics, ufuncs
from forgec.array.functions.arguments import as_array, as_operand, as_target
from forgec.array.functions.ufuncs import kind_of
from forgec.runtime import layout
from forgec.stdlib.planning.accumulators import widened
from forgec.stdlib.reduction import planning as reduction
from forgec.stdlib.runs.scattering import scatter_reduce
from forgec.stdlib.scanning.planning import scan
from forgec.types.dtypes import to_dtype
from forgec.types.promotion import promote
from forgec.types.scalars import BOOL, BY_CLASS, Scalar

_LOGICAL = (np.logical_and, np.logical_or, np.logical_xor)
_ASSOCIATIVE = (
    *_LOGICAL, np.add, np.multiply, np.minimum, np.maximum, np.fmin, np.fmax, np.bitwise_and, np.bitwise_or,
    np.bitwise_xor, np.logaddexp, np.logaddexp2, np.hypot, np.gcd, np.lcm,
)  # fmt: skip


def reduce(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    axis, op = axis if a.shape else None, _fold_operator(ufunc, a)
    if ufunc in (np.logaddexp, np.logaddexp2, np.hypot, np.gcd) and initial is None:
        initial = ufunc.identity
    if where is not True:
        neutral = initial if ufunc.identity is None else ufunc.identity
        if neutral is None:
            raise ValueError(f"np.{ufunc.__name__} has no identity, so `where` needs `initial`")
        a = masked(a, where, neutral)
    options = {"dtype": _fold_type(ufunc, a, dtype, out), "out": out and out[0], "init": initial}
    return reduction.reduce(a, op, axis=axis, keepdims=keepdims, **options)


def masked(a: Array, where: Any, neutral: Any) -> Array:
    """`a` with `neutral` wherever the mask is false."""
    mask = as_array(where, a.device)
    if mask.dtype != bool or np.broadcast_shapes(mask.shape, a.shape) != a.shape:
        raise TypeError(
            f"`where` must be bools that broadcast to {a.shape}, not {mask.dtype}{list(mask.shape)}"
        )
    if a.dtype.kind in "iu" and neutral in (np.inf, -np.inf):
        neutral = np.iinfo(a.dtype).max if neutral > 0 else np.iinfo(a.dtype).min
    return numerics.where(mask, a, np.asarray(neutral).astype(a.dtype))


def accumulate(ufunc: np.ufunc, a: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    dtype = _fold_type(ufunc, a, dtype, out)
    return scan(a, _fold_operator(ufunc, a), axis=axis, dtype=dtype, out=out and out[0])


def _fold_operator(ufunc: np.ufunc, a: Any) -> Any:
    if ufunc not in _ASSOCIATIVE:
        raise unsupported(f"folding with np.{ufunc.__name__}")
    return ufunc if kind_of(a) else ufuncs.OPERATORS.get(ufunc, ufunc)


def _fold_type(ufunc: np.ufunc, a: Any, dtype: Any, out: Any) -> Any:
    if dtype is not None or (kind := kind_of(a)) is None:
        return dtype
    if ufunc in _LOGICAL:
        return BOOL.cls
    if out and out[0] is not None:
        ufuncs.check_cast(ufunc, kind.cls, out[0], "unsafe")
        kind = promote(kind, BY_CLASS[out[0].dtype.type])
    elif ufunc in (np.add, np.multiply):
        kind = cast(Scalar, widened(kind, 4))
    if ufunc.__name__.startswith("bitwise") and kind.kind in "fc":
        raise TypeError(f"np.{ufunc.__name__} takes integers and bools, not {kind}")
    return ufunc.resolve_dtypes((to_dtype(kind), to_dtype(kind), None))[-1]


def outer(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    a, b = numerics.strong(a, b)
    return ufuncs.apply(ufunc, (a[(..., *(None,) * np.ndim(b))] if isinstance(a, Array) else a, b))


def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None) -> None:
    a = as_target(a)
    if b is None or ufunc not in (*_ASSOCIATIVE, np.subtract):
        raise unsupported(f"np.{ufunc.__name__}.at")
    values = as_operand(b, a)
    if ufunc is np.subtract:
        # The values are widened first, so that unsigned ones do not wrap in a narrower type.
        common = np.result_type(a, values) if kind_of(a) else a.dtype
        ufunc, values = np.add, -as_array(values, a.device, common).astype(common, copy=False)
    if indexing.is_basic(indices):
        a, indices = layout.index(a, indices)[None, ..., None], np.zeros((), int)
        values = values[..., None] if isinstance(values, Array) else values
    view, index, _ = indexing.locate(a, indices)
    scatter_reduce(view, indexing.leading(index, view), values, _fold_operator(ufunc, a))


_METHODS: dict[str, Any] = {"reduce": reduce, "accumulate": accumulate, "outer": outer, "at": at}


def call_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if method == "__call__":
        if ufunc.signature and ufunc in IMPLEMENTATIONS:
            return call(ufunc, inputs, {**kwargs, "out": kwargs.get("out", (None,))[0]})
        if kwargs.get("where", True) is not True:
            return _apply_where(ufunc, inputs, **kwargs)
        if kwargs:
            kwargs.pop("where", None)
            check_keywords(f"np.{ufunc.__name__}", ufuncs.apply, kwargs)
        return ufuncs.apply(ufunc, inputs, **kwargs)
    if method not in _METHODS:
        raise unsupported(f"np.{ufunc.__name__}.{method}")
    check_keywords(f"np.{ufunc.__name__}.{method}", _METHODS[method], kwargs)
    return _METHODS[method](ufunc, *inputs, **kwargs)


def _apply_where(ufunc: np.ufunc, inputs: Any, where: Any, out: Any = None, **options: Any) -> Any:
    if out is None or len(out) > 1:
        raise TypeError("`where` needs one `out`, whose elements stay where it is false")
    result = ufuncs.apply(ufunc, inputs, **options)
    numerics.copyto(out[0], result, options.get("casting", "same_kind"), where)
    return out[0]


register({np.ndarray.__array_ufunc__: call_ufunc})
