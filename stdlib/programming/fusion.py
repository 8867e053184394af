"""`@fuse`: the function runs as Python on every call, with arrays that put off their elementwise work.

So it means just what it would without the decorator, and nothing that it reads can be stale.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any

from forgec.backends.target import Compiled
from forgec.runtime import pickling
from forgec.runtime.foreign import adopt, untraced
from forgec.runtime.kernel import MATH_MODES
from forgec.stdlib.creation import like
from forgec.stdlib.programming.tracing import Trace, Traced, each_in


class Fused(pickling.FunctionLike):
    """What `fuse` gives."""

    def __init__(self, function: Callable[..., Any], math: str) -> None:
        if not callable(function):
            raise TypeError(f"only a function can be fused, not {function!r}")
        if math not in MATH_MODES:
            raise ValueError(f"math must be one of {', '.join(MATH_MODES)}, not {math!r}")
        functools.update_wrapper(self, function)
        self._function = function
        self._math = math

    def __repr__(self) -> str:
        return f"<fused {getattr(self._function, '__qualname__', self._function)}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        return pickling.by_name(self) or (Fused, (pickling.Portable(self._function), self._math))

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    @untraced
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(Trace(self._math), args, kwargs)

    def compile(self, /, *args: Any, target: str | None = None, **kwargs: Any) -> Compiled:
        """Compiles the first kernel that this call would launch, without running it."""
        try:
            self._run(_Rehearsal(self._math), args, kwargs)
        except _FirstLaunch as first:
            primitive, args, kwargs = first.args
            return primitive.compile(*args, target=target, **kwargs)
        raise ValueError("this call launches nothing")

    def _run(self, trace: Trace, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given: list[Any] = []

        def enter(value: Any) -> Any:
            if isinstance(value, Traced):
                given.append(value)
            elif (view := adopt(value)) is not None:
                given.append(value)
                return trace.wrap(value, view)
            return value

        traced, named = each_in(args, enter), each_in(kwargs, enter)
        if any(isinstance(value, Traced) for value in given):
            return self._function(*args, **kwargs)  # It becomes part of the fused function that calls it.
        try:
            result = self._function(*traced, **named)
        finally:
            trace.settle()
        trace.store(result)
        return each_in(
            result, lambda value: like(given[0], value.node.source) if isinstance(value, Traced) else value
        )


class _FirstLaunch(BaseException):
    """Ends a rehearsal, whatever the function catches."""


class _Rehearsal(Trace):
    def launch(self, primitive: Any, *args: Any, **kwargs: Any) -> Any:
        raise _FirstLaunch(primitive, args, {"math": self.math} | kwargs)


def fuse(function: Callable[..., Any] | None = None, /, *, math: str = "default") -> Any:
    """Runs a function of whole arrays, and a final reduction or scan, as one kernel with no temporaries.

    Whatever else needs an array in memory, such as `@` or a slice of a result, ends one kernel and starts the
    next. `math` is as for `fc.kernel`.
    """
    return functools.partial(Fused, math=math) if function is None else Fused(function, math)
