"""What to say about the parts of Python that kernels do not have."""

from __future__ import annotations

import ast
import contextlib
import difflib
import importlib
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

from forgec.errors import CompileError

_LISTS = "use a tuple, `tuple(f(v) for v in ...)`, or `fc.local_array(n, dtype)` to change items"
_STRUCTS = "use a NamedTuple or an array"

_ADVICE: dict[tuple[type, ...], tuple[str, str]] = {
    (ast.List, ast.ListComp): ("lists", _LISTS),
    (ast.Dict, ast.DictComp): ("dicts", _STRUCTS),
    (ast.Set, ast.SetComp): ("sets", "use a tuple"),
    (ast.Try, ast.TryStar): ("`try`", "test the condition with `if`: arithmetic never raises"),
    (ast.With,): ("`with`", "write the body without it"),
    (ast.Match,): ("`match`", "use `if` and `elif`"),
    (ast.Global, ast.Nonlocal): ("`global` or `nonlocal`", "return the new value, or store it in an array"),
    (ast.Import, ast.ImportFrom): ("`import`", "import at the top of the file"),
    (ast.ClassDef,): ("class definitions", "define the class outside the kernel"),
    (ast.Delete,): ("`del`", "remove the statement"),
    (ast.Yield, ast.YieldFrom): ("`yield`", "return a tuple"),
    (ast.AsyncFunctionDef, ast.Await): ("`async`", "use a plain def"),
    (ast.Starred,): ("`*` in this position", "put it in a tuple or a call"),
    (ast.Slice,): ("slices outside subscripts", "slice an array or a tuple directly"),
}

# What those who come from CUDA C++ and numba-cuda reach for.
_CUDA_NAMES = {
    "threadIdx": "`fc.thread_idx(axis)`",
    "blockIdx": "`fc.block_idx(axis)`",
    "blockDim": "`fc.block_dim(axis)`",
    "gridDim": "`fc.grid_dim(axis)`",
    "__syncthreads": "`fc.barrier()`",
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
    if name in _CUDA_NAMES:
        return f"use {_CUDA_NAMES[name]}"
    for prefix, module in (("math", "math"), ("fc", "forgec"), ("np", "numpy")):
        if name in vars(importlib.import_module(module)):
            return f"did you mean `{prefix}.{name}`?"
    return suggest(name, known) or "pass it as an argument, or define it before the launch"
