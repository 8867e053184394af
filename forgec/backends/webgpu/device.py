"""A WebGPU device. It has one queue, which every stream shares, and no memory that the host can reach."""

from __future__ import annotations

import ctypes
import time
import weakref
from typing import Any

import numpy as np

from forgec import forks
from forgec.backends import mailbox
from forgec.backends.basic import BasicDevice, BasicQueue
from forgec.backends.device import Device, Dim3, Marker, made_once
from forgec.backends.readback import Slots
from forgec.backends.webgpu import adapters
from forgec.backends.webgpu.adapters import trying_to
from forgec.backends.webgpu.commands import Commands
from forgec.backends.webgpu.memory import AddressBook, number_of
from forgec.backends.webgpu.shaders import Shader
from forgec.backends.webgpu.signals import uninterrupted
from forgec.codegen.wgsl.pointers import OFFSET_BITS
from forgec.compiler.compiled import Compiled
from forgec.errors import LimitError

# Between two waits. Only a wait finds a failed check, and nothing else would bound the device's queue.
_MOST_LAUNCHES = 4096


def open_devices() -> list[Device]:
    return [WebGpuDevice(index, adapter) for index, adapter in enumerate(adapters.usable_adapters())]


class WebGpuMarker(Marker):
    """WebGPU has no events. A timed marker waits for the device, and reads the host's clock."""

    def __init__(self, device: WebGpuDevice, timed: bool) -> None:
        self._device = device
        self._time: float | None = None
        if timed:
            self.synchronize()

    def synchronize(self) -> None:
        if self._time is None:
            self._device.drain()
            self._time = time.perf_counter()

    def is_reached(self) -> bool:
        self.synchronize()
        return True

    def seconds_since(self, start: Any) -> float:
        return float(self._time - start._time)


class WebGpuQueue(BasicQueue):
    device: WebGpuDevice

    def start_copy(self, target: int, source: int, size: int) -> None:
        with self.device.lock, trying_to("copy"):
            if size:
                self.device.book.copy(target, source, size)

    def start_zero(self, pointer: int, size: int) -> None:
        with self.device.lock, trying_to("clear memory"):
            self.device.book.zero(pointer, size)

    def start_launch(
        self, function: Shader, grid: Dim3, block: Dim3, shared_bytes: int, parameters: bytes
    ) -> None:
        with self.device.lock, trying_to("launch"):
            self.device.used.update(function.launch(grid, block, shared_bytes, parameters))
            self.device.launches += 1
            if self.device.launches == _MOST_LAUNCHES:
                self.device.drain()

    def mark(self, timed: bool = False) -> Marker:
        return WebGpuMarker(self.device, timed)

    def wait_until(self, marker: Marker) -> None:
        """All work runs in the order in which it was submitted."""

    def finish(self) -> None:
        self.device.drain()


class _Mailbox(mailbox.Mailbox):
    """Kernels write to a buffer, from which a wait for the device fetches whatever mail there is."""

    def __init__(self, device: WebGpuDevice) -> None:
        super().__init__(device)
        self._book, self._lock = device.book, device.lock
        self._mail = self._queue.allocate(self._words.nbytes, zeroed=True)
        self._pointer = self._mail.pointer

    def fetch(self, used: set[int]) -> None:
        if number_of(self._pointer) not in used:
            return
        counters = self._book.read(self._counters.pointer, 8 * mailbox.FIRST_FLAG).view(np.uint64)
        if counters.any():
            size = 8 * min(mailbox.LOG + int(counters[mailbox.LOG_LENGTH]), mailbox.WORDS)
            self._book.copy(self._words.ctypes.data, self._pointer, size)

    def deliver(self, error: BaseException | None = None) -> None:
        with self._lock, uninterrupted():
            try:
                super().deliver(error)
            finally:
                self._book.zero(self._pointer, self._words.nbytes)


class WebGpuDevice(BasicDevice):
    queue_type = WebGpuQueue
    # WebGPU does not say how many multiprocessors or how much memory a GPU has. These suit a laptop's.
    sm_count, memory_bytes = 16, 2**33

    def __init__(self, index: int, adapter: Any) -> None:
        super().__init__()
        self.index, self.name = index, f"webgpu:{index}"
        self.model = f"{adapter.info['device']} ({adapter.info['backend_type']})"
        self._gpu = gpu = adapters.open_adapter(adapter)
        self.target = target = adapters.target_for(gpu)
        self.limits, self._features = target.limits, target.features
        self.lock, self.commands = self._lock, Commands(gpu, self._lock)
        self.book = AddressBook(gpu, self.commands)
        # Since the last wait: the buffers that kernels have had, and how many have been launched.
        self.used: set[int] = set()
        self.launches = 0
        # The host's copy of each buffer that a wait brings up to date.
        self._pages: dict[int, np.ndarray] = {}
        forks.in_child(self.used.clear)  # There is nothing to wait for, so a child can exit.
        most = min(
            gpu.limits["max-storage-buffer-binding-size"], gpu.limits["max-buffer-size"], 2**OFFSET_BITS - 1
        )
        # Sizes are rounded up to four significant bits.
        self.most_array_bytes = most >> most.bit_length() - 4 << most.bit_length() - 4

    @made_once
    def mailbox(self) -> _Mailbox:
        return _Mailbox(self)

    @made_once
    def readback_slots(self) -> Slots:
        return Slots(self._mirrored_page)

    def new_stream(self) -> None:
        return None

    def take(self, size: int, queue: BasicQueue) -> Any:
        if size > self.most_array_bytes:
            raise LimitError(
                f"an array of {size:,} bytes is too large: {self} allows {self.most_array_bytes:,}"
            )
        return super().take(size, queue)

    def reserve(self, size: int, on_host: bool) -> int | None:
        with self.lock, trying_to("allocate"):
            return self.book.reserve(size)

    def release(self, pointer: int, on_host: bool) -> None:
        with self.lock:
            self.book.release(pointer)

    def shared_with_host(self, size: int) -> tuple[np.ndarray, int]:
        """Kernels cannot reach it. It serves as pinned memory, since copies read and write it at once."""
        block = (ctypes.c_uint8 * size)()
        address = ctypes.addressof(block)
        self._pinned[address] = address + size
        weakref.finalize(block, self._pinned.pop, address, None).atexit = False
        return np.ctypeslib.as_array(block), address

    def _mirrored_page(self, size: int) -> tuple[np.ndarray, int]:
        page, pointer = np.zeros(size, np.uint8), self._reserve(size, on_host=False)
        self._pages[pointer] = page
        return page, pointer

    def drain(self) -> None:
        with self.lock, trying_to("finish the device's work"):
            self.launches = 0
            for pointer, page in list(self._pages.items()):
                if number_of(pointer) in self.used:
                    page[:] = self.book.read(pointer, len(page))
            if "mailbox" in vars(self):
                self.mailbox.fetch(self.used)
            self.commands.wait()
            self.used.clear()

    def load(self, compiled: Compiled) -> Shader:
        with self.lock, trying_to("load a kernel"):
            return Shader(self._gpu, self.book, self.commands, self._features, compiled)
