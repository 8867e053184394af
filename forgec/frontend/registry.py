"""What a call means, when that is not simply the function's own source."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any, Concatenate, ParamSpec, TypeVar

from forgec.frontend.roles import in_library
from forgec.ir.intrinsics import DECLARATIONS, Argument, Declaration
from forgec.ir.operations import Effect
from forgec.types.composites import Type

_F = TypeVar("_F", bound=Callable[..., Any])
_P = ParamSpec("_P")

FAMILIES = ("cuda", "cpu", "spirv", "amdgpu", "wgsl")


class Macro:
    """Host code that translates a call itself. It takes the builder, then the arguments' abstract values."""

    def __init__(self, expand: Callable[..., Any]) -> None:
        self.expand = expand
        self._signature = inspect.signature(expand)
        self._taken: set[tuple[object, ...]] = set()

    def check_call(self, count: int, keywords: Iterable[str]) -> None:
        """Raises a `TypeError` unless it takes that many positional arguments and those keywords."""
        if (form := (count, *keywords)) not in self._taken:
            self._signature.bind(None, *range(count), **dict.fromkeys(keywords))
            self._taken.add(form)


# Each function's bodies, by backend family. The one under None serves every family.
bodies: dict[Any, dict[str | None, Any]] = {}
# forgec's own, which a user's override can still call.
own_bodies: dict[tuple[Any, str | None], Any] = {}
# The host functions that stand in when every argument is known at compile time.
folders: dict[Any, Callable[..., Any]] = {}
# The functions whose own lines have no run-time checks.
unchecked_functions: set[Any] = set()
# Counts changes, so that code compiled before an override is not launched after it. A part of forgec
# that is imported late changes nothing by declaring its own functions, since no code can have called them.
generation = 0


def _register(function: Any, family: str | None, body: Any) -> None:
    global generation
    bodies.setdefault(function, {})[family] = body
    if in_library(body):
        own_bodies[function, family] = body
    generation += not (in_library(function) and in_library(body))


def folder_for(function: Any) -> Callable[..., Any] | None:
    """ml_dtypes is slow to import, so its `finfo` cannot be registered in advance."""
    is_finfo = function is getattr(sys.modules.get("ml_dtypes"), "finfo", None)
    return function if is_finfo else folders.get(function)


def override(function: Any, target: str | None = None) -> Callable[[_F], _F]:
    """Makes the decorated function the body of `function` inside kernels.

    `target` is `"cuda"`, `"cpu"`, `"spirv"`, `"amdgpu"` or `"wgsl"`. Without it, the body serves every
    backend that has none of its own. Inside the new body, `function` keeps its earlier meaning.
    """
    if not callable(function):
        raise TypeError(f"only a function can be overridden, not {function!r}")
    if target is not None and target not in FAMILIES:
        raise ValueError(f"unknown target {target!r}: use one of {', '.join(FAMILIES)}")

    def register(body: _F) -> _F:
        _register(function, target, body)
        return body

    return register


def compile_time(function: _F) -> _F:
    """Marks a function that kernels call as ordinary Python, while they compile.

    It may use all of Python. Its arguments must be known at compile time, and so is its result.
    """
    folders[function] = function
    return function


def unchecked(function: _F) -> _F:
    """Drops the run-time checks from a function's own lines, but not from the functions that it calls.

    An index out of bounds there reads or writes other memory. `fc.checked()` overrules it.
    """
    global generation
    # Written above `@fc.kernel`, it gets the kernel and marks the function inside.
    inner = inspect.unwrap(function, stop=lambda wrapper: not in_library(type(wrapper)))
    if not isinstance(inner, FunctionType):
        raise TypeError(f"`unchecked` takes a function, not {function!r}: write it directly above the `def`")
    unchecked_functions.add(inner)
    # Launches tell a function that is listed here from others with the same code.
    bodies.setdefault(inner, {})
    generation += not in_library(inner)
    return function


def expands(*functions: Any, target: str | None = None) -> Callable[[_F], _F]:
    """Makes the decorated macro the meaning of existing functions, on one target or on all."""

    def register(expand: _F) -> _F:
        for function in functions:
            _register(function, target, Macro(expand))
        return expand

    return register


def abstract(declaration: _F) -> _F:
    """Declares a function that has no body of its own: overrides or a macro supply it."""

    @functools.wraps(declaration)
    def refuse(*args: Any, **kwargs: Any) -> Any:
        # The user may have called another intrinsic, which is built on this one.
        name, frame = declaration.__name__, sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("forgec.intrinsics."):
            name, frame = frame.f_code.co_name, frame.f_back
        raise RuntimeError(f"{name} works only inside a kernel")

    bodies[refuse] = {}
    return refuse  # type: ignore[return-value]


def intrinsic(
    effects: Effect = Effect.NONE,
    returns: Type | Callable[..., Type] | None = None,
    writes: tuple[int, ...] = (),
) -> Callable[[_F], _F]:
    """Makes a call of the function one operation of the IR, until a pass inlines the target's body.

    `returns` is the result's type, or gives that from the call's arguments, each of which has a `type` or a
    `value`. `writes` has the positions of the arrays that it changes.
    """

    def declare(function: _F) -> _F:
        result: Any = returns if callable(returns) else lambda *arguments: returns
        DECLARATIONS[function] = Declaration(function, effects, result, writes)
        bodies.setdefault(function, {})
        return function

    return declare


def like_first(first: Argument, *others: Argument) -> Type:
    """For `returns`: the type of the first argument."""
    return first.type


def macro(expand: Callable[Concatenate[Any, _P], Any]) -> Callable[_P, Any]:
    """Declares a new function for kernels, whose meaning is the decorated macro."""
    function: Any = abstract(expand)
    signature = inspect.signature(expand)
    function.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    expands(function)(expand)
    return function
