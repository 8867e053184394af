"""How each primitive is differentiated. One that is in neither table refuses any gradient that reaches it.

A primitive has a `Rule`, a decomposition, or both. Neither has to think of `out`, views or overwriting.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])


class Call:
    """A call of a primitive. Each argument is an attribute, with its default, and arrays are `fc.Array`s.

    In a rule, `result` is what the call gave. An array that the rule does not keep has no elements.
    """

    result: Any
    residuals: tuple[Any, ...] = ()  # what the rule's own `forward` gave beside that
    is_forward = False  # whether a decomposition is asked for forward mode

    def __init__(self, arguments: Mapping[str, Any], carrying: Mapping[str, Any], captures: bool) -> None:
        vars(self).update(arguments)
        self._carrying = carrying
        self.captures = captures  # whether one of its functions reads something that carries a gradient

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the call has no argument `{name}`")

    def wants(self, name: str) -> list[bool]:
        """For each array or number in an argument, whether it needs a gradient."""
        return [bool(place) for place in self._carrying[name]]

    def needs(self, name: str) -> bool:
        return any(self._carrying.get(name, ()))


class Rule(NamedTuple):
    # From the result's cotangent to the gradients of the arguments, by name. A gradient may have the shape
    # that its argument was broadcast to, and any type. A tuple of arrays takes a tuple, where None is zero.
    pullback: Callable[[Call, Any], Mapping[str, Any]]
    # From the arguments' tangents, by name and in the same form, to the result's.
    pushforward: Callable[[Call, Mapping[str, Any]], Any] | None
    # The arguments whose elements those two read, and maybe "result". A function gives them for a call.
    keeps: Collection[str] | Callable[[Call], Collection[str]]
    output: str  # the parameter that takes the result
    updates: bool  # whether the result depends on what that held before
    # For a call, None or what stands in for the primitive, and gives its result and a tuple of residuals.
    forward: Callable[[Call], Callable[..., tuple[Any, tuple[Any, ...]]] | None] | None = None


RULES: dict[Any, Rule] = {}
DECOMPOSITIONS: dict[Any, Callable[[Call], Any]] = {}


def pullback(
    *primitives: Any, keeps: Any = (), output: str = "out", updates: bool = False, forward: Any = None
) -> Callable[[_F], _F]:
    """Makes the decorated function the primitives' rule for reverse mode."""

    def register(function: _F) -> _F:
        RULES.update(dict.fromkeys(primitives, Rule(function, None, keeps, output, updates, forward)))
        return function

    return register


def pushforward(*primitives: Any) -> Callable[[_F], _F]:
    """Adds forward mode to the primitives' rules."""

    def register(function: _F) -> _F:
        RULES.update({each: RULES[each]._replace(pushforward=function) for each in primitives})
        return function

    return register


def decomposition(*primitives: Any) -> Callable[[_F], _F]:
    """The decorated function computes a call's result again, from operations that have gradients.

    It gives new arrays, or NotImplemented to leave the call to its `Rule`. The caller still gets the plain
    call's result, bit for bit, and only the gradient takes this way.
    """

    def register(function: _F) -> _F:
        DECOMPOSITIONS.update(dict.fromkeys(primitives, function))
        return function

    return register
