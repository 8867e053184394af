"""The migration of stored pickles: they name modules by the paths that those had when they were made.

Importing an old path gives a module with just the names that a pickle may ask for.
"""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, cast

from forgec import lazy

_CREATION = """arange asarray empty empty_like fetch full ones pinned scratch to_device to_host transfer
    zeros zeros_like"""
# For each path of version 0.1, the modules that now have its names, and those names.
_MOVED = {
    "forgec.backends.target": {
        "forgec.compiler.compiled": "Compiled Resources",
        "forgec.compiler.target": "Limits",
    },
    "forgec.frontend.source": {"forgec.frontend.host.source": "remember_text"},
    "forgec.stdlib.arguments": {"forgec.stdlib.planning.arguments": "Indices indices"},
    "forgec.stdlib.array": {"forgec": "Array"},
    "forgec.stdlib.autotuning": {"forgec.tuning.autotuning": "Autotuned _with_grid autotune"},
    "forgec.stdlib.creation": {"forgec": _CREATION},
    "forgec.stdlib.products": {"forgec.stdlib": "gemv matvec vecmat"},
    "forgec.stdlib.programming": {},
    "forgec.stdlib.programming.fusion": {"forgec.array.fusion.fused": "Fused fuse"},
    "forgec.stdlib.recurrence": {"forgec.stdlib": "linear_recurrence"},
    "forgec.stdlib.timing": {"forgec": "Benchmark benchmark"},
    "forgec.stdlib.ufuncs": {"forgec.stdlib": "ufunc"},
}


class _OldPaths:
    """A finder and a loader. `importlib.abc`, which has their base classes, is slow to import."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, cast(Any, self), is_package=True) if name in _MOVED else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        for home, names in _MOVED[module.__name__].items():
            vars(module).update({name: getattr(lazy.load(home), name) for name in names.split()})


def serve_old_paths() -> None:
    sys.meta_path.append(_OldPaths())
