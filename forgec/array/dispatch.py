"""The dispatch table from NumPy's API to its implementations for `fc.Array`, as NEP 18 describes one.

The class looks its operations up here, and `forgec.array.functions`, which builds on the class, registers
them. A NumPy function with no entry is refused, never run on the host. `np.asarray` and its kin do not
dispatch: they call `__array__`.
"""

from __future__ import annotations

import functools
import inspect
import math
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from forgec import lazy
from forgec.errors import refuse_torch_keywords
from forgec.stdlib.planning.primitive import find_deferred

Function = Callable[..., Any]


class _Table(dict[Function, Function]):
    """The first lookup misses, and imports the modules that fill it."""

    def __contains__(self, function: object) -> bool:
        lazy.load("forgec.array.functions")
        return super().__contains__(function)

    def __missing__(self, function: Function) -> Function:
        if function not in self:
            raise KeyError(function)
        return self[function]

    def get(self, function: Function, default: Any = None) -> Any:
        return self[function] if function in self else default


# The key is NumPy's own function or method, such as `np.sum` or `np.ndarray.__getitem__`.
IMPLEMENTATIONS = _Table()
_NEED_MEMORY: set[Function] = set()


def register(implementations: Mapping[Any, Any], *, need_memory: bool = False) -> None:
    """With `need_memory`, `call` has the pending arrays of a fused function computed first."""
    IMPLEMENTATIONS.update(implementations)
    if need_memory:
        _NEED_MEMORY.update(implementations)


def call(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls the implementation of a NumPy function, and refuses the arguments that it lacks."""
    body = IMPLEMENTATIONS.get(function)
    if body is None:
        module = function.__module__.replace("numpy", "np")
        raise unsupported(f"{module}.{function.__name__}", is_elsewhere=module in ("np.linalg", "np.fft"))
    if len(args) > _most_positional(body):
        raise unsupported(f"argument {len(args)} of np.{function.__name__}")
    if kwargs:
        check_keywords(f"np.{function.__name__}", body, kwargs)
    if function in _NEED_MEMORY and (deferred := find_deferred((*args, *kwargs.values()))) is not None:
        return deferred._perform(body, args, kwargs)
    return body(*args, **kwargs)


def unsupported(what: str, is_elsewhere: bool = False) -> TypeError:
    """`is_elsewhere` is for dense linear algebra and FFTs, which forgec leaves to other libraries."""
    advice = (
        "hand the array to CuPy or torch with `cupy.from_dlpack(a)` or `torch.from_dlpack(a)`, and take the "
        "result back with `fc.asarray`, none of which makes a copy"
        if is_elsewhere
        else "write it with forgec.stdlib"
    )
    return TypeError(
        f"{what} is not implemented for fc.Array: {advice}, or copy the array to the host with `.numpy()`"
    )


def name_of(ufunc: Any) -> str:
    """A ufunc does not say which module it is from, so this looks in those that have them."""
    name = ufunc.__name__
    for module in ("numpy", "scipy.special"):
        if getattr(sys.modules.get(module), name, None) is ufunc:
            return f"{module.replace('numpy', 'np')}.{name}"
    return f"the ufunc `{name}`"


def check_keywords(name: str, body: Function, keywords: Iterable[str]) -> None:
    known = _parameters(body)
    for keyword in keywords:
        if known is not None and keyword not in known:
            refuse_torch_keywords(name, [keyword], known)
            raise unsupported(f"`{keyword}` of {name}")


@functools.cache
def _parameters(body: Function) -> frozenset[str] | None:
    """None if it takes any keyword."""
    parameters = inspect.signature(body).parameters
    return None if any(p.kind is p.VAR_KEYWORD for p in parameters.values()) else frozenset(parameters)


@functools.cache
def _most_positional(body: Function) -> float:
    kinds = [each.kind for each in inspect.signature(body).parameters.values()]
    is_open = inspect.Parameter.VAR_POSITIONAL in kinds
    return math.inf if is_open else sum(kind < inspect.Parameter.KEYWORD_ONLY for kind in kinds)
