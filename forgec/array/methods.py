"""The part of `fc.Array` that needs no access to memory: NumPy's operators, methods and protocols."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from numbers import Number
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from forgec.array.dispatch import IMPLEMENTATIONS, Function, call
from forgec.runtime.taping import unrecorded
from forgec.runtime.views import Shape

if TYPE_CHECKING:
    from forgec.array.signatures import _Methods
else:
    _Methods = object

# These can be indexed, but NumPy takes each as one object, which equals no number.
_UNEQUAL = (str, bytes, dict)

_UFUNC_CALL = np.ufunc.__call__
_M = TypeVar("_M", bound="Methods")


class OperatorForm(NamedTuple):
    ufunc: np.ufunc
    is_reflected: bool = False
    is_in_place: bool = False


# What each operator's method computes. `functions.operators` gives `fc.Array` launchers for these.
OPERATOR_FORMS: dict[Function, OperatorForm] = {}


def _operator(method: Function, form: OperatorForm) -> Function:
    OPERATOR_FORMS[method] = form
    return method


def _unary(ufunc: np.ufunc) -> Callable[[Any], Any]:
    return _operator(lambda self: IMPLEMENTATIONS[_UFUNC_CALL](ufunc, (self,)), OperatorForm(ufunc))


def _forward(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    return _operator(
        lambda self, other: IMPLEMENTATIONS[_UFUNC_CALL](ufunc, (self, other)), OperatorForm(ufunc)
    )


def _reflected(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    form = OperatorForm(ufunc, is_reflected=True)
    return _operator(lambda self, other: IMPLEMENTATIONS[_UFUNC_CALL](ufunc, (other, self)), form)


def _in_place(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    def update(self: Any, other: Any) -> Any:
        rebinds = not self.shape and self._stands_for_scalar()
        return IMPLEMENTATIONS[_UFUNC_CALL](ufunc, (self, other), None if rebinds else (self,))

    return _operator(update, OperatorForm(ufunc, is_in_place=True))


def _equality(ufunc: np.ufunc, name: str) -> Callable[[Any, Any], Any]:
    def compare(self: Any, other: Any) -> Any:
        result = IMPLEMENTATIONS[_UFUNC_CALL](ufunc, (self, other))
        if result is NotImplemented:
            result = getattr(type(other), name)(other, self)
        if result is not NotImplemented:
            return result
        # After NotImplemented, Python would compare identities and give one bool in place of an array.
        if isinstance(other, Number) or (hasattr(other, "__getitem__") and not isinstance(other, _UNEQUAL)):
            raise TypeError(f"cannot compare an array with a {type(other).__name__}: convert that first")
        return call(np.full_like, (self, ufunc is np.not_equal, bool), {})

    return _operator(compare, OperatorForm(ufunc))


def _binary(ufunc: np.ufunc) -> tuple[Callable[[Any, Any], Any], ...]:
    return _forward(ufunc), _reflected(ufunc), _in_place(ufunc)


def _method(function: Any) -> Function:
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return call(function, (self, *args), kwargs)

    method.__name__ = method.__qualname__ = function.__name__
    method.__doc__ = f"As `np.{function.__name__}`, on the array's device."
    return method


class Methods(_Methods):
    """A mixin. The subclass provides `shape`, `dtype`, `device`, `_element`, `__getitem__` and `item`."""

    __slots__ = ()
    _element: Any
    __getitem__: Any
    item: Any
    device: Any
    if TYPE_CHECKING:

        @property
        def shape(self) -> Shape: ...
        @property
        def dtype(self) -> np.dtype: ...

    def _stands_for_scalar(self) -> bool:
        """Whether NumPy would have a scalar here, which `+=` rebinds and which indexes as an int does.

        That holds for `a[i]`, and for the 0-d result of a computation. A subclass sets `_is_scalar` on those.
        """
        return getattr(self, "_is_scalar", False)

    def _same_kind(self, copy: _M) -> _M:
        """Makes a new copy stand for a scalar only if this array does."""
        if not copy.shape and copy._stands_for_scalar() != self._stands_for_scalar():
            copy._is_scalar = self._stands_for_scalar()  # type: ignore[attr-defined]
        return copy

    @property
    def ndim(self) -> int:
        """How many axes it has."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """How many elements it has."""
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        """How many bytes an element takes."""
        return self.dtype.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d array has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError("only a 0-d array of integers can be used as an index")
        return int(self.item())

    def __bool__(self) -> bool:
        with unrecorded():
            return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __round__(self, ndigits: int | None = None) -> Any:
        number = self._number("round")
        return round(number.item()) if ndigits is None else number.round(ndigits)

    def __trunc__(self) -> int:
        return math.trunc(self._number("math.trunc").item())

    def __floor__(self) -> int:
        return math.floor(self._number("math.floor").item())

    def __ceil__(self) -> int:
        return math.ceil(self._number("math.ceil").item())

    def _number(self, function: str) -> Any:
        if self.shape:
            raise TypeError(f"`{function}` takes a 0-d array: use np.{function.removeprefix('math.')}")
        if self.dtype.kind in "bc":
            raise TypeError(f"`{function}` takes an integer or a float, not {self.dtype}")
        return self

    @unrecorded()
    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec and not self.shape else super().__format__(spec)

    def __copy__(self) -> Any:
        return self.astype(self.dtype)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
        return IMPLEMENTATIONS[np.ndarray.__array_ufunc__](ufunc, method, inputs, kwargs)

    def __array_function__(
        self, function: Function, types: Iterable[type], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if not all(issubclass(each, Methods | np.ndarray) for each in types):
            return NotImplemented
        # NumPy's functions that take `like=` are plain functions, and the others have an `_implementation`.
        if function in IMPLEMENTATIONS and not hasattr(function, "_implementation"):
            kwargs = {**kwargs, "device": kwargs.get("device") or self.device}
        return call(function, args, kwargs)

    __add__, __radd__, __iadd__ = _binary(np.add)
    __sub__, __rsub__, __isub__ = _binary(np.subtract)
    __mul__, __rmul__, __imul__ = _binary(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _binary(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary(np.floor_divide)
    __mod__, __rmod__, __imod__ = _binary(np.remainder)
    __pow__, __rpow__, __ipow__ = _binary(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _binary(np.matmul)
    __lshift__, __rlshift__, __ilshift__ = _binary(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _binary(np.right_shift)
    __and__, __rand__, __iand__ = _binary(np.bitwise_and)
    __or__, __ror__, __ior__ = _binary(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _binary(np.bitwise_xor)
    __divmod__, __rdivmod__ = _forward(np.divmod), _reflected(np.divmod)
    __eq__, __ne__ = _equality(np.equal, "__eq__"), _equality(np.not_equal, "__ne__")
    __lt__, __le__ = _forward(np.less), _forward(np.less_equal)
    __gt__, __ge__ = _forward(np.greater), _forward(np.greater_equal)
    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)

    if not TYPE_CHECKING:
        sum, prod, mean, var, std = map(_method, (np.sum, np.prod, np.mean, np.var, np.std))
        min, max, argmin, argmax = map(_method, (np.min, np.max, np.argmin, np.argmax))
        any, all, cumsum, cumprod = map(_method, (np.any, np.all, np.cumsum, np.cumprod))
        astype, clip, round, dot = map(_method, (np.astype, np.clip, np.round, np.dot))
        ravel, squeeze, swapaxes, take = map(_method, (np.ravel, np.squeeze, np.swapaxes, np.take))
        argsort, nonzero, searchsorted = map(_method, (np.argsort, np.nonzero, np.searchsorted))
        argpartition, repeat, put, choose = map(_method, (np.argpartition, np.repeat, np.put, np.choose))
        diagonal, trace = map(_method, (np.diagonal, np.trace))

    @property
    def mT(self) -> Any:
        """A view with the last two axes swapped."""
        return call(np.matrix_transpose, (self,), {})

    @property
    def real(self) -> Any:
        """As `np.real`: a view."""
        return call(np.real, (self,), {})

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Any:
        """As `np.imag`: a view if the array is complex, and else read-only zeros."""
        return call(np.imag, (self,), {})

    @imag.setter
    def imag(self, value: Any) -> None:
        self.imag[...] = value

    def conjugate(self) -> Any:
        """As `np.conjugate`, but an array of real numbers gives itself, as NumPy's does."""
        is_real = self.dtype.kind != "c" and not self.dtype.names
        return self if is_real else IMPLEMENTATIONS[_UFUNC_CALL](np.conjugate, (self,))

    conj = conjugate

    def flatten(self, order: str = "C") -> Any:
        """A copy in one dimension."""
        return (self if order == "C" else self.ravel(order)).astype(self.dtype).ravel()

    def compress(self, condition: Any, axis: int | None = None, out: Any = None) -> Any:
        """As `np.compress`, on the array's device."""
        return call(np.compress, (condition, self, axis, out), {})

    def partition(self, kth: Any, axis: int = -1, **options: Any) -> None:
        """Partitions in place, by sorting."""
        self[...] = call(np.partition, (self, kth, axis), options)

    def sort(self, axis: int = -1, **options: Any) -> None:
        """Sorts in place. The sort is stable."""
        self[...] = call(np.sort, (self, axis), options)

    def fill(self, value: Any) -> None:
        """Sets every element."""
        self[...] = value

    def __setitem__(self, key: Any, value: Any) -> None:
        IMPLEMENTATIONS[np.ndarray.__setitem__](self, key, value)
