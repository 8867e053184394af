"""The one path from a call of a primitive to its launches."""

from __future__ import annotations

import functools
import inspect
import pkgutil
import sys
from collections.abc import Callable, Hashable, Iterable
from types import BuiltinFunctionType, FunctionType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, overload

import numpy as np

from forgec.compiler.compiled import Compiled
from forgec.errors import refuse_torch_keywords
from forgec.runtime.effects import OBSERVER
from forgec.runtime.interop import pytorch
from forgec.runtime.interop.foreign import adopt, is_a
from forgec.runtime.launcher import Arguments, Keywords, LaunchCache, Launcher, Writer
from forgec.stdlib.planning import launcher
from forgec.stdlib.planning.operands import Input, Varying
from forgec.stdlib.planning.plan import PLANNING, Argument, Plan

__role__ = "host"

_P = ParamSpec("_P")

# Planners read these parameters on the host, so a list or an array given for one does not become a view.
_NEVER_OPERANDS = {
    "axis",
    "ddof",
    "descending",
    "dtype",
    "exclusive",
    "keepdims",
    "length",
    "range",
    "reverse",
}


class Deferred:
    """Performs a call in place of the planner: a lazy array among the arguments, or fusion's tracer."""

    __slots__ = ()

    def _perform(self, function: Any, args: Arguments, kwargs: Keywords) -> Any:
        raise NotImplementedError


# What performs a call that has another library's lazy array among its arguments, by that array's module and
# class name. Names let `forgec.array` register Dask's array without importing Dask.
DEFERRED_TYPES: dict[tuple[str, str], Deferred] = {}


def find_deferred(values: Iterable[Any]) -> Deferred | None:
    for value in values:
        if isinstance(value, Deferred):
            return value
        for (module, name), deferred in DEFERRED_TYPES.items():
            if is_a(value, module, name):
                return deferred
        # A list of numbers may be long, and a list of arrays starts with one.
        is_nest = type(value) is tuple or (type(value) is list and value and hasattr(value[0], "__len__"))
        if is_nest and (found := find_deferred(value)) is not None:
            return found
    return None


