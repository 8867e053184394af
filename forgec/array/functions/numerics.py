"""NumPy's elementwise functions. In a fused function, they take pending arrays without storing them."""

from __future__ import annotations

import functools
import math
import warnings
from typing import Any, NamedTuple

import numpy as np

from forgec.array.core import Array, is_fortran
from forgec.array.creation import Where
from forgec.array.dispatch import IMPLEMENTATIONS, Function
from forgec.array.functions import indexing, ufuncs
from forgec.array.functions.arguments import as_array, as_operand, as_target, implements
from forgec.array.functions.ufuncs import UfuncLoop, compute, kind_of, run
from forgec.frontend.interface import Boxed
from forgec.runtime import layout
from forgec.stdlib import statistics
from forgec.stdlib.planning.accumulators import Through
from forgec.stdlib.planning.operands import alone
from forgec.types.composites import Const
from forgec.types.dtypes import element_type, float_info
from forgec.types.promotion import clipped
from forgec.types.scalars import BOOL, BY_CLASS, Scalar


def _operands(*given: Any) -> list[Any]:
    """Arrays, numbers and structs, of which at least one is an `fc.Array`."""
    if ufuncs.device_of(*given) is None:
        # Numbers stay weak, unless there is nothing else.
        is_placed = [not np.isscalar(x) for x in given]
        is_placed[0] |= not any(is_placed)
        given = tuple(as_array(x) if placed else x for x, placed in zip(given, is_placed, strict=True))
    operands = ufuncs.as_operands(given)
    if operands is None:
        kinds = ", ".join(type(each).__name__ for each in given)
        raise TypeError(f"the operands must be arrays, numbers or structs, but are {kinds}")
    return operands


def _common(*operands: Any) -> Any:
    plain = (each.number if isinstance(each, Boxed) else each for each in operands)
    return np.result_type(*(getattr(each, "dtype", each) for each in plain)).type


@implements()
def astype(
    x: Array,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    *,
    copy: bool = True,
    device: Where = None,
) -> Any:
    """As `numpy.astype`. A copy is in C order unless `order` asks for Fortran's."""
    if device is not None and (moved := as_array(x, device)) is not x:
        x, copy = moved, False
    transposes = is_fortran(order, x) and x.ndim > 1
    source = x.T if transposes else x
    copy = copy or (order != "K" and not layout.is_contiguous(source))
    result = _converted(source, dtype, copy, casting)
    return x if result is source else result.T if transposes else x._same_kind(result)


def _converted(x: Array, dtype: Any, copy: bool, casting: Any) -> Any:
    source, target = x._element, element_type(dtype)
    if not copy and source == target:
        return x
    if not isinstance(source, Scalar) or not isinstance(target, Scalar):
        return compute(Through(alone, target), (x,))
    if not np.can_cast(source.cls, target.strong.cls, casting):
        raise TypeError(f"casting={casting!r} does not let {source} become {target}")
    if source.kind == "c" and target.kind not in "cb":
        warnings.warn("the cast drops the imaginary part", np.exceptions.ComplexWarning, stacklevel=6)
        return run(UfuncLoop(np.real, (source.cls,), (target.strong.cls,)), (x,))
    return run(UfuncLoop(alone, (source.cls,), (target.strong.cls,)), (x,))


@implements(0)
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return indexing.nonzero(as_array(condition))
    condition, x, y = _operands(condition, *choices)
    if kind_of(x) is None or kind_of(y) is None:
        return compute(indexing.choose, (condition, x, y))
    cls = _common(x, y)
    return run(UfuncLoop(indexing.choose, (BOOL.cls, cls, cls), (cls,)), (condition, x, y))


@implements(0)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    dst = as_target(dst)
    (src,) = ufuncs.as_operands((src,), (dst,)) or (src,)
    if (kind := kind_of(src)) is not None:
        if not np.can_cast(_common(src, dst) if kind.weak else kind.cls, dst.dtype, casting):
            raise TypeError(f"casting={casting!r} does not let {kind} become {dst.dtype}")
    if where is not True:
        # The source takes the target's type first, so that no element which stays is converted.
        if isinstance(src, Array):
            src = astype(src, dst.dtype, copy=False)
        elif kind is not None:
            src = indexing.as_element(src, dst.dtype) if kind.weak else src.astype(dst.dtype)
        mask, src, old = ufuncs.as_operands((where, src, dst)) or (None,) * 3
        if kind_of(mask) is not BOOL:
            raise TypeError("`where` must be a bool, or an array of bools")
        src = IMPLEMENTATIONS[np.where](mask, src, old)
    indexing.write(dst, ..., src)


