"""The objects that are reachable from a Python function's arguments, globals and closure."""

from __future__ import annotations

import dis
import functools
import gc
import sys
import weakref
from collections.abc import Iterable
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from forgec.runtime.views import View
from forgec.types.scalars import BY_CLASS

_GPU_LIBRARIES = frozenset(("torch", "cupy", "jax", "jaxlib"))
_ARRAY_LIBRARIES = _GPU_LIBRARIES | {"numpy", "ml_dtypes"}
# The globals of these packages hold none of a program's arrays or settings.
_LIBRARIES = _ARRAY_LIBRARIES | {"forgec"} | sys.stdlib_module_names - {"__main__"}
_THREAD_LIBRARIES = frozenset("_queue _thread asyncio concurrent multiprocessing queue threading".split())
_REFLECTION = frozenset(("globals", "eval", "exec", "__import__", "import_module", "modules", "_getframe"))
_PLAIN_HOLDERS = frozenset((tuple, list, dict, CellType, BuiltinFunctionType, MethodType, functools.partial))
# Instances of these classes refer to nothing that can change.
_ATOMS = frozenset((str, bytes, range, type(None), type(...), np.ufunc, type(np.where)))


def is_atom(value: object) -> bool:
    return type(value) in _ATOMS or type(value) in BY_CLASS


class Uses(NamedTuple):
    """What a code object does, nested ones included."""

    globals: tuple[str, ...]
    reflects: bool  # it may find objects that it does not name
    reports: bool  # it may print or raise


@functools.lru_cache(maxsize=1024)
def uses(code: CodeType) -> Uses:
    instructions = list(dis.get_instructions(code))
    inner = [uses(each) for each in code.co_consts if isinstance(each, CodeType)]
    names = {each.argval for each in instructions if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    operations = {each.opname for each in instructions}
    reflects = "IMPORT_NAME" in operations or not _REFLECTION.isdisjoint(code.co_names)
    reports = "RAISE_VARARGS" in operations or "print" in names
    return Uses(
        tuple(names.union(*(each.globals for each in inner))),
        reflects or any(each.reflects for each in inner),
        reports or any(each.reports for each in inner),
    )


def package_of(value: ModuleType | FunctionType | type) -> str:
    if isinstance(value, FunctionType):
        return str(value.__globals__.get("__name__")).partition(".")[0]
    return str(value.__name__ if isinstance(value, ModuleType) else value.__module__).partition(".")[0]


def is_library(value: ModuleType | FunctionType | type) -> bool:
    return package_of(value) in _LIBRARIES


class Reach:
    """The objects that some roots lead to, up to a limit on the number that are not arrays."""

    def __init__(self, roots: Iterable[Any], limit: int) -> None:
        self.objects: dict[int, Any] = {}
        # Whether it is certain that none of them lets another library write to memory.
        self.is_closed = True
        # Whether it is certain that none of them can start another thread, wait for one or wake one.
        self.is_sequential = True
        queue = list(roots)
        for value in queue:
            if value is not None and id(value) not in self.objects and not is_atom(value):
                if (limit := limit - (not issubclass(type(value), View))) < 0:
                    self.is_closed = self.is_sequential = False
                    break
                self.objects[id(value)] = value
                queue += self._referents(value)

    def _referents(self, value: Any) -> Iterable[Any]:
        cls = type(value)
        if issubclass(cls, View):
            return ()
        if cls in _PLAIN_HOLDERS:
            return gc.get_referents(value)
        named = value if issubclass(cls, ModuleType | FunctionType | type) else cls
        self.is_sequential &= package_of(named) not in _THREAD_LIBRARIES
        if cls is FunctionType:
            return self._of_function(value)
        if issubclass(cls, ModuleType):
            # Those libraries can switch their current stream, or start a capture.
            package = package_of(value)
            self.is_closed &= package not in _GPU_LIBRARIES
            return () if package in _LIBRARIES else [v for k, v in vars(value).items() if k[:2] != "__"]
        if issubclass(cls, type):
            return () if is_library(value) else (*vars(value).values(), *value.__bases__)
        if issubclass(cls, np.dtype):
            return ()
        if issubclass(cls, weakref.ref):
            return (value(),)
        package = package_of(cls)
        if package == "forgec" and not issubclass(cls, tuple):
            return (getattr(value, "__wrapped__", None),)
        if package in _ARRAY_LIBRARIES or cls in weakref.ProxyTypes or _lends_memory(value):
            self.is_closed = False
            return ()
        return (cls, *gc.get_referents(value))

    def _of_function(self, function: FunctionType) -> list[Any]:
        found = [
            function.__closure__,
            function.__defaults__,
            function.__kwdefaults__,
            *vars(function).values(),
        ]
        if not is_library(function):
            names, reflects, _ = uses(function.__code__)
            self.is_closed &= not reflects
            self.is_sequential &= not reflects
            found += map(function.__globals__.get, names)
        return found


def _lends_memory(value: Any) -> bool:
    cls = type(value)
    if any(hasattr(cls, name) for name in ("__dlpack__", "__array__", "__cuda_array_interface__")):
        return True
    try:
        memoryview(value).release()
    except (TypeError, ValueError):
        return False
    return True
