"""Imports forgec's larger parts on first use, so that `import forgec` stays quick."""

from __future__ import annotations

import ast
import contextvars
import importlib
import inspect
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from forgec import forks

# Python's own locks can deadlock when two threads enter one package through different modules.
_lock = threading.RLock()
_loaded: dict[str, ModuleType] = {}  # torch.compile warns when it traces a `functools.cache`.


def load(name: str) -> ModuleType:
    """Imports a module in an empty context, out of sight of the caller's tape or fused function."""
    if name not in _loaded:
        with forks.postponed, _lock:
            _loaded[name] = contextvars.Context().run(importlib.import_module, name)
    return _loaded[name]


def exports(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`, which offer what it imports under `if TYPE_CHECKING:`.

    So each name is written once, where type checkers and the import linter see it too.
    """
    module = sys.modules[package]
    homes = {
        alias.name: str(statement.module)
        for block in ast.parse(inspect.getsource(module)).body
        if isinstance(block, ast.If)
        for statement in block.body
        if isinstance(statement, ast.ImportFrom)
        for alias in statement.names
    }

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}", name=name, obj=module)
        home = homes[name]
        value = None if home == package else getattr(load(home), name, None)
        if value is None:
            # A submodule. forgec's own imports ask for these, holding Python's locks, so this skips `_lock`.
            with forks.postponed:
                value = importlib.import_module(f"{home}.{name}")
        return vars(module).setdefault(name, value)

    return find, lambda: sorted({*vars(module), *homes})