@implements(0)
def clip(
    a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    if ufuncs.device_of(a, low, high) is None:
        a = as_array(a)
        low, high = (None if x is None else as_operand(x, a) for x in (low, high))
    if (kind := kind_of(a)) is not None and kind.is_integer:
        low = None if type(low) is int and low <= kind.limits[0] else low
        high = None if type(high) is int and high >= kind.limits[1] else high
    out = None if out is None else (out,)
    if low is None or high is None:
        if low is None and high is None:
            return ufuncs.apply(np.maximum, (a, a), out)
        return ufuncs.apply(np.minimum if low is None else np.maximum, (a, high if low is None else low), out)
    operands = _operands(a, low, high)
    cls = _common(*operands)
    cls = clipped(BY_CLASS[cls]).cls if cls in BY_CLASS else cls
    if out:
        ufuncs.check_cast(np.clip, cls, out[0])
    return run(UfuncLoop(np.clip, (cls,) * 3, (cls,)), operands, out and out[0])


class _Round(NamedTuple):
    decimals: Const[int]

    def __call__(self, value: Any) -> Any:
        if isinstance(value, np.complexfloating):
            return complex(self(value.real), self(value.imag))
        return np.round(value, self.decimals)


@implements(1, "around")
def round(a: Array, decimals: int = 0, out: Any = None) -> Any:
    cls = np.round(np.zeros(1, a.dtype), decimals).dtype.type
    if out is not None:
        ufuncs.check_cast(np.round, cls, out)
    return run(UfuncLoop(_Round(int(decimals)), (cls,), (cls,)), (a,), out)


@implements(0)
def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Any:
    a, b = _operands(a, b)
    cls = _common(a, b, 1.0)
    real = float_info(cls).dtype.type
    return run(
        UfuncLoop(_is_close, (cls, cls, real, real, BOOL.cls), (BOOL.cls,)), (a, b, rtol, atol, equal_nan)
    )


def _is_close(a: Any, b: Any, rtol: Any, atol: Any, equal_nan: Any) -> Any:
    margin = rtol * abs(b)
    return a == b or (np.isfinite(b) and abs(a - b) <= atol + margin) or (equal_nan and a != a and b != b)


@implements(0)
def allclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    return bool(statistics.all(isclose(a, b, rtol, atol, equal_nan)))


@implements(2)
def array_equal(a1: Array, a2: Array, equal_nan: bool = False) -> bool:
    if a1.shape != a2.shape:
        return False
    return bool(((a1 == a2) | ((a1 != a1) & (a2 != a2)) if equal_nan else a1 == a2).all())


def strong(*given: Any) -> list[Any]:
    """Operands of a function that makes arrays of its arguments, so that a Python number is not weak."""
    return [np.asarray(x)[()] if type(x) in BY_CLASS else x for x in _operands(*given)]


@implements(0)
def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    x = as_array(x) if copy else as_target(x)
    if x.dtype.kind in "biu":
        return x.copy() if copy else x
    limits, cls = float_info(x.dtype), x.dtype.type
    stand_ins = nan, limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
    loop = UfuncLoop(_finite, (cls, *[limits.dtype.type] * 3), (cls,))
    return run(loop, _operands(x, *stand_ins), None if copy or x._stands_for_scalar() else x)


def _finite(value: Any, nan: Any, posinf: Any, neginf: Any) -> Any:
    if isinstance(value, np.complexfloating):
        return complex(_finite(value.real, nan, posinf, neginf), _finite(value.imag, nan, posinf, neginf))
    return nan if value != value else posinf if value == math.inf else neginf if value == -math.inf else value


@implements()
def isposinf(x: Array) -> Array:
    return np.isinf(x) & (x > 0)


@implements()
def isneginf(x: Array) -> Array:
    return np.isinf(x) & (x < 0)


@implements()
def iscomplex(x: Array) -> Array:
    return x.imag != 0


@implements()
def isreal(x: Array) -> Array:
    return x.imag == 0


@implements()
def angle(z: Array, deg: bool = False) -> Any:
    radians = np.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return radians * (180 / math.pi) if deg else radians


@implements()
def fix(x: Array) -> Any:
    return np.trunc(x)


@implements()
def sinc(x: Array) -> Array:
    turn = math.pi * where(x == 0, 1.0, x)
    return where(x == 0, 1.0, np.sin(turn) / turn)


@implements(0)
def vectorize(pyfunc: Function, otypes: Any = None) -> Function:
    """A function of whole arrays, as `numpy.vectorize` gives. `pyfunc` is compiled, as kernels are."""
    function = pyfunc if otypes is None else Through(pyfunc, element_type(*otypes))
    return functools.wraps(pyfunc)(lambda *args: compute(function, _operands(*args)))
