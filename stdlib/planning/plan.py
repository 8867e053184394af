"""The allocations and launches that one call of a primitive will make."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np

from forgec.backends.device import Allocation, Queue
from forgec.backends.registry import default_device, find_target
from forgec.errors import DeviceError
from forgec.frontend.interface import Captures
from forgec.options import MATH_MODES
from forgec.runtime import layout
from forgec.runtime.effects import Effects, announce, combined, copy_bytes
from forgec.runtime.interop import pytorch
from forgec.runtime.interop.foreign import adopt, allocator_like, numpy_view
from forgec.runtime.kernel import Kernel
from forgec.runtime.scratch import scratch_view
from forgec.runtime.specializations import Launched
from forgec.runtime.streams import current_queue, use_queue
from forgec.runtime.taping import refuse_escape, unrecorded
from forgec.runtime.views import Shape, View, contiguous_strides
from forgec.stdlib.planning import tables
from forgec.types.composites import Type

__role__ = "host"

# The multiprocessors to plan for when the GPU is not here.
_USUAL_SM_COUNT = 132

PLANNING: contextvars.ContextVar[Plan | None] = contextvars.ContextVar("forgec plan", default=None)


class Launch(NamedTuple):
    kernel: Kernel
    grid: int | Shape
    block: int | Shape
    args: tuple[Any, ...]
    shared_bytes: int
    incidental: bool  # it only checks or prepares an argument, or moves a result, so `.compile` skips it


class Argument(NamedTuple):
    name: str
    original: Any
    view: View


class Inference(NamedTuple):
    """The answer to a type query, and what the query read to find it."""

    type: Type
    captures: Captures
    values: list[Any]


class Allocated(NamedTuple):
    allocate: Callable[[Shape], Any] | None  # None for a contiguous array of forgec's own
    original: Any
    view: View


class Plan:
    """What one call will do. Planning writes nothing, and depends only on what `launcher` checks.

    A planner whose later launches depend on data calls `read`, and such a call gets no launcher. One whose
    result is only cut to a count calls `finish`, and does get one.
    """

    # The class of the arrays that the library makes. `forgec.array`, the layer above, sets it to `fc.Array`.
    array_class: ClassVar[type[View]] = View

    def __init__(self, arrays: list[Argument], math: str, compiling: bool, target: str | None = None) -> None:
        if math not in MATH_MODES:
            raise ValueError(f"math must be one of {', '.join(MATH_MODES)}, not {math!r}")
        self.device = arrays[0].view.device if arrays else default_device()
        for name, _, view in arrays:
            if view.device is not self.device:
                raise ValueError(
                    f"`{name}` is on {view.device}, but `{arrays[0].name}` is on {self.device}: "
                    "copy it there with fc.to_device"
                )
        self.target = self.device.target if target is None else find_target(target)
        self.table = tables.table_for(self.target)
        is_here = self.target is self.device.target and not self.device.is_host
        self.sm_count = self.device.sm_count if is_here else _USUAL_SM_COUNT
        self.queue: Queue | None = None
        if not compiling:
            self.queue = current_queue(self.device, [each.view for each in arrays])
        self.math = math
        self.launches: list[Launch] = []
        self.arguments = arrays
        # The rest of what the call relies on, from which its launcher is written.
        self.allocations: list[Allocated] = []
        self.scratches: list[tuple[Hashable, View]] = []
        self.inferences: list[Inference] = []
        self.launched: list[Launched] = []

    def temporary(self, shape: Shape, dtype: np.dtype) -> View:
        if self.queue is None:
            strides = contiguous_strides(shape, dtype.itemsize)
            return self.array_class(self.device, 0, shape, strides, dtype, None)
        return self._allocate(self.array_class.allocator(self.queue, shape, dtype), None)

    def result(self, shape: Shape, dtype: np.dtype, order: Shape | None = None) -> View:
        """A new array, which the caller gets as the same kind as the first argument.

        `order` has its axes as they lie in memory, from the outermost, if that is not C's order.
        """
        theirs = allocator_like(self.arguments[0].original, dtype, order) if self.arguments else None
        if order and theirs is None and self.queue is not None:
            own = functools.partial(self.array_class.allocate, self.queue, dtype=dtype)
            theirs = functools.partial(layout.allocate_in_order, own, order)
        if order and self.queue is None:
            return layout.allocate_in_order(functools.partial(self.temporary, dtype=dtype), order, shape)
        if theirs is None or self.queue is None:
            return self.temporary(shape, dtype)
        return self._allocate(functools.partial(theirs, shape), theirs)

    def _allocate(self, allocate: Callable[[], Any], theirs: Callable[[Shape], Any] | None) -> View:
        try:
            original = allocate()
        except DeviceError:
            raise
        except (MemoryError, RuntimeError) as error:
            raise DeviceError(f"cannot allocate the result: {error}") from None
        view = adopt(original)
        assert view is not None
        self.allocations.append(Allocated(theirs, original, view))
        return view

    def scratch(self, name: str, count: int, dtype: Any) -> View:
        """At least `count` elements, as `fc.scratch` gives them."""
        if self.queue is None:
            return self.temporary((count,), np.dtype(dtype))
        key = "stdlib", name
        view = scratch_view(self.queue, key, count, np.dtype(dtype))
        self.scratches.append((key, view))
        return view

    def launch(
        self,
        kernel: Kernel,
        grid: int | Shape,
        block: int | Shape,
        *args: Any,
        max_threads: int,
        min_blocks: int | None = None,
        shared_bytes: int = 0,
        incidental: bool = False,
    ) -> None:
        kernel = _with_options(kernel, self.math, max_threads, min_blocks)
        self.launches.append(Launch(kernel, grid, block, args, shared_bytes, incidental))

    def run(self) -> None:
        """Makes the launches that have been planned since the last run."""
        assert self.queue is not None
        refuse_escape([*(each.view for each in self.arguments), *self.captured()])
        with use_queue(self.queue), unrecorded():
            for kernel, grid, block, args, shared_bytes, _ in self.launches[len(self.launched) :]:
                self.launched.append(kernel._launch((grid, block, None, shared_bytes), args, {}))
        # Data also passes between launches through integer scratch, so autograd sees the call as a whole.
        pytorch.inherit_gradient(*combined(each.variant.effects(each.values) for each in self.launched))
        for _, view in self.scratches:
            cast(Allocation, view.owner).history = None

    def read(self, view: View) -> Any:
        """Runs the plan so far, and waits for one element."""
        assert self.queue is not None
        self.run()
        queue = self.queue if view.device is self.device else current_queue(view.device, [view])
        if queue.active_recording() is not None:
            raise ValueError("an array cannot be read while a graph is being captured: nothing has run yet")
        if view.device.is_host:
            announce(Effects(reads=[view]))
            return view.on_host().item()
        element = np.empty(view.shape, view.dtype)
        copy_bytes(queue, view, numpy_view(element))
        queue.synchronize()
        return element.item()

    def finish(self, function: Callable[[Any, int], Any], results: Any, count: View) -> Any:
        """Waits for a count, and ends the call with `function(results, count)`, on the caller's own arrays.

        A launcher calls the same function, so that must depend on nothing else. `count` is a 0-d `temporary`
        of int64, which a launcher keeps in the host's memory, so kernels should only store to it.
        """
        return results if self.queue is None else function(self.as_given(results), self.read(count))

    def recall_inference(self) -> Inference | None:
        """The answer to the next type query, if this plan repeats another."""
        return None

    def captured(self) -> list[View]:
        """The arrays that the call's functions read for themselves, as its type queries have found."""
        return [value for each in self.inferences for value in each.values if isinstance(value, View)]

    def as_given(self, result: Any) -> Any:
        """The caller's own arrays in place of their views."""
        if isinstance(result, tuple):
            return tuple(map(self.as_given, result))
        known: list[Argument | Allocated] = [*self.arguments, *self.allocations]
        return next((each.original for each in known if each.view is result), result)


@functools.cache
def _with_options(kernel: Kernel, math: str, max_threads: int, min_blocks: int | None) -> Kernel:
    return kernel.with_options(math=math, max_threads=max_threads, min_blocks=min_blocks)
