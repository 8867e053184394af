"""Joins torch's autograd graph. Each call that meets a gradient is one node, with a tape of its own."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from forgec.array import creation
from forgec.array.gradients import repeating, trees
from forgec.array.gradients.arguments import share_memory
from forgec.array.gradients.saving import FREED, Saved, Savings, version_of, within
from forgec.array.gradients.shadows import Shadows, overlaps_itself
from forgec.array.gradients.steps import Step, pull_all
from forgec.array.gradients.tape import Tape
from forgec.array.gradients.torch_backward import in_callers_context, in_memory, refuse_create_graph
from forgec.array.gradients.tracking import Location, Place, Tracking
from forgec.backends.device import Allocation
from forgec.errors import CompileError
from forgec.runtime.effects import Copy, Effects
from forgec.runtime.interop import pytorch
from forgec.runtime.interop.foreign import adopt, untraced
from forgec.runtime.interop.pytorch import TensorLoan
from forgec.runtime.launcher import Arguments, Keywords
from forgec.runtime.specializations import Launch
from forgec.runtime.streams import current_queue, use_queue
from forgec.runtime.taping import unrecorded
from forgec.runtime.views import View
from forgec.stdlib.planning.primitive import Primitive

# All nodes share it, so that a later kernel may overwrite what an earlier one read.
_SAVINGS = Savings()


class _Tracking(Tracking):
    """torch tells tensors apart as objects, even where they share memory, and so does this."""

    def __init__(self) -> None:
        super().__init__()
        self._locations: dict[int, tuple[Any, Location]] = {}
        # The tensors that the call depends on, each with the place of its gradient.
        self.inputs: list[tuple[Any, Place | None]] = []

    def is_observed(self, view: View) -> bool:
        return version_of(view) is not None

    def location(self, view: View) -> Location | None:
        if id(view.holder) not in self._locations and pytorch.needs_gradient(view):
            source = view.holder.history if isinstance(view.owner, Allocation) else view.holder
            self._start(view)
            # A history of no axes is the mark of a value that has no gradient, and fails if it is reached.
            is_marked = source is not view.holder and not source.ndim
            self.inputs.append((source, None if is_marked else self.place(_whole(view))))
        return self._locations.get(id(view.holder), (None, None))[1]

    def _start(self, view: View) -> None:
        """The tensor, or the allocation, is one memory."""
        whole, owner = _whole(view), view.owner
        low, high = (
            (owner.pointer, owner.pointer + owner.size) if isinstance(owner, Allocation) else whole.extent()
        )
        self._locations[id(view.holder)] = view.holder, Location(self._new_memory(whole, low, high), low)


def _whole(view: View) -> View:
    """The tensor that a view is a part of, or its whole allocation as one axis."""
    if isinstance(view.owner, TensorLoan):
        return pytorch.view_of(view.holder)
    if not isinstance(view.owner, Allocation):
        return view
    history = view.owner.history
    dtype = view.dtype if history is None or not history.ndim else pytorch.numpy_dtype(history.dtype)
    offset = view.owner.pointer - view.pointer
    return view.window((view.owner.size // dtype.itemsize,), (dtype.itemsize,), offset, dtype)


class _Tape(Tape):
    needs_own_results = False
    tracking: _Tracking

    def __init__(self) -> None:
        super().__init__(_Tracking(), _SAVINGS)
        self._saved: list[Saved] = []

    def protect(self, view: View) -> Saved:
        if not self.tracking.is_observed(view):
            return super().protect(view)
        # The tensor itself would hold its own node alive.
        self._saved.append(super().protect(within(view.holder.detach(), view)))
        return self._saved[-1]

    def before_writing(self, views: Sequence[View]) -> None:
        """A write raises the version of all views of its storage, so all of those have to be copied."""
        for view in views:
            if isinstance(view.owner, TensorLoan):
                repeating.before_writing(_storage(view).pointer, self.savings)
        super().before_writing(
            [_storage(view) if isinstance(view.owner, TensorLoan) else view for view in views]
        )

    def join(self, outputs: Sequence[View]) -> None:
        """Makes a node of the steps so far, and makes that the origin of these arrays."""
        carrying = {id(view.holder): view for view in outputs if self.tracking.place(view)}
        wholes = [_whole(view) for view in carrying.values() if pytorch.takes_history(view.holder)]
        joined = [view for view in wholes if _can_join(view)]
        sources = [tensor for tensor, _ in self.tracking.inputs]
        pytorch.allow_writes([*sources, *(x.holder for x in wholes if isinstance(x.owner, TensorLoan))])
        if refused := [view.holder for view in wholes if not _can_join(view)]:
            pytorch.mark_dependent(sources, refused)
        if joined:
            places = [self.tracking.place(view) for view in joined]
            node = _Node(self.steps or [], [place for _, place in self.tracking.inputs], places)
            for view, origin in zip(joined, _functions().call.apply(node, *sources), strict=True):
                if isinstance(view.owner, Allocation):
                    view.owner.history = origin
                else:
                    _functions().overwrite.apply(view.holder, origin)
        for saved in self._saved:
            saved.version = version_of(saved.array)


def _storage(view: View) -> View:
    storage = view.holder.untyped_storage()
    return view.window((storage.nbytes(),), (1,), storage.data_ptr() - view.pointer, np.dtype(np.uint8))


def _can_join(view: View) -> bool:
    is_known = view.device.is_host or view.device.name.startswith("cuda")
    return is_known and not view.dtype.names and not overlaps_itself(view)


class _Node:
    def __init__(self, steps: list[Step], inputs: Sequence[Place | None], outputs: Sequence[Any]) -> None:
        self.steps: list[Step] | None = steps
        self.inputs, self.outputs = inputs, outputs

    def placeholders(self) -> tuple[Any, ...]:
        """Tensors that stand for the outputs in the graph, and take no memory."""
        torch = sys.modules["torch"]
        return tuple(
            torch.empty_strided(
                x.shape, (0,) * len(x.shape), dtype=getattr(torch, x.dtype.name), device=x.memory.device.name
            )
            for x in self.outputs
        )

    def backward(self, given: Sequence[Any]) -> list[Any]:
        torch, steps, cotangents = sys.modules["torch"], self.steps, Shadows()
        if steps is None:
            raise RuntimeError(FREED)
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            self.steps = None
        pairs = [(place, x) for place, x in zip(self.outputs, given, strict=True) if x is not None]
        if not pairs:
            return [None] * len(self.inputs)
        arrays = [creation.asarray(in_memory(tensor)) for _, tensor in pairs]
        with use_queue(current_queue(arrays[0].device, arrays)), unrecorded():
            for (place, _), array in zip(pairs, arrays, strict=True):
                cotangents.add(place, array)
            pull_all(steps, cotangents)
            return [
                None if place is None else _gradient(place, cotangents, pairs[0][1]) for place in self.inputs
            ]


def _gradient(place: Place, cotangents: Shadows, model: Any) -> Any:
    if cotangents.is_zero(place):
        return None
    turned = dataclasses.replace(place, shape=place.shape[::-1], strides=place.strides[::-1])
    if len(place.shape) == 2 and turned.is_whole() and not place.is_whole():
        return creation.like(model, cotangents.extract(turned).T)  # torch wants it to lie as its tensor does.
    gradient = cotangents.extract(place)
    if overlaps_itself(place):
        # Elements that are one in memory share its gradient, which torch will add up again.
        counts = Shadows()
        counts.add(place, creation.ones((), place.dtype, gradient.device))
        gradient /= counts.extract(place)
    return creation.like(model, gradient)


class _Functions(NamedTuple):
    call: Any
    overwrite: Any


@functools.cache
def _functions() -> _Functions:
    function: Any = sys.modules["torch"].autograd.Function

    class ForgecCall(function):
        @staticmethod
        def forward(context: Any, node: _Node, *inputs: Any) -> Any:
            context.node = node
            context.set_materialize_grads(False)
            return node.placeholders()

        @staticmethod
        @in_callers_context
        def backward(context: Any, *cotangents: Any) -> Any:
            refuse_create_graph()
            return None, *context.node.backward(cotangents)

    class ForgecWrite(function):
        """One node for each written tensor, since a node that writes a view may have no other output."""

        @staticmethod
        def forward(context: Any, target: Any, origin: Any) -> Any:
            context.mark_dirty(target)
            context.is_view = target._is_view()
            return target

        @staticmethod
        def backward(context: Any, cotangent: Any) -> Any:
            return cotangent.new_zeros(()).expand_as(cotangent) if context.is_view else None, cotangent

    return _Functions(ForgecCall, ForgecWrite)


class _Autograd:
    """What `pytorch.autograd` asks for."""

    def join(self, effects: Effects) -> bool:
        views = [*effects.reads, *effects.writes]
        if not isinstance(effects, Copy | Launch) or _is_captured(views):
            return False
        if isinstance(effects, Launch):
            pairs = itertools.product(effects.writes, views)
            if any(a.holder is not b.holder and share_memory(a, b) for a, b in pairs):
                return False
        tape = _Tape()
        tape.outer = None  # It has seen these effects.
        try:
            tape(effects)
        except (TypeError, CompileError):
            return False
        tape.join(effects.writes)
        return True

    def call(self, primitive: Primitive, args: Arguments, kwargs: Keywords, views: Sequence[View]) -> Any:
        tape, views = _Tape(), [view for view in views if view.device]
        try:
            tape.tracking.carries(views)
        except TypeError:
            return NotImplemented
        if _is_captured(views):
            return NotImplemented
        result = tape.run(primitive, *args, **kwargs)
        outputs = [view for part in trees.operands(result) if (view := adopt(part)) is not None]
        if not repeating.join(primitive, args, kwargs, tape.steps or (), result):
            tape.join([*outputs, *tape.stray_writes])
        return result

    @untraced
    def repeat(self, primitive: Primitive, args: Arguments, kwargs: Keywords) -> Any:
        return repeating.repeat(primitive, args, kwargs) if pytorch.is_recording() else NotImplemented


def _is_captured(views: Sequence[View]) -> bool:
    devices = {view.device for view in views}
    return any(current_queue(device, views).active_recording() is not None for device in devices)


pytorch.autograd = _Autograd()
