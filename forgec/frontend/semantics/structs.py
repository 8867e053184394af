"""Calls of a struct's class, with Python's rules for keywords and defaults."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from typing import Any

from forgec.errors import CompileError
from forgec.frontend.builder import Builder
from forgec.frontend.semantics.attributes import construct
from forgec.frontend.semantics.reads import trusted
from forgec.frontend.unsupported import suggest
from forgec.frontend.values import AbstractValue

_signature = functools.cache(inspect.signature)


def new_struct(
    b: Builder, cls: type, names: tuple[str, ...], args: list[AbstractValue], kwargs: dict[str, AbstractValue]
) -> AbstractValue:
    """The caller runs `__post_init__`."""
    maker: Any = cls.__init__ if dataclasses.is_dataclass(cls) else cls.__new__
    code = getattr(maker, "__code__", None)
    if code is None or (code.co_name != "<lambda>" and "__create_fn__" not in code.co_qualname):
        raise CompileError(f"{cls.__name__} has a constructor of its own", "use a function that returns one")
    try:
        given = _signature(cls).bind(*args, **kwargs).arguments
    except TypeError as error:
        unknown = next((name for name in kwargs if name not in names), None)
        if unknown:
            raise CompileError(f"{cls.__name__} has no field `{unknown}`", suggest(unknown, names)) from None
        raise CompileError(f"{cls.__name__}: {error}") from None
    return construct(b, cls, names, [given.get(name) or _field_default(cls, name) for name in names])


def _field_default(cls: Any, name: str) -> AbstractValue:
    default = cls._field_defaults[name] if issubclass(cls, tuple) else cls.__dataclass_fields__[name].default
    if default is dataclasses.MISSING:
        raise CompileError(f"{cls.__name__}.{name} has no plain default", "pass the field")
    return trusted(default)
