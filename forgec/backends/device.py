"""What it takes to run on a machine: memory, queues of work, and launches."""

from __future__ import annotations

import abc
import contextvars
import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from forgec import forks
from forgec.backends import readback
from forgec.backends.mailbox import Mailbox
from forgec.backends.tensor_maps import Tensor
from forgec.compiler.compiled import Compiled
from forgec.compiler.target import Limits, Target
from forgec.ir.nodes import Tiling

Dim3 = tuple[int, int, int]

DRIVER_FUNCTIONS = (
    "cuCtxGetCurrent",
    "cuCtxPushCurrent",
    "cuCtxPopCurrent",
    "cuStreamIsCapturing",
    "cuStreamGetId",
    "cuLaunchKernel",
    "cuLaunchKernelEx",
    "cuLaunchCooperativeKernel",
    "cuTensorMapEncodeTiled",
)

_T = TypeVar("_T")

# The default device, where the program has picked one, and those of the enclosing `with` blocks.
CHOSEN: contextvars.ContextVar[Device | None] = contextvars.ContextVar("forgec device", default=None)
_OUTER: contextvars.ContextVar[tuple[Device | None, ...]] = contextvars.ContextVar("outer", default=())

_queue_numbers = itertools.count()
_making = threading.RLock()


class made_once(functools.cached_property[_T]):
    """A cached property that two threads never both compute."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        with forks.postponed, _making:
            return super().__get__(instance, owner)


class Allocation:
    """Device memory. It remembers the queues that use it, so that work on it stays in order."""

    __slots__ = ("__dict__", "__weakref__", "history", "pointer", "readers", "size", "writer")

    is_exported = False  # whether another library has had it, and may have queued work in any stream
    birth = (
        0  # its place in the order of new arrays, by which a checkpoint knows its own. Launchers leave it.
    )

    def __init__(self, pointer: int, size: int, queue: Queue) -> None:
        # If the contents have a gradient: their tensor in torch's autograd graph, or `taping.ON_TAPE`.
        self.history: Any = None
        self.pointer = pointer
        self.size = size
        self.writer = queue
        self.readers: tuple[Queue, ...] = ()  # those that have waited for the writer

    def order(self, queue: Queue, writes: bool) -> None:
        """Makes `queue` wait for whatever must come before its own use of this memory."""
        if writes:
            for other in (self.writer, *self.readers):
                queue.wait_for(other)
            self.writer, self.readers = queue, ()
        elif queue is not self.writer and queue not in self.readers:
            queue.wait_for(self.writer)
            self.readers += (queue,)


class Marker(abc.ABC):
    """A point in a queue."""

    @abc.abstractmethod
    def synchronize(self) -> None: ...

    @abc.abstractmethod
    def is_reached(self) -> bool: ...

    @abc.abstractmethod
    def seconds_since(self, start: Any) -> float: ...


class Recording:
    """Work that was captured instead of run, with all that it needs kept alive."""

    def __init__(self) -> None:
        self.allocations: list[Allocation] = []  # made during the capture
        self.effects: list[Any] = []  # of each piece of work, with its arrays
        self.scratch: dict[Hashable, Allocation] = {}
        self.work: Any = None


class Queue(abc.ABC):
    """Work that runs in order."""

    handle = 0

    def __init__(self, device: Device) -> None:
        self.device = device
        self.number = next(_queue_numbers)
        self.scratch: dict[Hashable, Allocation] = {}
        self.recording: Recording | None = None

    @abc.abstractmethod
    def allocate(self, size: int, zeroed: bool = False) -> Allocation: ...

    @abc.abstractmethod
    def borrow(self, owner: object) -> None:
        """Keeps another library's memory alive until the work that this thread submits next is done."""

    @abc.abstractmethod
    def copy(self, target: int, source: int, size: int) -> None:
        """Copies bytes between two addresses, each of which is the device's or the host's."""

    @abc.abstractmethod
    def zero(self, pointer: int, size: int) -> None: ...

    @abc.abstractmethod
    def launch(
        self, function: Any, grid: Dim3, block: Dim3, shared_bytes: int, parameters: bytes
    ) -> None: ...

    @abc.abstractmethod
    def mark(self, timed: bool = False) -> Marker: ...

    @abc.abstractmethod
    def wait_until(self, marker: Any) -> None: ...

    @abc.abstractmethod
    def finish(self) -> None:
        """Waits for the work so far."""

    @abc.abstractmethod
    def replay(self, recording: Recording) -> None: ...

    def start_recording(self) -> None:
        self.recording = Recording()

    def stop_recording(self) -> Recording:
        recording, self.recording = self.recording, None
        assert recording is not None
        return recording

    def active_recording(self) -> Recording | None:
        """The capture that this queue is in, whoever started it."""
        return self.recording

    def wait_for(self, other: Queue) -> None:
        if other is not self:
            self.wait_until(other.mark())

    def synchronize(self) -> None:
        """Waits for the work so far, and delivers what it printed or failed with."""
        self.finish()
        self.device.deliver()


