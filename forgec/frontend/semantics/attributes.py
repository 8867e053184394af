"""`value.name`, for structs, arrays, numbers and host objects."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import operator
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from forgec.errors import CompileError
from forgec.frontend import hooks, prelude
from forgec.frontend.builder import Builder
from forgec.frontend.registry import expands, macro
from forgec.frontend.roles import in_library
from forgec.frontend.semantics import arithmetic, arrays, small_arrays, unions
from forgec.frontend.semantics.conversions import convert
from forgec.frontend.semantics.memory import Place, reinterpret
from forgec.frontend.semantics.reads import fold, read, trusted
from forgec.frontend.semantics.subscripts import fetch
from forgec.frontend.unsupported import CUDA_NAMES, suggest, user_code
from forgec.frontend.values import (
    AbstractValue,
    Aggregate,
    ArrayView,
    BoundFunction,
    Member,
    SmallArray,
    Static,
    constant,
    describe,
    is_array,
    is_member,
    is_named_int,
    number_type,
    pack,
    type_of,
)
from forgec.types.annotations import HINT, unresolved_part
from forgec.types.composites import Composite, Type, annotated_type, field_annotations, forget_annotations
from forgec.types.dtypes import element_type, to_dtype
from forgec.types.scalars import BOOL, COMPLEX, FLOAT, INT, Scalar

_FIXED_MODULES = ("numpy", "math", "cmath", "operator", "functools", "builtins", "ml_dtypes", "forgec")


def locate_attribute(b: Builder, value: Place | AbstractValue, name: str) -> Place | AbstractValue:
    """`value.name`. A field of an array's element stays unread."""
    if type(value) is Aggregate and name in value.names:
        return value.items[value.names.index(name)]
    if isinstance(value, Place) and isinstance(value.type, Composite) and name in value.type.names:
        at = value.type.names.index(name)
        return value.part(b, value.type.offsets[at], value.type.members[at])
    return attribute(b, unions.as_array(b, fetch(b, value)), name)


def attribute(b: Builder, value: AbstractValue, name: str) -> AbstractValue:
    if isinstance(value, Aggregate) and name in value.names:
        return value.items[value.names.index(name)]
    if (special := b.frame.policy.attribute(b, value, name)) is not None:
        return special
    if name == "value" and isinstance(value, Member) and is_member(value):
        return convert(b, value, INT)
    if (type_ := number_type(value)) and name in _OF_KINDS and type_.kind in _OF_KINDS[name][0]:
        return _OF_KINDS[name][1](b, value)
    known: Any = ()
    if is_array(value) or (number_type(value) and not is_named_int(value)):
        known = {ArrayView: _OF_VIEWS, SmallArray: _OF_SMALL_ARRAYS}.get(type(value), _OF_NUMBERS)
        if name in known:
            return known[name](b, value)
    elif isinstance(value, Static):
        with user_code(f"reading `{name}`"):
            found = hasattr(value.peek, name)
        if found:
            return _host_attribute(b, value, name)
        known = dir(value.peek)
    elif isinstance(value, Aggregate):
        if name == "_replace" and value.is_tuple and value.names:
            return BoundFunction(Static(dataclasses.replace), [value])
        if value.cls not in (tuple, np.void) and hasattr(value.cls, name):
            return _class_attribute(b, value, name)
        known = [*value.names, *(() if value.cls in (tuple, np.void) else vars(value.cls))]
    raise CompileError(f"{describe(value)} has no attribute `{name}`", _advice(value, name, known))


def _advice(value: AbstractValue, name: str, known: Iterable[str]) -> str | None:
    if is_array(value) and name in ("len", "length"):
        return "use the built-in `len(...)`"
    if isinstance(value, Static) and in_library(value.peek) and name in CUDA_NAMES:
        return f"use {CUDA_NAMES[name]}"
    if isinstance(value, ArrayView) and name in getattr(value.element, "names", ()):
        return f"index the array first, as in `x[i].{name}`"
    public = [] if isinstance(value, Static) else [word for word in known if not word.startswith("_")]
    return suggest(name, known) or (f"it has {', '.join(dict.fromkeys(public))}" if public else None)


def _host_attribute(b: Builder, owner: Static, name: str) -> AbstractValue:
    host = owner.peek
    fixed = isinstance(host, ModuleType) and host.__name__.partition(".")[0] in _FIXED_MODULES
    if fixed and hasattr(stands_for := vars(host).get("__in_kernels__", host), name):
        host = stands_for
    if fixed or (isinstance(host, type) and in_library(host)):
        return trusted(getattr(host, name))
    if isinstance(host, np.dtype | str | Scalar):
        return fold(b, operator.attrgetter(name), owner)
    return read(b, ("attribute", name), operator.attrgetter(name), owner)


