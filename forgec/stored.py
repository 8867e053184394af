"""The migration of stored pickles: they name modules by the paths that those had when they were made.

Importing an old path gives a module with just the names that a pickle may ask for.
"""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, cast

# For each path of version 0.1, the names in it and the module that has them now.
_MOVED = {
    "forgec.frontend.source": ("remember_text", "forgec.frontend.host.source"),
    "forgec.stdlib.autotuning": ("Autotuned _with_grid", "forgec.tuning.autotuning"),
    "forgec.stdlib.creation": ("to_device", "forgec"),
    "forgec.stdlib.products": ("gemv matvec vecmat", "forgec.stdlib"),
    "forgec.stdlib.programming": ("", "forgec.stdlib"),
    "forgec.stdlib.programming.fusion": ("Fused", "forgec.array.fusion.fused"),
    "forgec.stdlib.recurrence": ("linear_recurrence", "forgec.stdlib"),
}


class _OldPaths:
    """A finder and a loader. `importlib.abc`, which has their base classes, is slow to import."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, cast(Any, self), is_package=True) if name in _MOVED else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        names, home = _MOVED[module.__name__]
        for name in names.split():
            setattr(module, name, getattr(importlib.import_module(home), name))


def serve_old_paths() -> None:
    sys.meta_path.append(_OldPaths())
