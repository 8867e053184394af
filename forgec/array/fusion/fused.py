"""`@fuse`: the function runs as Python, while its work on arrays is deferred.

So the function means what it would without the decorator, and reads nothing stale. Only one that is proved
pure is replayed instead.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from types import MethodType
from typing import Any, Generic, Literal, ParamSpec, overload

from forgec.array.fusion.purity import Guards, Impure
from forgec.array.fusion.reach import Reach
from forgec.array.fusion.recording import is_shared
from forgec.array.fusion.rehearsal import Rehearsal
from forgec.array.fusion.replay import Recording, Replay, signature
from forgec.array.fusion.tracing import Trace
from forgec.array.fusion.wrapping import Wrapping
from forgec.compiler.compiled import Compiled
from forgec.options import MATH_MODES
from forgec.runtime import pickling
from forgec.runtime.effects import OBSERVER
from forgec.runtime.interop.foreign import untraced

# Looking through more objects than this would cost more than fusion saves.
_MOST_REACHED = 512
_MOST_SIGNATURES = 256


_P = ParamSpec("_P")


class Fused(pickling.FunctionLike, Generic[_P]):
    """What `fuse` gives."""

    def __init__(self, function: Callable[_P, Any], math: str) -> None:
        if not callable(function):
            raise TypeError(f"only a function can be fused, not {function!r}")
        if math not in MATH_MODES:
            raise ValueError(f"math must be one of {', '.join(MATH_MODES)}, not {math!r}")
        functools.update_wrapper(self, function)
        self._function: Callable[..., Any] = function
        self._math = math
        # By signature: a replay, None after one call, or False where there can be none.
        self._replays: dict[Hashable, Replay | Literal[False] | None] = {}

    def __repr__(self) -> str:
        return f"<fused {getattr(self._function, '__qualname__', self._function)}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        return pickling.by_name(self) or pickling.public_call(
            "stdlib.fuse", pickling.Portable(self._function), math=self._math
        )

    def __get__(self, instance: object, owner: type | None = None) -> Fused | MethodType:
        return self if instance is None else MethodType(self, instance)

    @untraced
    def __call__(self, /, *args: _P.args, **kwargs: _P.kwargs) -> Any:
        key, arrays = signature((*args, *kwargs.values(), *kwargs) if kwargs else args)
        if key is None or OBSERVER.get() is not None:
            return self._run(None, args, kwargs)
        key = len(args), key
        replay = self._replays.get(key, False)
        if replay is None:
            return self._record(key, args, kwargs)
        if replay and replay.is_current():
            if replay.suits(arrays):
                return replay(arrays)
        elif replay or key not in self._replays:
            if len(self._replays) >= _MOST_SIGNATURES:
                self._replays.clear()
            self._replays[key] = None
        return self._run(None, args, kwargs)

    def _record(self, key: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._replays[key] = False
        try:
            recording = Recording(self._math, Guards(self, _unwrapped))
        except Impure:
            recording = None
        result = self._run(recording, args, kwargs)
        if recording is not None and recording.replay is not None:
            self._replays[key] = recording.replay
        return result

    @untraced
    def kernels(self, /, *args: Any, target: str | None = None, **kwargs: Any) -> list[Compiled]:
        """Every kernel that this call would launch, in order. By default, for the device of the arrays.

        The function does run, since it may branch on its results. What it writes to arrays is undone.
        """
        rehearsal = Rehearsal(self._math, target)
        self._run(rehearsal, args, kwargs)
        return rehearsal.kernels

    def compile(self, /, *args: Any, target: str | None = None, **kwargs: Any) -> Compiled:
        """The first of `kernels`."""
        if kernels := self.kernels(*args, target=target, **kwargs):
            return kernels[0]
        raise ValueError("this call launches nothing")

    def _run(self, trace: Trace | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        wrapping = Wrapping()
        known: dict[int, Any] = {}
        try:
            args = tuple(map(wrapping.enter, args))
            kwargs = {name: wrapping.enter(value) for name, value in kwargs.items()}
            if trace is None and not wrapping.originals and self._joins(OBSERVER.get()):
                return self._function(*args, **kwargs)
            trace = trace or Trace(self._math)
            reach = functools.cache(lambda: Reach((self._function, *args, *kwargs.values()), _MOST_REACHED))
            trace.is_sequential = lambda: reach().is_sequential
            if shared := [array for array in wrapping.arrays if is_shared(array)]:
                known = reach().objects
                if reach().is_closed:
                    trace.sealed = {id(array.owner): array.owner for array in shared}
            result = trace.run(self._function, args, kwargs)
        finally:
            wrapping.restore(known)
        return wrapping.result(result, known)

    def _joins(self, outer: object) -> bool:
        """Whether it becomes part of the fused function that calls it."""
        return isinstance(outer, Trace) and outer.is_deferring() and self._math in ("default", outer.math)


def _unwrapped(value: object) -> Callable[..., Any] | None:
    return value._function if type(value) is Fused else None


@overload
def fuse(function: Callable[_P, Any], /, *, math: str = ...) -> Fused[_P]: ...
@overload
def fuse(*, math: str = ...) -> Callable[[Callable[_P, Any]], Fused[_P]]: ...
def fuse(function: Callable[..., Any] | None = None, /, *, math: str = "default") -> Any:
    """Runs a function of whole arrays in as few kernels as pay, and never changes what it means.

    Elementwise work, and reductions and scans along the same axes, become one kernel that reads each input
    once. `math` is as for `fc.kernel`.
    """
    return functools.partial(Fused, math=math) if function is None else Fused(function, math)
