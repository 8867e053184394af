"""`custom_vjp` and `stop_gradient`: where the user, and not the tape, says what a gradient is."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from types import MethodType
from typing import Any, NamedTuple

from forgec.array.core import Array
from forgec.array.gradients import trees
from forgec.array.gradients.arguments import as_shadow, holds_floats, view_of
from forgec.array.gradients.numbers import Number
from forgec.array.gradients.recording import RESULTS
from forgec.array.gradients.saving import Saved
from forgec.array.gradients.shadows import Shadows
from forgec.array.gradients.tape import Tape, current_tape
from forgec.array.gradients.tracking import Place
from forgec.intrinsics import derivatives, override
from forgec.runtime.effects import Effects, announce
from forgec.runtime.interop import pytorch
from forgec.runtime.interop.foreign import is_a
from forgec.runtime.taping import unrecorded
from forgec.runtime.views import View
from forgec.stdlib import elementwise

Function = Callable[..., Any]


def stop_gradient(value: Any) -> Any:
    """The same numbers, arrays or structs, as constants. An array that carries a gradient is copied."""
    return trees.transform(_constant, value)


override(stop_gradient)(derivatives.stop_gradient)


def _constant(leaf: Any) -> Any:
    if type(leaf) is Number:
        return leaf.unboxed()
    if is_a(leaf, "torch", "Tensor"):
        return leaf.detach()
    if not isinstance(leaf, Array) or not (_place(leaf) or pytorch.needs_gradient(leaf)):
        return leaf
    return _detached(leaf)


def _place(leaf: Any) -> Place | None:
    tape = current_tape()
    if tape is None or (view := view_of(leaf)) is None:
        return None
    view.check()  # In a fused function, these two do the work that it has deferred.
    announce(Effects())
    return tape.tracking.place(view)


def _detached(array: Array) -> Array:
    if (tape := current_tape()) is not None:
        tape.before(Effects(reads=[array]), "stop_gradient")
    with unrecorded():
        copy = _in_memory(array.copy())
    if tape is not None:
        tape.before(Effects(reads=[copy]), RESULTS)
    return copy


def _in_memory(array: Array) -> Array:
    """In a fused function, this computes it."""
    array.check()
    return array


class custom_vjp:
    """Decorates a function whose gradient `defvjp` supplies, on the host or inside kernels."""

    def __init__(self, function: Function) -> None:
        if not callable(function):
            raise TypeError(f"`custom_vjp` takes a function, not {function!r}")
        functools.update_wrapper(self, function, updated=())
        del self.__wrapped__  # type: ignore[attr-defined]  # Kernels would inline it, and skip the rule.
        self.function = function
        self.forward: Function | None = None
        self.backward: Function | None = None

    def defvjp(self, forward: Function, backward: Function) -> None:
        """`forward(*args)` gives the result and some residuals.

        `backward(residuals, cotangent)` gives a tuple with the gradient of each argument, or None for zero.
        """
        if not (callable(forward) and callable(backward)):
            raise TypeError("`defvjp` takes two functions")
        self.forward, self.backward = forward, backward

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: Any) -> Any:
        tape = current_tape()
        places = [[_place(leaf) for leaf in trees.leaves(arg)] for arg in args] if tape else []
        if tape is None or not any(map(any, places)):
            return self.function(*args)
        if self.forward is None or self.backward is None:
            raise TypeError(f"{self.function!r} has no gradient until its `defvjp` has been called")
        result, residuals = _forward(tape, self.forward, args)
        result = trees.transform(_own, result)
        # Whatever the function captured has given the result a gradient of its own, which this one adds to.
        targets = [tape.tracking.track(x) if isinstance(x, View) else None for x in trees.leaves(result)]
        saved = trees.transform(lambda x: x if (view := view_of(x)) is None else tape.save(view), residuals)
        outlines = trees.transform(lambda leaf: type(leaf) is Number, (args, result))
        tape.record(_CustomStep(self.backward, saved, outlines[0], places, outlines[1], targets))
        return result


@override(custom_vjp.__call__)
def _call_in_kernel(self: Any, *args: Any) -> Any:
    return derivatives.call_custom(self.function, self.forward, self.backward, *args)


def _forward(tape: Tape, forward: Function, args: Sequence[Any]) -> tuple[Any, Any]:
    constants = stop_gradient(args)
    pairs = zip(trees.leaves(constants), trees.leaves(args), strict=True)
    copies = [new.owner for new, old in pairs if new is not old and isinstance(new, Array)]

    def refuse_writes(effects: Effects, label: Hashable) -> None:
        if label is not None and any(view.owner is owner for view in effects.writes for owner in copies):
            raise TypeError(
                "a function with a `custom_vjp` must give new arrays, and not write its arguments"
            )

    tape.watchers.append(refuse_writes)
    try:
        given = forward(*constants)
    finally:
        tape.watchers.remove(refuse_writes)
    if not isinstance(given, tuple) or len(given) != 2:
        raise TypeError("the forward function of a `custom_vjp` must give a pair: the result, and residuals")
    return given[0], stop_gradient(given[1])


def _own(leaf: Any) -> Any:
    """A result in memory of its own, since it is about to carry a gradient."""
    if not holds_floats(leaf):
        return leaf
    if (view := view_of(leaf)) is None:
        return Number.of_plain(leaf)
    copy = _in_memory(elementwise.copy(Array.of(view)))
    return Number.box(copy, type(leaf.number) in (float, complex)) if type(leaf) is Number else copy


class _CustomStep(NamedTuple):
    backward: Function
    residuals: Any
    args: Any  # in their form, with whether each leaf is a number
    sources: Sequence[Sequence[Place | None]]
    result: Any  # likewise
    targets: Sequence[Place | None]

    def pull(self, cotangents: Shadows) -> None:
        if all(cotangents.is_zero(target) for target in self.targets if target):
            return
        targets = iter(self.targets)

        def cotangent_of(is_number: bool) -> Any:
            if (place := next(targets)) is None:
                return None
            array = cotangents.extract(place).copy()  # The function may write to it.
            return array.item() if is_number else array

        residuals = trees.transform(lambda x: x.load().copy() if type(x) is Saved else x, self.residuals)
        gradients = self.backward(residuals, trees.transform(cotangent_of, self.result))
        if not isinstance(gradients, tuple) or len(gradients) != len(self.args):
            raise TypeError(
                f"the backward function of a `custom_vjp` must give a tuple of {len(self.args)} gradients"
            )
        for at, (model, places) in enumerate(zip(self.args, self.sources, strict=True)):
            name = f"the gradient of argument {at}"
            if any(places):
                for place, leaf in zip(places, trees.leaves_like(model, gradients[at], name), strict=True):
                    if place and leaf is not None:
                        cotangents.add(place, as_shadow(leaf, place, name).copy())

    def push(self, tangents: Shadows) -> None:
        raise TypeError("a function with a `custom_vjp` has a gradient only in reverse mode: use fc.vjp")
