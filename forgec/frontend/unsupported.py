"""Error messages for the parts of Python that kernels do not have."""

from __future__ import annotations

import ast
import contextlib
import difflib
import enum
import importlib
import itertools
import sys
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NoReturn

import numpy as np

from forgec.errors import CompileError

_LISTS = "use a tuple, `tuple(f(v) for v in ...)`, or `np.array([...])` to change items"
_STRUCTS = "use a NamedTuple or an array"

_ADVICE: dict[tuple[type, ...], tuple[str, str]] = {
    (ast.List, ast.ListComp): ("lists", _LISTS),
    (ast.Dict, ast.DictComp): ("dicts", _STRUCTS),
    (ast.Set, ast.SetComp): ("sets", "use a tuple"),
    (ast.Try, ast.TryStar): ("`try`", "test the condition with `if`: arithmetic never raises"),
    (ast.With,): ("`with`", "write the body without it"),
    (ast.Global, ast.Nonlocal): ("`global` or `nonlocal`", "return the new value, or store it in an array"),
    (ast.Import, ast.ImportFrom): ("`import`", "import at the top of the file"),
    (ast.ClassDef,): ("class definitions", "define the class outside the kernel"),
    (ast.Delete,): ("`del`", "remove the statement"),
    (ast.Yield, ast.YieldFrom): ("`yield`", "return a tuple"),
    (ast.AsyncFunctionDef, ast.Await): ("`async`", "use a plain def"),
    (ast.Starred,): ("`*` in this position", "put it in a tuple or a call"),
    (ast.Slice,): ("slices outside subscripts", "slice an array or a tuple directly"),
}

_UNAVAILABLE: dict[Any, str] = {
    list: "use a tuple",
    dict: "use a NamedTuple",
    set: "use a tuple",
    map: "use a generator expression",
    filter: "use a generator expression with an `if`",
    next: "use a `for` loop with `break`",
    super: "name the class, as in `Base.method(self)`",
    itertools.product: "nest the loops",
    np.ndindex: "nest the loops",
}
_CALLABLE = "kernels call Python functions, `math`, `operator`, forgec's intrinsics and the core of NumPy"

# forgec's equivalents of names in CUDA C++ and numba-cuda.
CUDA_NAMES = {
    "threadIdx": "`fc.thread_idx(axis)`",
    "blockIdx": "`fc.block_idx(axis)`",
    "blockDim": "`fc.block_dim(axis)`",
    "gridDim": "`fc.grid_dim(axis)`",
    "__syncthreads": "`fc.barrier()`",
    "syncthreads": "`fc.barrier()`",
    "syncwarp": "`fc.warp_barrier()`",
    "threadfence": "`fc.fence()`",
    "grid": "`fc.global_idx(axis)`",
    "gridsize": "`fc.global_dim(axis)`",
    "cuda": "forgec's intrinsics, such as `fc.global_idx()`",
}


def refuse_syntax(builder: Any, node: ast.AST) -> NoReturn:
    for kinds, (what, hint) in _ADVICE.items():
        if isinstance(node, kinds):
            raise CompileError(f"kernels cannot use {what}", hint)
    raise CompileError(f"kernels cannot use this syntax ({type(node).__name__})")


def refuse_container(value: Any) -> NoReturn:
    raise CompileError(
        f"kernels cannot capture a {type(value).__name__}: it could change without notice",
        "use a tuple, a NamedTuple or an array",
    )


def refuse_numba(function: Any) -> None:
    """numba's functions compute in other types than Python does, so their source is not used unasked."""
    if type(function).__module__.partition(".")[0] in ("numba", "numba_cuda"):
        name = getattr(function, "__name__", "f")
        plain = f"{name}.py_func" if hasattr(function, "py_func") else f"{name}.__wrapped__"
        raise CompileError(
            f"`{name}` is compiled by numba, and kernels cannot call its machine code",
            f"drop numba's decorator, since kernels compile plain functions, or use `{plain}`",
        )


def instead_of_calling(function: Any) -> str:
    if isinstance(function, Hashable) and function in _UNAVAILABLE:
        return _UNAVAILABLE[function]
    if isinstance(function, enum.EnumType):
        return "keep the number, and compare it with the members of an IntEnum"
    if hasattr(function, "cache_info"):
        return "drop the cache, or for constant arguments, put `@fc.compile_time` above it"
    if isinstance(function, type):
        if function.__module__.partition(".")[0] not in {"numpy", *sys.stdlib_module_names}:
            return "make it a typing.NamedTuple or a dataclass with frozen=True"
    return _CALLABLE


@contextlib.contextmanager
def user_code(subject: str) -> Iterator[None]:
    """Surrounds a call into the user's own objects, whose exceptions are no bugs of the compiler's."""
    try:
        yield
    except CompileError:
        raise
    except Exception as error:
        raise CompileError(f"{subject} raised {type(error).__name__}: {error}") from None


def suggest(name: str, known: Iterable[str]) -> str | None:
    close = difflib.get_close_matches(
        name, [word for word in known if not word.startswith("__")], n=1, cutoff=0.7
    )
    return f"did you mean `{close[0]}`?" if close else None


def suggest_name(name: str, known: Iterable[str]) -> str:
    """Advice on a name that is not defined."""
    if name in CUDA_NAMES:
        return f"use {CUDA_NAMES[name]}"
    for prefix, module in (("math", "math"), ("fc", "forgec"), ("np", "numpy")):
        if name in dir(importlib.import_module(module)):
            return f"did you mean `{prefix}.{name}`?"
    return suggest(name, known) or "pass it as an argument, or define it before the launch"
