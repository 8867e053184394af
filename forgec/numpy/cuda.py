"""What scripts for CuPy call to choose a device, and to wait for it or time it, on any backend."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, Self

from forgec.backends.registry import CHOSEN, default_device, peer_devices, use_device
from forgec.runtime import streams

__all__ = ["Device", "Event", "Stream", "get_current_stream", "get_elapsed_time", "runtime"]

Event, get_elapsed_time = streams.Event, streams.Event.elapsed_time
get_current_stream = streams.current_stream
runtime = SimpleNamespace(deviceSynchronize=streams.synchronize, getDeviceCount=lambda: len(peer_devices()))


class Device:
    """One of `fc.peer_devices()`, by its index. `with device:` makes it the default one."""

    def __init__(self, device: int | None = None) -> None:
        self.id = default_device().index if device is None else device
        self._outer: list[Any] = []

    def __enter__(self) -> Self:
        outer = CHOSEN.get()
        self.use()
        self._outer.append(outer)
        return self

    def __exit__(self, *exception: object) -> None:
        CHOSEN.set(self._outer.pop())

    def use(self) -> None:
        use_device(self.id)

    def synchronize(self) -> None:
        with self:
            streams.synchronize(default_device())


class _NullStream:
    def __get__(self, instance: object, owner: type) -> streams.Stream:
        stream = streams.current_stream()
        stream._queue = stream.device.default_queue
        return stream


class Stream(streams.Stream):
    """`fc.Stream`. `Stream.null` is the default device's default stream."""

    null = _NullStream()

    def __init__(self, *, non_blocking: bool = False) -> None:
        super().__init__()


class MemoryPool:
    """The default device's."""

    def used_bytes(self) -> int:
        return default_device().used_bytes()

    def free_all_blocks(self) -> None:
        default_device().trim()
