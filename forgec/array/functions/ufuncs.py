"""NumPy's ufuncs as calls of `map`. The types follow NumPy's promotion rules, not those of kernels."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from forgec.array import creation
from forgec.array.core import Array
from forgec.array.dispatch import name_of, register, unsupported
from forgec.backends.device import Device
from forgec.errors import refuse_sparse
from forgec.frontend.interface import members, registry
from forgec.runtime.effects import OBSERVER
from forgec.runtime.interop.foreign import adopt
from forgec.stdlib import elementwise
from forgec.stdlib.multiplication import vectors
from forgec.stdlib.multiplication.functions import matmul
from forgec.stdlib.planning.operands import Varying
from forgec.stdlib.planning.primitive import Deferred
from forgec.types.composites import Const
from forgec.types.scalars import BOOL, BY_CLASS, INT, Scalar

_COMPARISONS = {
    np.equal: operator.eq, np.not_equal: operator.ne, np.less: operator.lt, np.less_equal: operator.le,
    np.greater: operator.gt, np.greater_equal: operator.ge,
}  # fmt: skip
# What a ufunc means for structs. Any other calls the method of its name, as on NumPy's arrays of objects.
OPERATORS: dict[Any, Any] = _COMPARISONS | {
    np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul, np.divide: operator.truediv,
    np.floor_divide: operator.floordiv, np.remainder: operator.mod, np.power: operator.pow,
    np.left_shift: operator.lshift, np.right_shift: operator.rshift, np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_, np.bitwise_xor: operator.xor, np.negative: operator.neg,
    np.positive: operator.pos, np.invert: operator.invert, np.absolute: abs, np.minimum: min, np.maximum: max,
}  # fmt: skip
_PRODUCTS: dict[str, Any] = {"matmul": matmul, "matvec": vectors.matvec}
# Each of these exponents gets a kernel of its own, which is far cheaper than a general power.
_KNOWN_EXPONENTS = frozenset((*range(-2, 9), 0.5))


class UfuncLoop(NamedTuple):
    """A function of numbers, with the classes that its operands and its results are converted to."""

    function: Any
    inputs: Any
    outputs: Any

    def __call__(self, *values: Any) -> Any:
        result = self.function(*(cls(value) for cls, value in zip(self.inputs, values, strict=True)))
        if len(self.outputs) == 1:
            return self.outputs[0](result)
        return tuple(cls(value) for cls, value in zip(self.outputs, result, strict=True))


class _Power(NamedTuple):
    exponent: Const[float]

    def __call__(self, base: Any) -> Any:
        return np.sqrt(base) if self.exponent == 0.5 else base**self.exponent


class _Method(NamedTuple):
    name: str

    def __call__(self, struct: Any, *others: Any) -> Any:
        return getattr(struct, self.name)(*others)


def apply(
    ufunc: np.ufunc, given: Sequence[Any], out: Any = None, dtype: Any = None, casting: str = "same_kind"
) -> Any:
    """Calls a ufunc. `out` is a tuple. Gives NotImplemented unless it knows every operand's type."""
    operands = as_operands(given, out or ())
    if operands is None:
        return NotImplemented
    kinds = tuple(map(kind_of, operands))
    targets = out if out is None or len(out) > 1 else out[0]
    if None in kinds:
        if ufunc.signature:
            return _multiply(ufunc, operands, targets, dtype)
        return compute(OPERATORS.get(ufunc) or _Method(ufunc.__name__), operands, targets)
    loop = _loop(ufunc, kinds, dtype, casting)
    for cls, target in zip(loop.outputs, out or (), strict=False):
        check_cast(ufunc, cls, target, casting)
    if ufunc.signature:
        return _multiply(ufunc, operands, targets, dtype)
    return run(*specialized(ufunc, operands, dtype, casting), targets)


def specialized(
    ufunc: np.ufunc, operands: Sequence[Any], dtype: Any = None, casting: str = "same_kind"
) -> tuple[UfuncLoop, Sequence[Any]]:
    """The loop to map, and its operands. Only an exponent's value counts, and an int's that is compared."""
    kinds = tuple(map(kind_of, operands))
    loop = _loop(ufunc, kinds, dtype, casting)
    if ufunc is np.power and not isinstance(exponent := operands[1], Array):
        if np.dtype(loop.inputs[1]).kind == "i" and exponent < 0:
            raise ValueError("integers to negative integer powers are not allowed")
        if type(exponent) in (int, float) and exponent in _KNOWN_EXPONENTS:
            return UfuncLoop(_Power(exponent), loop.inputs[:1], loop.outputs), operands[:1]
    if ufunc in _COMPARISONS and INT in kinds:
        bounded = [_saturated(x, cls) for x, cls in zip(operands, loop.inputs, strict=True)]
        return _loop(ufunc, tuple(map(kind_of, bounded)), dtype, casting), bounded
    return loop, operands


