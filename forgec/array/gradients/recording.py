"""The state that one run of a function builds up: its steps, its saved values and what carries a gradient."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable, Hashable, Iterator, Sequence
from types import BuiltinFunctionType, FunctionType
from typing import Any, Protocol

import numpy as np

from forgec.array.gradients.numbers import Number
from forgec.array.gradients.saving import Saved, Savings
from forgec.array.gradients.shadows import Shadows
from forgec.array.gradients.steps import Move, Step
from forgec.array.gradients.tracking import Place, Tracking
from forgec.backends.device import Device
from forgec.frontend.interface import exact_key
from forgec.runtime.effects import OBSERVER, Effects
from forgec.runtime.taping import unrecorded
from forgec.runtime.views import View
from forgec.stdlib.planning.operands import Varying
from forgec.types.scalars import BY_CLASS

Observer = Callable[[Effects], None]

RESULTS = "results"  # the label of the arrays that an operation has just given


class Watcher(Protocol):
    def __call__(self, effects: Effects, label: Hashable) -> None:
        """Sees each operation before it runs. `label` says what it is, and with which numbers."""


def label_of(value: Any) -> Hashable:
    """What tells an operation's number, option or function from another, and is the same in each run."""
    value = value.value if type(value) is Varying else value
    if type(value) in BY_CLASS:
        return exact_key(value)
    if isinstance(value, tuple):
        return tuple(map(label_of, value))
    if isinstance(value, FunctionType):
        return value.__code__
    if isinstance(value, type | enum.Enum):
        return repr(value)
    return value if isinstance(value, str | np.dtype | np.ufunc | BuiltinFunctionType) else None


class Recording:
    # Whether results that carry a gradient have to be `fc.Array`s, since nothing else can be tracked.
    needs_own_results = True

    def __init__(self, tracking: Tracking, savings: Savings | None = None) -> None:
        self.tracking = tracking
        self.savings = savings or Savings()
        self.steps: list[Step] | None = []  # None while they are dropped
        self.tangents: Shadows | None = None  # With these, each step is taken at once, and not kept.
        self.watchers: list[Watcher] = []
        self.stray_writes: list[View] = []  # what primitives have written beside their results
        self.number_places: dict[tuple[Place, Device], Place] = {}
        # An enclosing fused function has to know of all work, but its lazy arrays could not be tracked.
        outer = OBSERVER.get()
        self.outer: Observer | None = None if outer is None else lambda effects: outer(effects)

    @contextlib.contextmanager
    def paused(self, observer: Observer | None = None) -> Iterator[None]:
        """The block's work is not recorded, and with no observer it may use launchers."""
        token = OBSERVER.set(observer or self.outer)
        try:
            with unrecorded():
                yield
        finally:
            OBSERVER.reset(token)

    def record(self, step: Step) -> None:
        if self.tangents is not None:
            with self.paused():
                step.push(self.tangents)
        elif self.steps is not None:
            self.steps.append(step)

    def save(self, view: View) -> Saved:
        return Saved(view) if self.steps is None else self.protect(view)

    def protect(self, view: View) -> Saved:
        if self.tracking.is_observed(view):
            return self.savings.save(view)
        with self.paused():
            return self.savings.copy(view)

    def before(self, effects: Effects, label: Hashable) -> None:
        """Comes before an operation runs, and after its step has saved what it needs."""
        for watcher in self.watchers:
            watcher(effects, label)
        self.before_writing(effects.writes)

    def before_writing(self, views: Sequence[View]) -> None:
        if views:
            with self.paused():
                self.savings.before_writing(views)

    def move(self, sources: Sequence[View | None], targets: Sequence[View]) -> None:
        """Records that each target gets its source's elements. None stands for a constant."""
        origins = [None if source is None else self.tracking.place(source) for source in sources]
        places = [
            self.tracking.track(target) if origin else self.tracking.place(target)
            for origin, target in zip(origins, targets, strict=True)
        ]
        if any(places):
            self.record(Move(origins, places))

    def place_of(self, operand: Any, device: Device | None) -> Place | None:
        """That of an array or a number. A number's gradient is gathered on each device that uses it."""
        place = self.tracking.place(operand) if isinstance(operand, View) else None
        if place is None or type(operand) is not Number or device is None or device is operand.device:
            return place
        if (place, device) not in self.number_places:
            self.number_places[place, device] = there = Place.of_new_memory(device, (), place.dtype)
            self.record(Move([place], [there]))
        return self.number_places[place, device]