def _class_attribute(b: Builder, instance: Aggregate, name: str) -> AbstractValue:
    found = _host_attribute(b, Static(instance.cls), name)
    declared = inspect.getattr_static(instance.cls, name)
    if isinstance(declared, property | functools.cached_property):
        field = "fget" if isinstance(declared, property) else "func"
        getter = (
            trusted(getattr(declared, field))
            if in_library(instance.cls)
            else _host_attribute(b, found, field)
        )
        return b.apply(getter, [instance], {})
    # A kernel says for itself whether it is a method.
    is_kernel = (
        in_library(type(declared)) and hasattr(declared, "__wrapped__") and hasattr(declared, "__get__")
    )
    is_method = isinstance(declared, FunctionType) or (
        is_kernel and declared.__get__(instance) is not declared
    )
    return BoundFunction(found, [instance]) if is_method else found


def as_type(item: AbstractValue) -> Type:
    """The type that a `dtype` argument names."""
    try:
        return element_type(constant(item, "a dtype"))
    except (TypeError, ValueError) as error:
        raise CompileError(str(error)) from None


def construct(b: Builder, cls: type, names: tuple[str, ...], items: list[AbstractValue]) -> Aggregate:
    """A struct whose fields are converted to the types that their annotations fix."""
    if not (b.frame.policy.uses_annotations or in_library(cls)):
        return Aggregate(cls, names, tuple(items))
    for name, annotation, item in zip(names, field_annotations(cls), items, strict=True):
        if not in_library(cls):
            require_resolved(annotation, item, f"{cls.__name__}.{name}")
    types = map(annotated_type, field_annotations(cls))
    fields = (
        item if type_ is None else convert(b, item, type_) for item, type_ in zip(items, types, strict=True)
    )
    return Aggregate(cls, names, tuple(fields))


@expands(dataclasses.replace)
def _replace(b: Builder, struct: AbstractValue, /, **changes: AbstractValue) -> AbstractValue:
    if not isinstance(struct, Aggregate) or not struct.names or number_type(struct) or struct.cls is np.void:
        raise CompileError(f"only a struct has fields to replace, not {describe(struct)}")
    return b.apply(Static(struct.cls), [], dict(zip(struct.names, struct.items, strict=True)) | changes)


@macro
def _reshape(b: Builder, array: AbstractValue, first: AbstractValue, *rest: AbstractValue) -> AbstractValue:
    shape = arrays.as_shape(b, pack([first, *rest]) if rest else first)
    if isinstance(array, SmallArray):
        return small_arrays.reshape(b, array, shape, is_view=len(array.extents) < 2)
    return arrays.reshape(b, array, shape)


@macro
def _ravel(b: Builder, array: SmallArray) -> AbstractValue:
    return small_arrays.reshape(b, array, [Static(-1)], is_view=False)


@macro
def _view(b: Builder, array: ArrayView, dtype: AbstractValue) -> AbstractValue:
    return arrays.view_as(b, array, as_type(dtype))


@macro
def _astype(b: Builder, number: AbstractValue, dtype: AbstractValue) -> AbstractValue:
    return convert(b, number, as_type(dtype))


@macro
def _view_number(b: Builder, number: AbstractValue, dtype: AbstractValue) -> AbstractValue:
    source, target = type_of(number), as_type(dtype)
    if source.size != target.size:
        raise CompileError(f"cannot view {source} as {target}: the sizes differ")
    return reinterpret(b, number, source, target)


@macro
def _conjugate(b: Builder, number: AbstractValue) -> AbstractValue:
    if isinstance(number, Static):
        return fold(b, operator.methodcaller("conjugate"), number)
    if isinstance(number, Aggregate):
        return number.holding([number.items[0], arithmetic.negate(b, number.items[1])])
    return number


@macro
def _item(b: Builder, number: AbstractValue) -> AbstractValue:
    return convert(b, number, {"b": BOOL, "f": FLOAT, "c": COMPLEX}.get(type_of(number).kind, INT))  # type: ignore[union-attr]


def _folding(name: str, body: Callable[..., Any]) -> Callable[[Builder, AbstractValue], AbstractValue]:
    """A method of `int` that gives a constant for a constant, which may be wider than 64 bits."""

    def on_host(number: Any) -> int:
        return getattr(int(number), name)()

    def expand(b: Builder, number: AbstractValue) -> AbstractValue:
        return fold(b, on_host, number) if isinstance(number, Static) else b.call(body, number)

    expand.__name__ = name
    return _method(macro(expand))


