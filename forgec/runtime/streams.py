"""Streams, events and graphs, and which stream a piece of work goes to."""

from __future__ import annotations

import atexit
import contextlib
import contextvars
from collections.abc import Iterable, Iterator
from typing import Any, Self

from forgec.backends.device import Device, Marker, Queue, Recording
from forgec.backends.registry import devices_in_use, find_device
from forgec.runtime.views import View

# The queues of the enclosing `with` blocks, the innermost last.
_entered: contextvars.ContextVar[tuple[Queue, ...]] = contextvars.ContextVar("forgec streams", default=())


def current_queue(device: Device, views: Iterable[View] = ()) -> Queue:
    """That of an enclosing `with`, else the first foreign array's current one, else the default."""
    for queue in reversed(_entered.get()):
        if queue.device is device:
            return queue
    for view in views:
        if view.queue is not None:
            return view.queue
    return device.default_queue


@contextlib.contextmanager
def use_queue(queue: Queue) -> Iterator[None]:
    token = _entered.set((*_entered.get(), queue))
    try:
        yield
    finally:
        _entered.reset(token)


def queue_of(stream: Any, device: Device) -> Queue:
    """The queue for an `fc.Stream`, another library's stream, or a raw handle."""
    if isinstance(stream, Stream):
        if stream.device is not device:
            raise ValueError(f"the stream is on {stream.device}, but the work is on {device}")
        return stream._queue
    if isinstance(stream, int) and stream == 0:
        return device.default_queue
    handle = (
        stream if isinstance(stream, int) else getattr(stream, "cuda_stream", getattr(stream, "ptr", None))
    )
    if not isinstance(handle, int) or not hasattr(device, "foreign_queue"):
        raise TypeError(f"{stream!r} is not a stream on {device}")
    return device.foreign_queue(handle, stream)  # type: ignore[no-any-return]


def synchronize(device: Device | str | None = None) -> None:
    """Waits for all work on one device, or on every device in use. Raises the `KernelError` of any."""
    for each in devices_in_use() if device is None else [find_device(device)]:
        each.finish()
        each.deliver()


@atexit.register
def _deliver_last_messages() -> None:
    for device in devices_in_use():
        if "mailbox" in vars(device):
            synchronize(device)


class Stream:
    """A queue of work that may run beside other streams' work. `with stream:` makes it the current one."""

    def __init__(self, device: Device | str | None = None) -> None:
        self.device = find_device(device)
        self._queue = self.device.new_queue()

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self._queue))
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.set(_entered.get()[:-1])

    @property
    def handle(self) -> int:
        """The driver's handle, for other libraries."""
        return self._queue.handle

    def synchronize(self) -> None:
        """Waits for the work so far."""
        self._queue.synchronize()

    def wait(self, other: Event | Stream) -> None:
        """Holds later work back until an event, or another stream's work so far, is done."""
        if isinstance(other, Stream):
            self._queue.wait_for(other._queue)
        else:
            self._queue.wait_until(other._recorded())


class Event:
    """A point in a stream, to wait for or to time."""

    def __init__(self, device: Device | str | None = None) -> None:
        self.device = find_device(device)
        self._marker: Marker | None = None

    def record(self, stream: Stream | None = None) -> Self:
        """Marks the end of the work so far in `stream`, or in the current one."""
        self.device = stream.device if isinstance(stream, Stream) else self.device
        queue = current_queue(self.device) if stream is None else queue_of(stream, self.device)
        self._marker = queue.mark(timed=True)
        return self

    def synchronize(self) -> None:
        """Waits until the stream has reached the event."""
        self._recorded().synchronize()
        self.device.deliver()

    def query(self) -> bool:
        """Whether the stream has reached the event."""
        return self._recorded().is_reached()

    def elapsed_time(self, end: Event) -> float:
        """The milliseconds from this event to `end`, once both are reached."""
        self.synchronize()
        end.synchronize()
        return 1000 * end._recorded().seconds_since(self._recorded())

    def _recorded(self) -> Marker:
        if self._marker is None:
            raise ValueError("the event has not been recorded")
        return self._marker


class Graph:
    """Work that is captured once, inside `with graph:`, and replayed with one call.

    Capturing runs nothing. A replay uses the same arrays with their current contents, and the scalars and
    captured values of the capture.
    """

    def __init__(self, device: Device | str | None = None) -> None:
        self._stream = Stream(device)
        self.device = self._stream.device
        self._recording: Recording | None = None

    def __enter__(self) -> Self:
        if self._stream._queue.recording is not None:
            raise ValueError("the graph is being captured already")
        self._stream._queue.start_recording()
        self._stream.__enter__()
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        self._stream.__exit__()
        recording = self._stream._queue.stop_recording()
        self._recording = None if kind else recording

    def replay(self, stream: Stream | None = None) -> None:
        """Runs the captured work in `stream`, or in the current one."""
        if self._recording is None:
            raise ValueError("the graph is empty: capture work with `with graph:` first")
        queue = current_queue(self.device) if stream is None else queue_of(stream, self.device)
        self.device.raise_failure()
        for memory, written in self._recording.uses.items():
            memory.order(queue, written)
        queue.replay(self._recording)
