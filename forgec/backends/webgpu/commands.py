"""Gathers launches and copies into batches, since one submission costs as much as many launches.

After a wait the first command is submitted at once, and each batch may then be twice as long as the one
before. So an idle device starts early, and a busy one is fed cheaply. A thread submits what is left over.
"""

from __future__ import annotations

import contextlib
import threading
import time
from typing import Any

from forgec import forks
from forgec.errors import DeviceError
from forgec.types.composites import round_up

_LONGEST_BATCH = 64
_LONGEST_DELAY = 0.005  # seconds
_ARGUMENT_BYTES = 2**17  # for the launches of a batch
_ALIGNMENT = 256  # of a binding's offset, on any device


class Commands:
    """The one way to the device's queue. Callers hold `lock`."""

    def __init__(self, gpu: Any, lock: threading.RLock) -> None:
        self._gpu, self._lock = gpu, lock
        self.arguments = gpu.create_buffer(size=_ARGUMENT_BYTES, usage="UNIFORM|COPY_DST|COPY_SRC")
        self._packed = bytearray()
        self._encoder: Any = None
        self._pass: Any = None
        self._length, self._longest = 0, 1
        self._is_idle = True
        self._fault: str | None = None  # why the device can no longer be used
        self._has_batch = threading.Event()
        threading.Thread(target=self._submit_leftovers, name="forgec webgpu", daemon=True).start()
        forks.in_child(self._disown)

    def launch(self, pipeline: Any, group: Any, arguments: bytes, workgroups: tuple[int, ...]) -> None:
        """The group's first binding is a part of `self.arguments`, at a dynamic offset."""
        if len(self._packed) + len(arguments) + _ALIGNMENT > _ARGUMENT_BYTES:
            self._submit()
        if self._pass is None or self._fault:
            self._pass = self._open().begin_compute_pass()
        offset = len(self._packed)
        self._packed += arguments.ljust(round_up(len(arguments), _ALIGNMENT), b"\0")
        self._pass.set_pipeline(pipeline)
        self._pass.set_bind_group(0, group, (offset,))
        self._pass.dispatch_workgroups(*workgroups)
        self._count()

    def copy(self, source: Any, start: int, target: Any, offset: int, size: int) -> None:
        self._open().copy_buffer_to_buffer(source, start, target, offset, size)
        self._count()

    def clear(self, buffer: Any, offset: int, size: int) -> None:
        self._open().clear_buffer(buffer, offset, size)
        self._count()

    def write(self, buffer: Any, offset: int, data: Any) -> None:
        self._submit()
        self._is_idle = False
        self._gpu.queue.write_buffer(buffer, offset, data)

    def read(self, buffer: Any, offset: int, size: int) -> Any:
        """It waits for all the work so far."""
        self._submit()
        data = self._gpu.queue.read_buffer(buffer, offset, size)
        self._is_idle, self._longest = True, 1
        return data

    def wait(self) -> None:
        if not self._is_idle:
            self.read(self.arguments, 0, 4)

    def require_device(self) -> None:
        if self._fault:
            raise DeviceError(f"the WebGPU device cannot be used {self._fault}")

    def _open(self) -> Any:
        """The batch's encoder, outside any pass."""
        self.require_device()
        if self._encoder is None:
            self._is_idle, self._encoder = False, self._gpu.create_command_encoder()
        elif self._pass is not None:
            ended, self._pass = self._pass, None
            ended.end()
        return self._encoder

    def _count(self) -> None:
        self._length += 1
        if self._length >= self._longest:
            self._longest = min(2 * self._longest, _LONGEST_BATCH)
            self._submit()
        elif self._length == 1:
            self._has_batch.set()

    def _submit(self) -> None:
        self.require_device()
        if self._encoder is None:
            return
        try:
            batch = self._open().finish()
            if self._packed:
                self._gpu.queue.write_buffer(self.arguments, 0, self._packed)
            self._gpu.queue.submit([batch])
            self._encoder, self._packed, self._length = None, bytearray(), 0
        except BaseException as error:
            # Launches that have returned may never run, so no later result could be trusted.
            self._fault = f"after a submission that failed: {error!r}"
            raise

    def _submit_leftovers(self) -> None:
        while self._has_batch.wait():
            batch = self._encoder
            time.sleep(_LONGEST_DELAY)
            with self._lock, contextlib.suppress(Exception):  # The next call raises the fault.
                if self._encoder is batch or self._encoder is None:
                    self._has_batch.clear()
                    self._submit()

    def _disown(self) -> None:
        """A child has none of the driver's threads, and would wait for them for ever."""
        self._fault = "in a forked process: start it with multiprocessing's `spawn`"
        self._is_idle = True
