"""A kernel lowered for one signature and target, and how a launch's values become its parameters."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from forgec.backends import mailbox
from forgec.backends.device import Device, Dim3, Queue
from forgec.backends.tensor_maps import Tensor
from forgec.compiler import abi
from forgec.compiler.compiled import Compiled
from forgec.compiler.driver import Job
from forgec.frontend.interface import Captures, host_converter
from forgec.ir.nodes import Parameter, Tiling
from forgec.ir.values import Buffer
from forgec.runtime.effects import Effects
from forgec.runtime.scratch import scratch_view
from forgec.runtime.views import View

Getter = Callable[[list[Any], Queue, int], Any]


class Launched(NamedTuple):
    """The record of one launch on the general path, from which a native launcher is built."""

    variant: Specialization
    values: list[Any]
    overlapping: bool
    function: Any
    queue: Queue
    grid: Dim3
    block: Dim3
    shared_bytes: int
    most_threads: int  # in a block of this function

    def effects(self) -> Launch:
        effects = Launch(*self.variant.effects(self.values))
        effects.launched = self
        return effects


class Launch(Effects):
    """The effects of a launch, and the launch itself, which a gradient needs."""

    launched: Launched
    is_withheld = False  # An observer that wants only shapes sets this, and the kernel then does not run.


class Specialization:
    def __init__(self, job: Job, captures: Captures, restored: dict[bool, Compiled] | None = None) -> None:
        self.job = job
        self.program = program = job.program
        self.captures = captures
        self.signature: Any = None  # of the call that it was made for, which a gradient translates again
        self.options = job.options
        self.arrays: list[tuple[int, Buffer]] = [
            (p.slot, p.buffer) for p in program.parameters if p.buffer and p.slot is not None
        ]
        # The slots of the arrays whose overlap would matter, since at least one of the two is written.
        self.risky_pairs = [
            (first, second)
            for (first, a), (second, b) in itertools.combinations(self.arrays, 2)
            if a.written or b.written
        ]
        self._sender = mailbox.Sender(program.messages) if program.messages else None
        self._layout = abi.layout(program)
        self._getters = [self._getter(parameter) for parameter in program.parameters]
        self._compiled: dict[bool, Compiled] = restored or {}
        self._loaded: dict[tuple[Device, bool], Any] = {}

    def overlapping(self, values: list[Any]) -> bool:
        """Whether an array that the kernel writes overlaps another."""
        return any(values[first].overlaps(values[second]) for first, second in self.risky_pairs)

    def compiled(self, overlapping: bool) -> Compiled:
        if overlapping not in self._compiled:
            self._compiled[overlapping] = Compiled(self.job, overlapping)
        return self._compiled[overlapping]

    def loaded(self, device: Device, overlapping: bool) -> Any:
        key = device, overlapping
        if key not in self._loaded:
            function = self._loaded.setdefault(key, device.load(self.compiled(overlapping)))
            if self._sender:
                self._sender.outlive(function, device)
        return self._loaded[key]

    def views(self, values: list[Any]) -> list[View]:
        return [values[slot] for slot, _ in self.arrays]

    def effects(self, values: list[Any]) -> Effects:
        return Effects(
            reads=[values[slot] for slot, buffer in self.arrays if not buffer.written],
            writes=[values[slot] for slot, buffer in self.arrays if buffer.written],
        )

    def pack(self, values: list[Any], queue: Queue, shared_bytes: int) -> bytes:
        return self._layout.pack(*[get(values, queue, shared_bytes) for get in self._getters])

    def _getter(self, parameter: Parameter) -> Getter:
        slot, part, axis = parameter.slot, parameter.part, parameter.axis
        if part == "shared_bytes":
            return lambda values, queue, shared: shared
        if part == "grid_barrier":
            return lambda values, queue, shared: grid_counter(queue).pointer
        if slot is None:
            number = self._sender.number if self._sender else 0
            return lambda values, queue, shared: (
                number if part == "kernel" else queue.device.mailbox.word(part, queue)
            )
        if tiling := parameter.tiling:
            name = dict(self.arrays)[slot].name
            return lambda values, queue, shared: _tensor_map(values[slot], tiling, name, queue.device)
        if part in ("shape", "strides"):
            return lambda values, queue, shared: getattr(values[slot], part)[axis]
        if part == "pointer":
            return lambda values, queue, shared: values[slot].pointer
        type_ = parameter.value.type
        take = operator.attrgetter("real" if part == "number" else part)
        if type_.kind != "f":
            return lambda values, queue, shared: int(values[slot])
        convert = host_converter(type_)
        if type_.is_narrow_float:
            return lambda values, queue, shared: convert(take(values[slot])).view(f"u{type_.size}")
        return lambda values, queue, shared: convert(take(values[slot]))


def grid_counter(queue: Queue) -> View:
    """The word at which a grid's blocks meet. Each barrier leaves it ready for the next."""
    return scratch_view(queue, "grid barrier", 1, np.dtype(np.uint32))


def _tensor_map(view: View, tiling: Tiling, name: str, device: Device) -> bytes:
    if tiling.is_ragged and 0 in view.shape:
        return bytes(abi.TENSOR_MAP_BYTES)  # No load uses it, and older drivers refuse a null address.
    tensor = Tensor.for_tiling(view.pointer, view.shape, view.strides, tiling)
    for is_met, demand in tensor.rules(tiling.is_stored):
        if not is_met:
            raise ValueError(
                f"`{name}` cannot have a tensor map, since TMA needs {demand}: the map would have "
                f"the shape {tuple(tensor.extents[::-1])}, the strides {tuple(tensor.strides[::-1])} and "
                f"the address {view.pointer:#x}"
            )
    return device.encode_tensor_map(tensor, tiling)