def _half(name: str) -> Callable[[Builder, AbstractValue], AbstractValue]:
    def get(b: Builder, number: AbstractValue) -> AbstractValue:
        if isinstance(number, Static):
            return fold(b, operator.attrgetter(name), number)
        return number if name == "real" else convert(b, Static(0), number.type)

    return get


def _is_complex(array: AbstractValue) -> bool:
    return to_dtype(array.element).kind == "c"


def _halves(b: Builder, array: ArrayView, which: int) -> ArrayView:
    if not _is_complex(array):
        raise CompileError(f"{describe(array)} has no imaginary parts")
    part = element_type(np.finfo(to_dtype(array.element)).dtype)
    first = Place(array.pointer, array.element, array.alignment, array.buffers).part(
        b, which * part.size, part
    )
    return dataclasses.replace(array, element=part, pointer=first.pointer, alignment=first.alignment)


def _method(function: Callable[..., Any]) -> Callable[[Builder, AbstractValue], AbstractValue]:
    return lambda b, receiver: BoundFunction(Static(function), [receiver])


# These methods of an array are NumPy's functions of the same names.
_FUNCTIONS = (
    "all any argmax argmin astype clip copy cumsum dot max mean min prod round std sum trace var".split()
)

_OF_ARRAYS: dict[str, Callable[[Builder, Any], AbstractValue]] = {
    "shape": lambda b, array: pack(array.shape),
    "ndim": lambda b, array: Static(len(array.shape)),
    "size": lambda b, array: arrays.size(b, array.shape),
    "itemsize": lambda b, array: Static(array.element.size),
    "nbytes": lambda b, array: arrays.size(b, (*array.shape, Static(array.element.size))),
    "dtype": lambda b, array: Static(to_dtype(array.element)),
    "T": lambda b, array: small_arrays.transpose(b, array, tuple(reversed(range(len(array.shape))))),
    "reshape": _method(_reshape),
    "fill": _method(prelude.fill),
    "conj": _method(prelude.conjugate),
    "flatten": _method(prelude.flatten),
    "transpose": _method(prelude.transpose),
    **{name: _method(getattr(np, name)) for name in _FUNCTIONS},
}

_OF_SMALL_ARRAYS = _OF_ARRAYS | {
    "real": lambda b, array: small_arrays.half(b, array, "real") if _is_complex(array) else array,
    "imag": lambda b, array: small_arrays.half(b, array, "imag"),
    "ravel": _method(_ravel),
    "flat": lambda b, array: dataclasses.replace(
        small_arrays.reshape(b, array, [Static(-1)], is_view=True), is_flat=True
    ),
}

_OF_VIEWS = _OF_ARRAYS | {
    "strides": lambda b, array: pack(array.strides),
    "real": lambda b, array: _halves(b, array, 0) if _is_complex(array) else array,
    "imag": lambda b, array: _halves(b, array, 1),
    "ravel": lambda b, array: BoundFunction(Static(_reshape), [array, Static(-1)]),
    "flat": lambda b, array: dataclasses.replace(
        array if len(array.shape) == 1 else arrays.reshape(b, array, (Static(-1),)), is_flat=True
    ),
    "view": _method(_view),
}

_OF_NUMBERS: dict[str, Callable[[Builder, AbstractValue], AbstractValue]] = {
    "real": _half("real"),
    "imag": _half("imag"),
    "dtype": lambda b, number: Static(to_dtype(number_type(number))),
    "conjugate": _method(_conjugate),
    "conj": _method(_conjugate),
    "astype": _method(_astype),
    "view": _method(_view_number),
    "item": _method(_item),
    "clip": _method(np.clip),
    "round": _method(np.round),
}

# These belong to some kinds of number only.
_OF_KINDS: dict[str, tuple[str, Callable[[Builder, AbstractValue], AbstractValue]]] = {
    "bit_count": ("biu", _folding("bit_count", prelude.bit_count)),
    "bit_length": ("biu", _folding("bit_length", hooks.bit_length)),
    "is_integer": ("biuf", _method(prelude.is_integer)),
    "numerator": ("iu", lambda b, number: convert(b, number, type_of(number))),
    "denominator": ("iu", lambda b, number: Static(1)),
}


def require_resolved(annotation: Any, item: AbstractValue, owner: str) -> None:
    """An annotation may convert a number or fix it at compile time, but does nothing to any other value."""
    if (text := unresolved_part(annotation)) and _holds_numbers(item):
        # The name may be defined by the next attempt.
        forget_annotations()
        raise CompileError(f"cannot find what the annotation `{text}` of {owner} means", HINT)


def _holds_numbers(item: AbstractValue) -> bool:
    is_tuple = isinstance(item, Aggregate) and item.cls is tuple
    return any(map(_holds_numbers, item.items)) if is_tuple else number_type(item) is not None
