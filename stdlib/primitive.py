"""The one path from a call of a primitive to its launches."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from forgec.backends.device import Device, Queue
from forgec.backends.registry import default_device, find_target
from forgec.backends.target import Compiled, Target
from forgec.frontend.builder import Options
from forgec.runtime.foreign import adopt
from forgec.runtime.kernel import Kernel
from forgec.runtime.scratch import scratch_view
from forgec.runtime.streams import current_queue, use_queue
from forgec.runtime.views import Shape, View, contiguous_strides
from forgec.stdlib.array import Array

# The multiprocessors to plan for when compiling for a GPU that is not here.
_USUAL_SM_COUNT = 132


class Launch(NamedTuple):
    kernel: Kernel
    grid: int | tuple[int, ...]
    block: int
    args: tuple[Any, ...]
    shared_bytes: int = 0


@dataclass
class Plan:
    """What one call will do. Planning depends on shapes, strides, types and alignments, and writes nothing."""

    device: Device
    target: Target
    sm_count: int
    queue: Queue | None  # None when only compiling
    first: Any  # the first array among the arguments, whose kind the results take
    math: str
    launches: list[Launch]

    @classmethod
    def start(
        cls, arrays: list[tuple[str, Any, View]], target: str | None, compiling: bool, math: str
    ) -> Plan:
        device = arrays[0][2].device if arrays else default_device()
        for name, _, view in arrays:
            if view.device is not device:
                raise ValueError(
                    f"`{name}` is on {view.device}, but `{arrays[0][0]}` is on {device}: "
                    "copy it there with fc.to_device"
                )
        machine = device.target if target is None else find_target(target)
        queue = None if compiling else current_queue(device, [view for _, _, view in arrays])
        sm_count = device.sm_count if machine is device.target else _USUAL_SM_COUNT
        return cls(device, machine, sm_count, queue, arrays[0][1] if arrays else None, math, [])

    def temporary(self, shape: Shape, dtype: np.dtype) -> Array:
        if self.queue is None:
            return Array(self.device, 0, shape, contiguous_strides(shape, dtype.itemsize), dtype, None)
        return Array.allocate(self.queue, shape, dtype)

    def result(self, shape: Shape, dtype: np.dtype) -> tuple[Any, View]:
        """A new array of the first argument's kind, and a view of it."""
        if isinstance(self.first, np.ndarray) and self.queue is not None:
            array = np.empty(shape, dtype)
            return array, adopt(array)  # type: ignore[return-value]
        return (array := self.temporary(shape, dtype)), array  # type: ignore[assignment,return-value]

    def scratch(self, name: str, count: int, dtype: Any) -> View:
        if self.queue is None:
            return self.temporary((count,), np.dtype(dtype))
        return scratch_view(self.queue, name, count, np.dtype(dtype))

    def launch(
        self,
        kernel: Kernel,
        grid: Any,
        block: int,
        *args: Any,
        shared_bytes: int = 0,
        min_blocks: int | None = None,
    ) -> None:
        kernel = _variant(kernel, self.math, block, min_blocks)
        self.launches.append(Launch(kernel, grid, block, args, shared_bytes))

    @property
    def options(self) -> Options:
        return Options(self.math)


@functools.cache
def _variant(kernel: Kernel, math: str, threads: int, min_blocks: int | None) -> Kernel:
    return kernel.with_options(math=math, max_threads=threads, min_blocks=min_blocks)


class Primitive:
    """A library function. It is written as a planner, which takes a `Plan` first and gives the result."""

    def __init__(self, planner: Callable[..., Any]) -> None:
        functools.update_wrapper(self, planner)
        del self.__wrapped__  # type: ignore[attr-defined]
        self.planner = planner
        _, *parameters = inspect.signature(planner).parameters.values()
        math = inspect.Parameter("math", inspect.Parameter.KEYWORD_ONLY, default="default")
        self.__signature__ = inspect.Signature([*parameters, math])
        self._names = [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY]

    def __repr__(self) -> str:
        return f"<primitive {self.planner.__name__}>"

    def __call__(self, *args: Any, math: str = "default", **kwargs: Any) -> Any:
        plan = Plan.start(self._arrays(args, kwargs), None, False, math)
        result = self.planner(plan, *args, **kwargs)
        assert plan.queue is not None
        with use_queue(plan.queue):
            for kernel, grid, block, arguments, shared_bytes in plan.launches:
                kernel[grid, block, None, shared_bytes](*arguments)
        return result

    def compile(
        self, *args: Any, target: str | None = None, math: str = "default", **kwargs: Any
    ) -> Compiled:
        """Compiles the kernel that this call would launch, without running it."""
        plan = Plan.start(self._arrays(args, kwargs), target, True, math)
        self.planner(plan, *args, **kwargs)
        if not plan.launches:
            raise ValueError("this call launches nothing, because its result is empty")
        # Further launches only move data out of the way of an overlap.
        launch = next(
            (each for each in plan.launches if each.kernel.__name__ != "map_tiles"), plan.launches[0]
        )  # type: ignore[attr-defined]
        return launch.kernel.compile(*launch.args, target=plan.target.name)

    def _arrays(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[tuple[str, Any, View]]:
        names = [self._names[min(at, len(self._names) - 1)] for at in range(len(args))]
        found = []
        for name, value in (*zip(names, args, strict=True), *kwargs.items()):
            for item in value if isinstance(value, tuple) else (value,):
                try:
                    view = adopt(item)
                except (TypeError, ValueError) as error:
                    raise type(error)(f"argument `{name}` of {self.planner.__name__}: {error}") from None
                if view is not None:
                    found.append((name, item, view))
        return found
