"""A `ported` kernel takes NumPy arrays on any device: they are copied there, and back if it writes them."""

from __future__ import annotations

import enum
from typing import Any

import numpy as np

from forgec.backends.device import Queue
from forgec.backends.registry import default_device
from forgec.runtime.foreign import adopt
from forgec.runtime.specializations import Launched
from forgec.runtime.streams import Stream, chosen_queue
from forgec.runtime.views import View

_STAGED = np.ndarray | np.void | enum.Enum


def host_arrays(args: tuple[Any, ...]) -> bool:
    """Whether there is anything to copy."""
    return any(host_arrays(arg) if isinstance(arg, tuple) else _is_staged(arg) for arg in args)


def _is_staged(arg: Any) -> bool:
    return isinstance(arg, _STAGED) or (type(arg) is int and arg >= 2**63)


class Staging:
    """The copies for one launch. `args` has them in place of the NumPy arrays."""

    def __init__(self, args: tuple[Any, ...], stream: Any) -> None:
        views = [view for arg in args if not isinstance(arg, _STAGED) and (view := adopt(arg)) is not None]
        device = (
            views[0].device if views else stream.device if isinstance(stream, Stream) else default_device()
        )
        self._queue: Queue = chosen_queue(stream, device, views)
        self._origins: dict[int, np.ndarray] = {}  # by the address of each copy
        self.args = self._stage(args)

    def _stage(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return getattr(value, "_make", tuple)(map(self._stage, value))
        if isinstance(value, enum.Enum):
            return value.value
        if type(value) is int and 2**63 <= value < 2**64:
            return np.uint64(value)
        if isinstance(value, np.void):
            value = np.asarray(value)
        if not isinstance(value, np.ndarray):
            return value
        by_columns = value.flags.fnc
        origin = value.T if by_columns else value
        data = np.asarray(origin, order="C")
        copy = View.allocate(self._queue, data.shape, data.dtype)
        if data.nbytes:
            self._queue.copy(copy.pointer, data.ctypes.data, data.nbytes)
            self._origins[copy.pointer] = origin
        return copy.window(copy.shape[::-1], copy.strides[::-1]) if by_columns else copy

    def copy_back(self, launched: Launched) -> None:
        """Waits for the launch."""
        variant = launched.variant
        for view, (_, buffer) in zip(variant.views(launched.values), variant.arrays, strict=True):
            origin = self._origins.get(view.pointer) if buffer.written else None
            if origin is not None and origin.flags.writeable:
                data = np.asarray(origin, order="C")
                launched.queue.copy(data.ctypes.data, view.pointer, data.nbytes)
                if not origin.flags.c_contiguous:
                    launched.queue.finish()
                    origin[...] = data
        launched.queue.synchronize()
