"""What a function can reach for itself: through its closure, its globals, and their attributes and items.

The tape sees only forgec's own operations. This is how it learns what else a function might read or write.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import gc
import math
import operator
import os
import sys
import weakref
from collections.abc import Iterable, Mapping
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from forgec.array.fusion.reach import is_atom, is_library, package_of, uses
from forgec.backends.device import Device
from forgec.runtime.interop.foreign import adopt
from forgec.runtime.launcher import LaunchCache
from forgec.runtime.views import View

_MOST_OBJECTS = 200  # that every call looks at
_THREADING = frozenset(
    ("threading", "_thread", "concurrent", "multiprocessing", "asyncio", "queue", "_queue")
)
_INTROSPECTION = frozenset(("getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"))
_ITEM_METHODS = frozenset(("__getitem__", "__iter__", "__contains__", "__len__"))
_COLLECTIONS = tuple, list, set, frozenset, collections.deque
_WRAPPERS = functools.partial, staticmethod, classmethod


class Surroundings:
    """`objects` are in an order that depends only on how they refer to each other, and may repeat.

    With `by_name`, it follows only the attributes that some of the code names. It always does so in modules.
    """

    def __init__(self, roots: Iterable[Any], by_name: bool = False, limit: float = math.inf) -> None:
        self.objects = list(roots)
        self.arrays: dict[int, View] = {}  # by the id of forgec's or another library's array
        self.foreign: list[View] = []  # the other libraries' among those
        self.is_complete = True  # whether it has stayed within the limit
        self.has_threads = False  # whether it could hand work to another thread
        self._by_name = by_name
        self._names = set(_ITEM_METHODS)
        self._unnamed: list[dict[Any, Any]] = []  # the attributes that no code has named so far
        seen: set[int] = set()
        for count, value in enumerate(self.objects, 1):
            if not is_atom(value) and id(value) not in seen:
                if len(seen) >= limit:
                    self.is_complete = False
                    break
                seen.add(id(value))
                self.objects += self._referents(value)
            if count == len(self.objects):
                self.objects += self._newly_named()

    def _newly_named(self) -> list[Any]:
        takes_all = not _INTROSPECTION.isdisjoint(self._names)
        return [
            each
            for attributes in self._unnamed
            for name in list(attributes)
            if name in self._names or (takes_all and "__name__" not in attributes)
            for each in (name, attributes.pop(name))
        ]

    def _referents(self, value: Any) -> Iterable[Any]:
        cls = type(value)
        package = package_of(value if issubclass(cls, ModuleType | FunctionType | type) else cls)
        self.has_threads |= package in _THREADING
        if cls is FunctionType:
            return self._of_function(value)
        if package == "logging":  # Its caches change at any time, and it gives nothing back.
            return ()
        if value is getattr or cls is operator.attrgetter:
            self._names.add("getattr")
        if cls in weakref.ProxyTypes:
            with contextlib.suppress(ReferenceError):
                return [value.__reduce_ex__.__self__]  # It passes each lookup on to its object.
            return ()
        if cls is CodeType:
            self._names |= set(value.co_names) - _INTROSPECTION
            return ()
        if issubclass(cls, ModuleType):
            if not is_library(value):
                self._unnamed.append(dict(vars(value)))
            return os.environ.copy().values() if value is os and self._reads_environment() else ()
        if issubclass(cls, type):
            if is_library(value):
                return self._of_library_class(value)
            return [cls, *value.__bases__, *self._attributes(vars(value))]
        if cls is BuiltinFunctionType:
            is_launch = type(value.__self__).__module__.startswith("forgec.")
            return [LaunchCache._owner_of(value) if is_launch else value.__self__]
        if issubclass(cls, np.ndarray) and value.dtype.hasobject:
            return value.ravel().tolist()
        if (array := _as_array(value)) is not None:
            self.arrays[id(value)] = array
            if array is value:
                return ()
            self.foreign.append(array)
            return self._attributes(getattr(value, "__dict__", {}))
        if package == "forgec" and not issubclass(cls, tuple | functools.partial):
            return _of_own(value)
        return [cls, *self._of_instance(value)]

    def _of_library_class(self, cls: type) -> Iterable[Any]:
        """Its methods read attributes that no other code names, such as a `UserDict`'s `data`."""
        if not self._by_name or package_of(cls) in ("builtins", "forgec"):
            return ()
        # A `torch.nn.Module` has methods such as `float`, which would lead to a whole model.
        if "__getattr__" not in vars(cls):
            methods = ((name, getattr(each, "fget", each)) for name, each in vars(cls).items())
            self._unnamed.append({name: f.__code__ for name, f in methods if type(f) is FunctionType})
        return cls.__bases__

    def _reads_environment(self) -> bool:
        return not self._names.isdisjoint(("environ", "getenv"))

    def _of_function(self, function: FunctionType) -> list[Any]:
        found = [function.__closure__, function.__defaults__, function.__kwdefaults__]
        found += self._attributes(vars(function))
        if not is_library(function):
            names, reflects, _ = uses(function.__code__)
            self._names |= _names_in(function.__code__)
            found += map(function.__globals__.get, names)
            if reflects:
                self._unnamed += dict(function.__globals__), {**sys.modules, "__name__": None}
        return found

    def _of_instance(self, value: Any) -> list[Any]:
        cls = type(value)
        if cls is contextvars.ContextVar:
            return [value.get(None)]
        if issubclass(cls, weakref.ref):
            return [value()]
        items = list(value) if issubclass(cls, _COLLECTIONS) else []
        if issubclass(cls, dict):
            items = [*dict.keys(value), *dict.values(value)]
        if cls.__dictoffset__ and not issubclass(cls, _WRAPPERS):
            attributes = _state(value)
            if hasattr(cls, "__getattr__"):  # It may look in a dict, as a `torch.nn.Module` does.
                self._unnamed += (dict(each) for each in attributes.values() if isinstance(each, dict))
            return items + self._attributes(attributes)
        return items or gc.get_referents(value)

    def _attributes(self, attributes: Mapping[str, Any]) -> list[Any]:
        """Special methods need no name to be called."""
        found, unnamed = [], {}
        for name, value in attributes.items():
            if not name.startswith("__"):
                unnamed[name] = value
            elif callable(value):
                found.append(value)
        if not self._by_name:
            return [*found, *unnamed.values()]
        self._unnamed.append(unnamed)
        return found


