"""Recording a launch of a user's kernel. The compiler derives the kernels that differentiate it."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from forgec.array import creation
from forgec.array.gradients import saving
from forgec.array.gradients.numbers import Number
from forgec.array.gradients.recording import Recording, label_of
from forgec.array.gradients.saving import Saved
from forgec.array.gradients.shadows import Shadows, overlaps_itself
from forgec.array.gradients.tracking import Memory, Place
from forgec.backends.device import Device
from forgec.errors import CompileError
from forgec.runtime import derivatives
from forgec.runtime.specializations import Launched
from forgec.runtime.streams import current_queue, use_queue
from forgec.runtime.views import View, overlapping
from forgec.types.arrays import VECTOR_BYTES


class _Span(NamedTuple):
    """The bytes that some overlapping arrays lay in."""

    saved: Saved | None  # None if their contents do not matter
    start: int
    size: int
    slots: Sequence[int]

    def load(self, device: Device) -> View:
        if self.saved is not None:
            return self.saved.load()
        padding = self.start % VECTOR_BYTES
        return creation.empty(padding + self.size, np.uint8, device).window((self.size,), (1,), padding)


class LaunchStep(NamedTuple):
    replay: derivatives.Replay  # Its arrays have no memory, so that theirs can be freed.
    spans: Sequence[_Span]
    places: Mapping[int, Place]
    read_only: Collection[int]  # the slots whose cotangents the reverse kernel only reads

    def pull(self, cotangents: Shadows) -> None:
        arrays = self.replay.arrays
        written = (place for slot, place in self.places.items() if slot in arrays and arrays[slot].written)
        if not all(map(cotangents.is_zero, written)):
            gradients = {
                slot: cotangents.laid_out(place) if slot in self.read_only else cotangents.window(place)
                for slot, place in self.places.items()
            }
            derivatives.pull_back(self._loaded(), gradients)
            for slot in self.replay.fresh:
                cotangents.drop(self.places[slot].memory)

    def push(self, tangents: Shadows) -> None:
        windows = {slot: tangents.window(place) for slot, place in self.places.items()}
        derivatives.push_forward(self._loaded(), windows)

    def _loaded(self) -> derivatives.Replay:
        values = list(self.replay.values)
        for span in self.spans:
            memory = span.load(self.replay.queue.device)
            for slot in span.slots:
                view = values[slot]
                values[slot] = memory.window(view.shape, view.strides, view.pointer - span.start, view.dtype)
        queue = current_queue(self.replay.queue.device, [values[slot] for slot in self.replay.arrays])
        return self.replay._replace(values=values, queue=queue)


def record_launch(tape: Recording, launched: Launched) -> None:
    """Comes just before the launch."""
    effects, tracking = launched.effects(), tape.tracking
    boxes = [box for box in map(Number.holding, launched.values) if box is not None]
    reads = [*effects.reads, *effects.writes, *boxes]  # A kernel may read what it writes.
    # Saved copies are made in the launch's own stream.
    with use_queue(launched.queue):
        if tracking.carries(reads):
            untracked = [view for view in effects.writes if tracking.location(view) is None]
            if any(list(map(tracking.track, effects.writes))):
                fresh = {place.memory for view in untracked if (place := tracking.place(view))}
                tape.record(_step(tape, derivatives.record(launched), fresh))
        tape.before(effects._replace(reads=reads), _label(launched))


def _step(tape: Recording, replay: derivatives.Replay, fresh: Collection[Memory]) -> LaunchStep:
    """The `fresh` memory gets its first gradient from this launch."""
    values = list(replay.values)
    operands = {slot: values[slot] for slot in replay.arrays}
    operands |= {slot: box for slot in replay.numbers if (box := Number.holding(values[slot])) is not None}
    places = {slot: place for slot, x in operands.items() if (place := tape.place_of(x, replay.queue.device))}
    new = (slot for slot, place in places.items() if place.memory in fresh and not overlaps_itself(place))
    replay = replay._replace(fresh=frozenset(new))
    takes, reads, read_only = _needs(tape, replay, places)
    spans = []
    arrays = {slot: values[slot] for slot in replay.arrays if 0 not in values[slot].shape}
    for _, _, slots in overlapping(arrays):
        if not takes.isdisjoint(slots):
            span = saving.span(*(values[slot] for slot in slots))
            saved = None if reads.isdisjoint(slots) else tape.save(span)
            spans.append(_Span(saved, span.pointer, span.size, slots))
        for slot in slots:
            values[slot] = saving.outline(values[slot])
    return LaunchStep(replay._replace(values=values), spans, places, read_only)


def _needs(
    tape: Recording, replay: derivatives.Replay, places: Mapping[int, Place]
) -> tuple[set[int], set[int], set[int]]:
    """The slots whose memory a step will need, whose contents too, and whose cotangents it will only read."""
    if tape.tangents is not None:
        return set(replay.arrays), replay.reads, set()
    gradients: dict[int, Any] = {
        slot: replay.values[slot] if slot in replay.arrays else Number.holding(replay.values[slot])
        for slot in places
    }
    # What has no derivative is an error only if a gradient reaches it.
    with contextlib.suppress(CompileError, ValueError):
        derived = derivatives.reverse_kernel(replay, gradients)
        return derived.takes, derived.reads, derived.read_only
    return set(), set(), set()


def _label(launched: Launched) -> Hashable:
    return launched.variant.program.name, launched.grid, launched.block, *map(label_of, launched.values)
