"""Proves from its bytecode that a function depends only on its arguments and on names that can be guarded.

Such a function can reach no mutable object but its arrays, so running it again would repeat the same calls.
Whatever is not known to be harmless counts as impure, and only costs the function its replays.
"""

from __future__ import annotations

import builtins
import dis
import functools
import math
import operator
from collections.abc import Callable
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from forgec.array.dispatch import IMPLEMENTATIONS
from forgec.array.fusion.reach import is_atom
from forgec.frontend.interface import in_library
from forgec.stdlib.planning.arguments import indices
from forgec.stdlib.planning.primitive import Primitive

_BUILT_INS = "abs all any bool complex divmod enumerate float int isinstance len list max min pow range"
_HARMLESS = (
    *(getattr(builtins, name) for name in f"{_BUILT_INS} reversed round slice sum tuple zip".split()),
    *(np.dtype, np.finfo, np.iinfo, indices),
)
_HARMLESS_MODULES = (math, getattr(operator.add, "__self__", operator))
# Of arrays, types, ufuncs and lists. None leads to an address, or to anything that outlives the call.
_ATTRIBUTES = frozenset(
    """T accumulate all any append argmax argmin astype clip conj conjugate copy cumprod cumsum dot dtype eps
    fill flatten imag itemsize kind mT max mean min ndim outer prod ravel real reduce reshape round shape size
    squeeze std sum swapaxes tiny transpose type var view""".split()
)
_FORBIDDEN = (
    "IMPORT_",
    "STORE_GLOBAL",
    "STORE_ATTR",
    "DELETE_",
    "LOAD_NAME",
    "LOAD_BUILD",
    "LOAD_SUPER",
    "MATCH_CLASS",
)
_CATCHES = "PUSH_EXC_INFO"  # Whether a launch fails depends on the data.
_MISSING = object()


class Impure(Exception):
    pass


class Guards:
    """What a pure function has read. Making one for any other raises `Impure`.

    `unwrap` gives the function behind a fused one, and None for anything else.
    """

    def __init__(self, function: Callable[..., Any], unwrap: Callable[[Any], Any]) -> None:
        self._unwrap = unwrap
        self._readers: list[Callable[[], Any]] = []
        self._values: list[Any] = []
        self._seen: set[FunctionType] = set()
        self._admit(function)

    def hold(self) -> bool:
        try:
            return all(map(operator.is_, map(operator.call, self._readers), self._values))
        except ValueError:  # A cell has been emptied.
            return False

    def _read(self, reader: Callable[..., Any], *args: Any) -> Any:
        self._readers.append(functools.partial(reader, *args))
        try:
            self._values.append(reader(*args))
        except ValueError:
            raise Impure from None
        return self._values[-1]

    def _admit(self, value: Any) -> None:
        if (
            callable(value)
            and not isinstance(value, type)
            and _ATTRIBUTES & getattr(value, "__dict__", {}).keys()
        ):
            raise Impure  # It keeps a setting, such as `norm.eps`, which could be read with no guard.
        if (inner := self._unwrap(value)) is not None:
            if not in_library(inner):  # The library's own fused functions are pure.
                self._admit(inner)
        elif type(value) is tuple:
            for item in value:
                self._admit(item)
        elif type(value) is functools.partial:
            named = self._read(getattr, value, "keywords")
            self._read(len, named)
            self._admit((self._read(getattr, value, "func"), self._read(getattr, value, "args")))
            self._admit_values(named)
        elif type(value) is FunctionType and not in_library(value):
            self._admit_function(value)
        elif not _is_harmless(value):
            raise Impure

    def _admit_values(self, named: dict[str, Any]) -> None:
        for name in named:
            self._admit(self._read(named.get, name, _MISSING))

    def _admit_function(self, function: FunctionType) -> None:
        if function in self._seen:
            return
        self._seen.add(function)
        code = self._read(getattr, function, "__code__")
        if (paths := _paths(code, code.co_freevars)) is None:
            raise Impure
        self._admit(self._read(getattr, function, "__defaults__"))
        self._admit_values(self._read(getattr, function, "__kwdefaults__") or {})
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for is_cell, name, attributes in paths:
            if is_cell:
                value = self._read(getattr, cells[name], "cell_contents")
            elif (value := self._read(function.__globals__.get, name, _MISSING)) is _MISSING:
                value = self._read(getattr(function, "__builtins__").get, name, _MISSING)  # noqa: B009
            while attributes and isinstance(value, ModuleType):
                # forgec imports some of its names on first use. Another's `__getattr__` could do anything.
                find = functools.partial(getattr, value) if in_library(value) else vars(value).get
                value, attributes = self._read(find, attributes[0], _MISSING), attributes[1:]
            if not _ATTRIBUTES.issuperset(attributes):
                raise Impure
            self._admit(value)


def _is_harmless(value: Any) -> bool:
    """Whether it is a constant, or a function that only computes."""
    if type(value) is type(np.where):  # One that dispatches on arrays, such as `np.save` too.
        return value in IMPLEMENTATIONS and _only_computes(value)
    if type(value) is FunctionType and value in IMPLEMENTATIONS.values():  # `forgec.numpy` has these.
        return _only_computes(value)
    if isinstance(value, np.ufunc):
        return getattr(np, value.__name__, None) is value  # `np.frompyfunc` makes one of any function.
    if type(value) is type and (issubclass(value, np.generic) or value.__module__ == "builtins"):
        return issubclass(value, np.generic | Exception) or value in _HARMLESS
    if type(value) is BuiltinFunctionType and any(value.__self__ is each for each in _HARMLESS_MODULES):
        return True
    return (
        is_atom(value) or isinstance(value, Primitive | np.dtype) or any(value is each for each in _HARMLESS)
    )


def _only_computes(function: Callable[..., Any]) -> bool:
    """Whether one of NumPy's functions looks neither at addresses nor at files."""
    return not any(word in function.__name__ for word in ("memory", "save", "load", "file"))


class _Path(NamedTuple):
    """A read such as `np.linalg.norm`."""

    is_cell: bool
    name: str
    attributes: tuple[str, ...]


@functools.lru_cache(maxsize=1024)
def _paths(code: CodeType, outer: tuple[str, ...]) -> frozenset[_Path] | None:
    """What code reads of its globals and of the `outer` cells, or None if it may do more than that."""
    paths: list[_Path] = []
    follows_path = False
    for each in dis.get_instructions(code):
        name, is_attribute = each.opname, each.opname in ("LOAD_ATTR", "LOAD_METHOD")
        if name.startswith((*_FORBIDDEN, _CATCHES)) or (name == "STORE_DEREF" and each.argval in outer):
            return None
        if name == "LOAD_GLOBAL" or (name == "LOAD_DEREF" and each.argval in outer):
            paths.append(_Path(name == "LOAD_DEREF", each.argval, ()))
            follows_path = True
        elif is_attribute and follows_path and not each.is_jump_target:
            paths[-1] = paths[-1]._replace(attributes=(*paths[-1].attributes, each.argval))
        elif is_attribute and each.argval not in _ATTRIBUTES:
            return None
        elif name != "EXTENDED_ARG" or each.is_jump_target:
            follows_path = False
    inner = [_paths(each, outer) for each in code.co_consts if isinstance(each, CodeType)]
    return None if None in inner else frozenset(paths).union(*filter(None, inner))