class Driver(NamedTuple):
    """What native code needs to launch through CUDA's interface. A loaded function has a `handle`."""

    context: int
    functions: dict[str, int]  # the address of each of `DRIVER_FUNCTIONS`
    stream_id: Callable[[int], int]
    fail: Callable[[int], NoReturn]  # takes the status of a launch


class Memory(NamedTuple):
    free: int
    total: int


class Device(abc.ABC):
    """Something that runs kernels."""

    name: str
    """As `FORGEC_DEVICE` and `device=` spell it: `cpu`, `cuda:0`."""
    model: str
    """The maker's name for it."""
    sm_count: int
    """How many multiprocessors, or CPU cores, it has."""
    limits: Limits
    """The largest block, grid and shared memory that a launch may ask for."""
    index = 0
    """Its number among the devices of its kind."""
    compute_capability = (7, 5)
    """An NVIDIA GPU's major and minor version. Other devices give the oldest that forgec supports."""
    target: Target
    default_queue: Queue
    most_array_bytes = 2**63
    is_host = False  # whether its pointers are the host's

    def __init__(self) -> None:
        # Memory that kernels keep in a known state between launches. A failure may break that.
        self.scratch: weakref.WeakSet[Allocation] = weakref.WeakSet()

    def __repr__(self) -> str:
        return self.name

    def __enter__(self) -> Device:
        """`with device:` makes it the default."""
        _OUTER.set((*_OUTER.get(), CHOSEN.get()))
        CHOSEN.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        *rest, outer = _OUTER.get()
        _OUTER.set(tuple(rest))
        CHOSEN.set(outer)

    def attribute(self, name: str) -> int:
        """A device attribute of the CUDA driver, such as "L2_CACHE_SIZE".

        Where it means nothing it is 0, or 1 for a count or a maximum, which programs divide by.
        """
        if name == "MAX_THREADS_PER_MULTIPROCESSOR":
            return self.limits.max_threads
        return int(name.startswith("MAX_") or name.endswith("_COUNT"))

    def memory(self) -> Memory:
        """How many bytes of its memory are free, and how many it has."""
        import psutil

        found = psutil.virtual_memory()
        return Memory(found.available, found.total)

    @property
    def warp_size(self) -> int:
        """How many threads a warp has."""
        return self.target.warp_size

    @made_once
    def mailbox(self) -> Mailbox:
        return Mailbox(self)

    @made_once
    def readback_slots(self) -> readback.Slots:
        return readback.Slots(self.shared_with_host)

    @made_once
    def driver(self) -> Driver | None:
        """The driver for native launchers to call directly. With None, they call `Queue.launch`."""
        return None

    def deliver(self) -> None:
        """Prints what kernels printed, and raises the `KernelError` of one that failed."""
        mailbox = self.__dict__.get("mailbox")
        if mailbox is not None and mailbox.has_mail():
            mailbox.deliver()

    def raise_failure(self) -> None:
        """Like `deliver`, but waits for the device only if a kernel has already failed."""
        mailbox = self.__dict__.get("mailbox")
        if mailbox is not None and mailbox.has_failure():
            mailbox.deliver()

    @abc.abstractmethod
    def new_queue(self) -> Queue: ...

    def foreign_queue(self, handle: int, owner: object = None) -> Queue:
        """The queue for another library's stream, which `owner` keeps alive."""
        if handle:
            raise TypeError(f"{handle if owner is None else owner!r} is not a stream on {self}")
        return self.default_queue

    def is_pinned(self, pointer: int) -> bool:
        """Whether the device can copy to and from this host address while the host goes on."""
        return self.is_host

    def allow_peers(self) -> None:  # noqa: B027
        """Lets the devices that can reach this one use its arrays, as a library with one of them expects."""

    def used_bytes(self) -> int:
        """How much of the device's memory pool arrays, graphs and scratch hold. 0 if it has no pool."""
        return 0

    def trim(self) -> None:  # noqa: B027
        """Waits for the device, and gives its pool's unused memory back to other libraries."""

    @abc.abstractmethod
    def shared_with_host(self, size: int) -> tuple[np.ndarray, int]:
        """Zeroed bytes that both sides can reach: the host's array, and the device's pointer."""

    @abc.abstractmethod
    def load(self, compiled: Compiled) -> Any:
        """The function that `Queue.launch` takes."""

    @abc.abstractmethod
    def finish(self) -> None:
        """Waits for every queue."""

    def encode_tensor_map(self, tensor: Tensor, tiling: Tiling) -> bytes:
        return np.array(tensor.words(tiling), np.int64).tobytes()

    def max_threads(self, function: Any) -> int:
        return self.limits.max_threads

    def resident_blocks(self, function: Any, threads: int, shared_bytes: int) -> int:
        """How many blocks of a kernel one multiprocessor runs at once."""
        return 1