class Aliases:
    """The other ways that a function has to the memory that it is given. `roots` lead to those."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._roots = list(roots)
        self._near = Surroundings(self._roots, limit=_MOST_OBJECTS)

    def may_have(self, view: View) -> bool:
        """Whether another library's array might be one. This is quick, and errs toward yes."""
        return not self._near.is_complete or any(map(view.overlaps, self._near.foreign))

    def has(self, view: View) -> bool:
        """Whether another library's array is one."""
        if not self._near.is_complete:
            self._near = Surroundings(self._roots)
        return self.may_have(view)

    def is_out_of_reach(self, owner: object) -> bool:
        """Whether it is certain that no `fc.Array` is one, and that no other thread takes part."""
        near = self._near
        return (
            near.is_complete
            and not near.has_threads
            and all(x.owner is not owner for x in near.arrays.values())
        )


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> frozenset[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return frozenset(code.co_names).union((each for each in code.co_consts if type(each) is str), *inner)


def _state(value: Any) -> dict[str, Any]:
    slots = (name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ()))
    return {name: getattr(value, name, None) for name in slots} | getattr(value, "__dict__", {})


def _of_own(value: Any) -> list[Any]:
    """Beside the functions and arguments that they were given, forgec's objects hold only caches."""
    if (wrapped := getattr(value, "__wrapped__", None)) is not None:
        return [wrapped]
    if isinstance(value, LaunchCache | Device):
        return []
    return [each for each in _state(value).values() if callable(each) or isinstance(each, View)]


def _as_array(value: Any) -> View | None:
    try:
        if any(hasattr(type(value), name) for name in ("__dlpack__", "__cuda_array_interface__")):
            return adopt(value)
        return value if isinstance(value, View) else adopt(np.asarray(memoryview(value)))
    except (TypeError, ValueError, RuntimeError, NotImplementedError):
        return None  # Then no kernel can take it either.
