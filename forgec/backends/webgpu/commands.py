"""Gathers launches and copies into batches, since one submission costs as much as many launches.

After a wait the first command is submitted at once, and each batch may then be half as long again as the
last. So an idle device starts early, and a busy one is fed cheaply. A thread submits what is left over.
"""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
from typing import Any, NamedTuple

import wgpu

from forgec import forks
from forgec.backends.webgpu.signals import uninterrupted
from forgec.errors import DeviceError
from forgec.types.composites import round_up

_LONGEST_BATCH = 64
_DELAY = 0.005  # seconds, after which the thread takes a batch for left over
_ARGUMENT_BYTES = 2**17  # for the launches of a batch
_STAGED_BYTES = 2**26  # that writes may pile up, since wgpu keeps a copy of each until the next wait
_ALIGNMENT = 256  # of a binding's offset, on any device


class _Launch(NamedTuple):
    pipeline: Any
    group: Any
    offset: int  # of its arguments
    workgroups: tuple[int, ...]


class _Batch:
    def __init__(self) -> None:
        self.steps: list[Any] = []  # launches, and calls of an encoder's methods
        self.arguments = bytearray()


class Commands:
    """The one way to the device's queue. Callers hold `lock`."""

    def __init__(self, gpu: Any, lock: Any) -> None:
        self._gpu, self._lock = gpu, lock
        self.arguments = gpu.create_buffer(size=_ARGUMENT_BYTES, usage="UNIFORM|COPY_DST|COPY_SRC")
        self._batch, self._longest = _Batch(), 1
        self._is_idle, self._staged = True, 0
        self._fault: str | None = None  # why the device can no longer be used
        self._has_steps = threading.Event()
        threading.Thread(target=self._submit_leftovers, name="forgec webgpu", daemon=True).start()
        forks.in_child(self._disown)

    def launch(self, pipeline: Any, group: Any, arguments: bytes, workgroups: tuple[int, ...]) -> None:
        """The group's first binding is a part of `self.arguments`, at a dynamic offset."""
        padded = arguments.ljust(round_up(len(arguments), _ALIGNMENT), b"\0")
        if len(self._batch.arguments) + len(padded) > _ARGUMENT_BYTES:
            self._submit()
        offset = len(self._batch.arguments)
        self._batch.arguments += padded
        self._add(_Launch(pipeline, group, offset, workgroups))

    def copy(self, source: Any, start: int, target: Any, offset: int, size: int) -> None:
        self._add(("copy_buffer_to_buffer", source, start, target, offset, size))

    def clear(self, buffer: Any, offset: int, size: int) -> None:
        self._add(("clear_buffer", buffer, offset, size))

    def write(self, buffer: Any, offset: int, data: Any) -> None:
        if self._staged > _STAGED_BYTES:
            self.wait()
        self._submit()
        self._is_idle, self._staged = False, self._staged + len(data)
        self._gpu.queue.write_buffer(buffer, offset, data)

    def read(self, buffer: Any, offset: int, size: int) -> Any:
        """It waits for all the work so far."""
        self._submit()
        data = self._gpu.queue.read_buffer(buffer, offset, size)
        self._is_idle, self._longest, self._staged = True, 1, 0
        return data

    def wait(self) -> None:
        if not self._is_idle:
            self.read(self.arguments, 0, 4)

    def _add(self, step: tuple[Any, ...]) -> None:
        self._require_device()
        self._is_idle, steps = False, self._batch.steps
        steps.append(step)
        if len(steps) >= self._longest:
            self._longest = min(self._longest * 3 // 2 + 1, _LONGEST_BATCH)
            self._submit()
        elif not self._has_steps.is_set():
            self._has_steps.set()

    def _submit(self) -> None:
        self._require_device()
        if not self._batch.steps:
            return
        with uninterrupted():
            try:
                encoded = self._encode(self._batch.steps)
                if self._batch.arguments:
                    self._gpu.queue.write_buffer(self.arguments, 0, self._batch.arguments)
                # Another signal's handler could raise here, and nothing would tell whether the batch has run.
                self._batch, self._fault = _Batch(), "after a signal cut a submission short"
                self._gpu.queue.submit([encoded])
                self._fault = None
            except (wgpu.GPUError, ValueError) as error:
                # Launches that have returned will never run, so no later result could be trusted.
                self._fault = f"after a submission that failed: {error}"
        self._require_device()

    def _encode(self, steps: list[Any]) -> Any:
        encoder = self._gpu.create_command_encoder()
        for kind, run in itertools.groupby(steps, type):
            if kind is not _Launch:
                for method, *args in run:
                    getattr(encoder, method)(*args)
                continue
            launches, current = encoder.begin_compute_pass(), None
            for pipeline, group, offset, workgroups in run:
                if pipeline is not current:
                    launches.set_pipeline(current := pipeline)
                launches.set_bind_group(0, group, (offset,))
                launches.dispatch_workgroups(*workgroups)
            launches.end()
        return encoder.finish()

    def _submit_leftovers(self) -> None:
        while self._has_steps.wait():
            batch = self._batch
            time.sleep(_DELAY)
            if self._batch is batch:
                with self._lock, contextlib.suppress(DeviceError):  # The next call raises it.
                    self._has_steps.clear()
                    self._submit()

    def _require_device(self) -> None:
        if self._fault:
            raise DeviceError(f"the WebGPU device cannot be used {self._fault}")

    def _disown(self) -> None:
        """A child has none of the driver's threads, and would wait for them for ever."""
        self._lock._at_fork_reinit()  # Another thread may have held it.
        self._fault, self._is_idle = "in a forked process: start it with multiprocessing's `spawn`", True
