"""`grad`, `value_and_grad`, `vjp` and `jvp` on the host. Inside kernels they mean the compiler's own."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

from forgec.array import creation
from forgec.array.core import Array
from forgec.array.gradients import trees
from forgec.array.gradients.arguments import Arguments, as_shadow, holds_floats, view_of, zero_like
from forgec.array.gradients.shadows import Shadows
from forgec.array.gradients.steps import pull_all
from forgec.array.gradients.surroundings import Aliases
from forgec.array.gradients.tape import Tape, current_tape
from forgec.array.gradients.tracking import Place, Tracking
from forgec.intrinsics import derivatives, override
from forgec.runtime.interop.foreign import untraced
from forgec.types.scalars import BY_CLASS

Function = Callable[..., Any]


class Run:
    """One call of a function under a tape."""

    def __init__(
        self, function: Function, args: Sequence[Any], chosen: Collection[int], kwargs: dict[str, Any]
    ) -> None:
        if current_tape() is not None:
            raise TypeError(
                "gradients do not nest on the host: take the inner one inside a kernel, or in `stdlib.map`"
            )
        others = (leaf for leaf in trees.leaves([list(args), kwargs]) if view_of(leaf) is None)
        self._function = function
        self.tape = Tape(Tracking(Aliases([function, *others])))
        self.arguments = Arguments(self.tape, args, chosen, kwargs)
        self.value: Any = None
        self.places: list[Place | None] = []  # of the value's leaves

    def call(self) -> None:
        try:
            with self.tape.tracking.marking():
                self.value = self.tape.run(self._function, *self.arguments.values, **self.arguments.keywords)
            self.arguments.require_unchanged()
        finally:
            self.arguments.write_back()
        views = map(view_of, trees.leaves(self.value))
        self.places = [None if view is None else self.tape.tracking.place(view) for view in views]

    def pull(self, cotangent: Any) -> tuple[Any, ...]:
        """The gradient of each chosen argument."""
        cotangents = Shadows()
        with self.tape.paused():
            given = trees.leaves_like(self.value, cotangent, "the cotangent")
            for place, leaf in zip(self.places, given, strict=True):
                if place and leaf is not None:
                    cotangents.add_given(place, as_shadow(leaf, place, "the cotangent"))
            pull_all(self.tape.steps or (), cotangents)
        return tuple(self.arguments.gradient(at, cotangents) for at in self.arguments.seeds)


def _check_callable(f: object) -> None:
    if not callable(f):
        raise TypeError(f"only a function can be differentiated, not {f!r}")


def value_and_grad(f: Function, argnums: int | Sequence[int] = 0) -> Function:
    """A function that gives `f`'s result, which is one float, and its gradient.

    `argnums` picks the argument to differentiate. A tuple of them gives a tuple of gradients.
    """
    _check_callable(f)
    is_single = not isinstance(argnums, tuple | list)
    try:
        numbers = tuple(map(operator.index, (argnums,) if is_single else argnums))  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"`argnums` is an int or a tuple of ints, not {argnums!r}") from None

    @untraced
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        chosen = [_position(number, args) for number in numbers]
        run = Run(f, args, distinct := dict.fromkeys(chosen), kwargs)
        run.call()
        found = dict(zip(distinct, run.pull(_one(run.value)), strict=True))
        gradients = tuple(found[at] for at in chosen)
        return run.arguments.result(run.value), gradients[0] if is_single else gradients

    return differentiated


def grad(f: Function, argnums: int | Sequence[int] = 0) -> Function:
    """A function that gives the gradient of `f`, whose result is one float. See `value_and_grad`."""
    both = value_and_grad(f, argnums)
    return lambda *args, **kwargs: both(*args, **kwargs)[1]


def _position(number: int, args: Sequence[Any]) -> int:
    if not -len(args) <= number < len(args):
        raise TypeError(f"`argnums` names argument {number}, but the call has {len(args)} by position")
    if not any(map(holds_floats, trees.leaves(args[number]))):
        raise TypeError(f"argument {number} holds no floats, so it has no gradient")
    return number % len(args)


def _one(value: Any) -> Any:
    """The cotangent of a loss."""
    view = view_of(value)
    if view is None and type(value) in BY_CLASS and BY_CLASS[type(value)].kind == "f":
        return None
    if view is None or Array.of(view).size != 1 or getattr(view.array_type.element, "kind", "") != "f":
        found = f"a {type(value).__name__}" if view is None else f"{view.dtype} of shape {view.shape}"
        raise TypeError(f"a gradient needs a function that gives one float, not {found}: see fc.vjp")
    return creation.ones(view.shape, view.dtype, view.device)


@untraced
def vjp(f: Function, *args: Any) -> tuple[Any, Function]:
    """`f(*args)`, and the function from its cotangent to a tuple with the gradient of each argument."""
    _check_callable(f)
    run = Run(f, args, range(len(args)), {})
    run.call()
    # Nothing observes the arrays from here on.
    with run.tape.paused():
        run.tape.savings.detach_all()

    @untraced
    def pullback(cotangent: Any) -> tuple[Any, ...]:
        if current_tape() is not None:
            raise TypeError("gradients do not nest on the host: this pullback cannot be differentiated")
        return run.pull(cotangent)

    return run.arguments.result(run.value), pullback


@untraced
def jvp(f: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`f(*primals)`, and its derivative in the direction of `tangents`, where None stands for zeros."""
    _check_callable(f)
    if not all(isinstance(each, tuple | list) for each in (primals, tangents)) or len(primals) != len(
        tangents
    ):
        raise TypeError("`primals` and `tangents` are tuples, with one item for each argument")
    chosen = [at for at, tangent in enumerate(tangents) if tangent is not None]
    run = Run(f, primals, chosen, {})
    run.tape.tangents = shadows = Shadows()
    with run.tape.paused():
        for at in chosen:
            given = trees.leaves_like(primals[at], tangents[at], f"tangent {at}")
            for seed, leaf in zip(run.arguments.seeds[at], given, strict=True):
                if seed and seed.place and leaf is not None:
                    # The function may write to this very array.
                    shadows.add(seed.place, as_shadow(leaf, seed.place, f"tangent {at}").copy())
    run.call()
    places = iter(run.places)

    def tangent_of(leaf: Any) -> Any:
        place, view = next(places), view_of(leaf)
        if view is None:
            return zero_like(leaf)
        array = leaf if isinstance(leaf, Array) else Array.of(view)
        return run.arguments.result(run.arguments.shadow_like(array, array, place, shadows))

    return run.arguments.result(run.value), trees.transform(tangent_of, run.value)


for _function in (grad, value_and_grad, vjp, jvp):
    override(_function)(getattr(derivatives, _function.__name__))
