"""What `torch_op` and `jax_op` share: a function of arrays, its results' shapes, and its gradient."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from forgec.array import creation
from forgec.array.core import Array
from forgec.array.gradients import trees
from forgec.array.gradients.digests import digest
from forgec.array.gradients.transforms import Run
from forgec.backends.device import Device
from forgec.frontend.interface import exact_key
from forgec.runtime import layout
from forgec.runtime.effects import OBSERVER, Effects
from forgec.runtime.interop import pytorch
from forgec.runtime.launcher import Arguments, Keywords
from forgec.runtime.specializations import Launch
from forgec.runtime.streams import current_queue
from forgec.runtime.taping import unrecorded
from forgec.runtime.views import Shape, View
from forgec.stdlib.planning.operands import Varying
from forgec.stdlib.planning.primitive import Deferred, Primitive
from forgec.types.scalars import BY_CLASS

_MOST_SIGNATURES = 256


class Outline(NamedTuple):
    """An array with no elements."""

    shape: Shape
    dtype: np.dtype


RECEIPT = Outline((2,), np.dtype(np.int32))  # 64 bits, in a type that JAX always has


class Results(NamedTuple):
    outlines: tuple[Outline, ...]
    is_single: bool  # whether the function gives one array, and no tuple
    is_pure: bool  # whether two calls do the same work


class _DryRun(Deferred):
    """An observer under which no kernel runs. It notes the numbers that they would get."""

    def __init__(self) -> None:
        self.numbers: list[Hashable] = []

    def __call__(self, effects: Effects) -> None:
        self._note([*effects.reads, *effects.writes])
        if isinstance(effects, Launch):
            effects.is_withheld = True
            self._note(effects.launched.values)
            # An index that is checked on the host must not be garbage.
            for view in effects.writes:
                if view.dtype.kind in "iu" and layout.is_contiguous(view):
                    current_queue(view.device, [view]).zero(view.pointer, view.nbytes)

    def _perform(self, function: Any, args: Arguments, kwargs: Keywords) -> Any:
        if not isinstance(function, Primitive):
            return function(*args, **kwargs)
        named = dict(kwargs)
        plan, result = function._plan(args, named, named.pop("math", "default"), compiling=True)
        self._note([*(each.view for each in plan.arguments), *plan.captured(), *trees.operands(args)])

        def with_memory(part: Any) -> Any:
            if not isinstance(part, View) or part.owner is not None:
                return plan.as_given(part)
            array = creation.zeros(part.shape, part.dtype, part.device)
            array._is_scalar = not part.shape
            return array

        return trees.with_operands(result, map(with_memory, trees.operands(result)))

    def _note(self, values: Sequence[Any]) -> None:
        for value in values:
            value = value.value if type(value) is Varying else value
            if type(value) in BY_CLASS:
                self.numbers.append(exact_key(value))
            elif isinstance(value, View) and pytorch.needs_gradient(value):
                raise TypeError(
                    "the operator captures a tensor that requires a gradient: make that an argument"
                )


class Operator:
    """In each method, `args` are the function's own: arrays, and plain values."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"only a function can be made an operator, not {function!r}")
        self._function = function
        self._states: set[int] = set()  # the first two that receipts have held
        self._results = functools.lru_cache(_MOST_SIGNATURES, typed=True)(self._find_results)

    def results(self, device: Device, args: Sequence[Any]) -> Results:
        """What it would give. An array may be an `Outline`."""
        return self._results(device, *(Outline(x.shape, x.dtype) if isinstance(x, View) else x for x in args))

    def _find_results(self, device: Device, *args: Any) -> Results:
        arrays = [creation.zeros(*x, device) if type(x) is Outline else x for x in args]
        runs = _DryRun(), _DryRun()
        for run in runs:
            token = OBSERVER.set(run)
            try:
                with device, unrecorded():
                    given = self._function(*map(_read_only, arrays))
            finally:
                OBSERVER.reset(token)
        outlines = tuple(Outline(array.shape, array.dtype) for array in _as_arrays(given))
        return Results(outlines, not isinstance(given, tuple | list), runs[0].numbers == runs[1].numbers)

    def forward(self, device: Device, args: Sequence[Any]) -> list[Array]:
        promised = self.results(device, args).outlines
        with device, unrecorded():
            arrays = _as_arrays(self._function(*map(_read_only, args)))
        if (found := tuple(Outline(array.shape, array.dtype) for array in arrays)) != promised:
            raise TypeError(
                "the shapes and types of an operator's results may depend only on those of its arguments, "
                f"but it gave {_describe(found)} in place of {_describe(promised)}"
            )
        return arrays

    def receipt(self, device: Device) -> Array:
        """Comes after `forward`, and tells `backward` what the function could read then."""
        state = digest(self._function) % 2**64
        if len(self._states) < 2:
            self._states.add(state)
        with device, unrecorded():
            return creation.full(1, np.uint64(state)).view(RECEIPT.dtype)

    def _is_unchanged(self, receipt: Array) -> bool:
        """If it has never changed, the host need not wait for the receipt."""
        state = digest(self._function) % 2**64
        with unrecorded():
            return self._states == {state} or state == receipt.numpy().view(np.uint64).item()

    def backward(
        self,
        args: Sequence[Any],
        wanted: Sequence[int],
        cotangents: Sequence[Array | None],
        receipt: Array,
    ) -> tuple[Array, ...]:
        """The gradients of the arguments at the `wanted` positions. It runs the function again."""
        device = receipt.device
        if not self.results(device, args).is_pure:
            raise TypeError(
                "the operator does other work each time that it is called, so running it again would not "
                "give its gradient: pass random numbers and counters as arguments"
            )
        if not receipt.size:
            raise RuntimeError(
                "the operator was traced with gradients turned off: trace it again with them on"
            )
        if not self._is_unchanged(receipt):
            raise RuntimeError(
                "a value or an array that the operator captures has changed since its forward pass, and its "
                "gradient needs the old one: pass that as an argument"
            )
        with device, unrecorded():
            function = self._function
            run = Run(lambda *given: _as_arrays(function(*given)), list(map(_read_only, args)), wanted, {})
            run.call()
            return run.pull(list(cotangents))


def _read_only(value: Any) -> Any:
    if not isinstance(value, View):
        return value
    array = Array.of(value)
    array.writable = False
    return array


def _as_arrays(given: Any) -> list[Array]:
    parts = list(given) if isinstance(given, tuple | list) else [given]
    for part in parts:
        if not isinstance(part, Array) or part.dtype.names:
            found = "structs" if isinstance(part, Array) else f"a {type(part).__name__}"
            raise TypeError(f"an operator must give an fc.Array of numbers, or a tuple of them, not {found}")
    return parts


def _describe(outlines: Sequence[Outline]) -> str:
    return ", ".join(f"{dtype}{list(shape)}" for shape, dtype in outlines)