class Primitive(LaunchCache, Generic[_P]):
    """A library function. Its planner takes a `Plan` and views, adds launches to it, and gives the result."""

    def __init__(self, planner: Callable[Concatenate[Plan, _P], Any]) -> None:
        functools.update_wrapper(self, planner)
        del self.__wrapped__  # type: ignore[attr-defined]
        super().__init__()
        self.planner: Callable[..., Any] = planner
        _, *parameters = inspect.signature(planner).parameters.values()
        math = inspect.Parameter("math", inspect.Parameter.KEYWORD_ONLY, default="default")
        self.__signature__ = inspect.Signature([*parameters, math])
        self.positional = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]

    def __repr__(self) -> str:
        return f"<primitive {self.planner.__name__}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A public primitive goes by its public name, which outlives the layout of the files."""
        name = self.planner.__name__
        is_public = getattr(sys.modules["forgec.stdlib"], name, None) is self
        return (pkgutil.resolve_name, (f"forgec.stdlib:{name}",)) if is_public else name

    if TYPE_CHECKING:
        # Python's typing cannot add a keyword to the planner's, so a call with `math` goes unchecked.
        @overload
        def __call__(self, /, *args: _P.args, **kwargs: _P.kwargs) -> Any: ...
        @overload
        def __call__(self, /, *args: Any, math: str, **kwargs: Any) -> Any: ...
        def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...
    else:
        # The slot's descriptor, so that no Python frame comes between a call and its launcher.
        __call__ = vars(LaunchCache)["_entry"]

    def compile(
        self, *args: Any, target: str | None = None, math: str = "default", **kwargs: Any
    ) -> Compiled:
        """Compiles the kernel that this call would launch, without running it."""
        plan, _ = self._plan(args, kwargs, math, True, target)
        for launch in plan.launches:
            if not launch.incidental:
                return launch.kernel[launch.grid, launch.block].compile(*launch.args, target=plan.target.name)
        raise ValueError("this call launches nothing, because its result is empty")

    def _search(self, args: Arguments, kwargs: Keywords) -> Any:
        # Every launcher declines while there is an observer, so a fused function's calls all come here.
        if isinstance(observer := OBSERVER.get(), Deferred):
            return observer._perform(self, args, kwargs)
        if observer is None and "torch" in sys.modules:
            if (result := self._repeat(*args, **kwargs)) is not NotImplemented:
                return result
        return super()._search(args, kwargs)

    def _repeat(self, /, *args: Any, **kwargs: Any) -> Any:
        return pytorch.autograd.repeat(self, args, kwargs)

    def _perform(self, args: Arguments, kwargs: Keywords) -> tuple[Any, Writer | None]:
        if (deferred := find_deferred((*args, *kwargs.values()))) is not None:
            return deferred._perform(self, args, kwargs), None
        views = [each.view for each in self._bind(args, kwargs)[1]] if pytorch.is_recording() else []
        if (result := pytorch.joined(self, args, kwargs, views)) is not NotImplemented:
            return result, None
        named = dict(kwargs)
        plan, result = self._plan(args, named, named.pop("math", "default"), compiling=False)
        if not plan.launched:
            # Only now is it known which tensors the call's functions read for themselves.
            if (joined := pytorch.joined(self, args, kwargs, plan.captured())) is not NotImplemented:
                return joined, None
        plan.run()
        result = plan.as_given(result)

        def write(generation: int) -> Launcher:
            return launcher.write(args, kwargs, plan, self._replan, self._repeat, generation)

        return result, write

    def _group_key(self, args: Arguments, kwargs: Keywords) -> Hashable:
        try:
            return hash((_outline(args), *kwargs, _outline(tuple(kwargs.values()))))
        except (TypeError, RuntimeError):
            return None  # The general path says what is wrong with such an argument.

    def _plan(
        self, args: Any, kwargs: dict[str, Any], math: str, compiling: bool, target: str | None = None
    ) -> tuple[Plan, Any]:
        bound, arrays = self._bind(args, kwargs)
        plan = Plan(arrays, math, compiling, target)
        return plan, self._call_planner(plan, bound)

    def _replan(self, plan: Plan, args: Arguments, kwargs: Keywords) -> Any:
        """Runs the planner again, on the `TracingPlan` from which a launcher is written."""
        bound, _ = self._bind(args, {name: value for name, value in kwargs.items() if name != "math"})
        return self._call_planner(plan, bound)

    def _bind(self, args: Arguments, kwargs: Keywords) -> tuple[inspect.BoundArguments, list[Argument]]:
        """The arguments by name, with views in place of arrays, and those arrays."""
        try:
            bound = self.__signature__.bind(*args, **kwargs)
        except TypeError as error:
            refuse_torch_keywords(self.planner.__name__, kwargs, self.__signature__.parameters)
            raise TypeError(f"{self.planner.__name__}: {error}") from None
        arrays: list[Argument] = []
        for name, value in bound.arguments.items():
            if name not in _NEVER_OPERANDS:
                bound.arguments[name] = self._adopt(name, value, arrays)
        return bound, arrays

    def _call_planner(self, plan: Plan, bound: inspect.BoundArguments) -> Any:
        token = PLANNING.set(plan)
        try:
            return self.planner(plan, *bound.args, **bound.kwargs)
        finally:
            PLANNING.reset(token)

    def _adopt(self, name: str, value: Any, arrays: list[Argument]) -> Any:
        if type(value) is tuple:
            return tuple(self._adopt(name, item, arrays) for item in value)
        if type(value) is Input:
            return value._replace(sources=self._adopt(name, value.sources, arrays))
        try:
            value = np.asarray(value) if isinstance(value, list | range) and name != "out" else value
            view = adopt(value)
        except (TypeError, ValueError) as error:
            raise type(error)(f"argument `{name}` of {self.planner.__name__}: {error}") from None
        if view is None:
            return value
        arrays.append(Argument(name, value, view))
        return view


def _outline(value: Any) -> Any:
    """The key of a group of launchers. Calls that differ only in extents or numbers share one."""
    if isinstance(value, Varying):
        return type(value.value)
    if isinstance(value, tuple):
        return tuple(map(_outline, value))
    if isinstance(value, FunctionType):
        return id(value.__code__)
    if isinstance(value, str | type | np.ufunc | BuiltinFunctionType):
        return value
    return type(value), getattr(value, "ndim", None), getattr(value, "dtype", None)