def run(loop: UfuncLoop, operands: Sequence[Any], out: Any = None) -> Any:
    """Maps a loop over the operands. Numbers are converted on the host, where NumPy checks their range."""
    pairs = zip(operands, loop.inputs, strict=True)
    return compute(loop, [x if isinstance(x, Array) else Varying(cls(x)) for x, cls in pairs], out)


def compute(function: Any, operands: Sequence[Any], out: Any = None) -> Any:
    """Calls `map`. In a fused function it goes straight to the trace, since no launch cache would match."""
    if isinstance(observer := OBSERVER.get(), Deferred):
        return observer._perform(elementwise.map, (function, *operands), {"out": out})
    return elementwise.map(function, *operands, out=out)


def as_operands(given: Sequence[Any], others: Sequence[Any] = ()) -> list[Any] | None:
    """The values as arrays, numbers and structs, or None if one is none. A list is copied to the device."""
    operands = [x if isinstance(x, Array) else _as_operand(x, (*given, *others)) for x in given]
    return None if any(x is None for x in operands) else operands


def _as_operand(x: Any, others: Sequence[Any]) -> Any:
    if isinstance(x, np.ndarray) and not x.shape:
        x = x[()]
    if type(x) in BY_CLASS or isinstance(x, np.void):
        return x
    if isinstance(x, int | float | complex):
        return np.asarray(x)[()]  # A subclass, such as an `IntEnum`, is not weak in NumPy.
    if type(x) in (list, tuple, range):
        return creation.to_device(x, device_of(*others))
    if members(x) is not None:
        return x
    refuse_sparse(x)  # SciPy's own operator would copy the array to the host.
    return None if (view := adopt(x)) is None else Array.of(view)


def device_of(*values: object) -> Device | None:
    """The device of the first `fc.Array` among the values."""
    return next((value.device for value in values if isinstance(value, Array)), None)


def kind_of(operand: object) -> Scalar | None:
    """The scalar type of a number or of an array's elements. A struct has none."""
    type_ = operand._element if isinstance(operand, Array) else BY_CLASS.get(type(operand))
    return type_ if isinstance(type_, Scalar) else None


@functools.cache
def _loop(ufunc: np.ufunc, kinds: tuple[Scalar, ...], dtype: Any, casting: Any) -> UfuncLoop:
    if ufunc not in registry.bodies and ufunc.__name__ not in _PRODUCTS:
        raise unsupported(name_of(ufunc))
    if ufunc.__name__.startswith("logical"):
        if dtype is not None and np.dtype(dtype) != bool:
            raise TypeError(f"np.{ufunc.__name__} gives bools, not {np.dtype(dtype)}")
        return UfuncLoop(ufunc, (BOOL.cls,) * ufunc.nin, (BOOL.cls,))
    given = *(kind.cls if kind.weak else np.dtype(kind.cls) for kind in kinds), *[None] * ufunc.nout
    signature = (None,) * ufunc.nin + (None if dtype is None else np.dtype(dtype),) * ufunc.nout
    found = tuple(each.type for each in ufunc.resolve_dtypes(given, signature=signature, casting=casting))
    return UfuncLoop(ufunc, found[: ufunc.nin], found[ufunc.nin :])


def check_cast(function: Callable[..., Any], cls: type, target: Any, casting: Any = "same_kind") -> None:
    if not isinstance(target, Array | np.ndarray):
        raise TypeError(f"`out` must be an array for each result, not {type(target).__name__}")
    if target.dtype.type is not cls and not np.can_cast(cls, target.dtype, casting):
        raise TypeError(
            f"np.{function.__name__} gives {np.dtype(cls)}, which casting={casting!r} does not let "
            f"an array of {target.dtype} take: convert it with `astype`"
        )


def _saturated(operand: Any, cls: type) -> Any:
    """An int beyond a type's range compares with that type's numbers as an infinity does."""
    if type(operand) is not int or not BY_CLASS[cls].is_integer:
        return operand
    low, high = BY_CLASS[cls].limits
    return -math.inf if operand < low else math.inf if operand > high else operand


def _multiply(ufunc: np.ufunc, operands: list[Any], out: Any, dtype: Any) -> Any:
    if ufunc.__name__ not in _PRODUCTS:
        raise unsupported(name_of(ufunc))
    return _PRODUCTS[ufunc.__name__](*operands, dtype=dtype, out=out)


register({np.ufunc.__call__: apply})
