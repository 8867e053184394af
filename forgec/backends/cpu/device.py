"""The host as a device. A launch runs on all cores, and returns when it is done."""

from __future__ import annotations

import ctypes
import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from forgec.backends.cpu import linker, scheduler, writer
from forgec.backends.device import Allocation, Device, Dim3, Marker, Queue, Recording
from forgec.backends.target import Compiled, Target
from forgec.errors import DeviceError, KernelError, explain
from forgec.tree.nodes import Program

_ALIGNMENT = 256
_CHUNKS_PER_CORE = 16
_Entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p)


class _Function(NamedTuple):
    entry: Any
    library: Any
    program: Program
    waits_for_blocks: bool


class _HostMemory(Allocation):
    def __init__(self, size: int, zeroed: bool, queue: Queue) -> None:
        try:
            self._bytes = (np.zeros if zeroed else np.empty)(size + _ALIGNMENT, np.uint8)
        except (MemoryError, ValueError):
            raise DeviceError(f"out of memory: the host cannot allocate {size:,} bytes") from None
        address = self._bytes.ctypes.data
        super().__init__(address + -address % _ALIGNMENT, size, queue)


class _Moment(Marker):
    def __init__(self) -> None:
        self.time = time.perf_counter()

    def synchronize(self) -> None:
        pass

    def is_reached(self) -> bool:
        return True

    def seconds_since(self, start: _Moment) -> float:
        return self.time - start.time


class CpuQueue(Queue):
    device: CpuDevice

    def allocate(self, size: int, zeroed: bool = False) -> Allocation:
        return _HostMemory(size, zeroed, self)

    def borrow(self, owner: object) -> None:
        pass

    def copy(self, target: int, source: int, size: int) -> None:
        self._submit(ctypes.memmove, target, source, size)

    def zero(self, pointer: int, size: int) -> None:
        self._submit(ctypes.memset, pointer, 0, size)

    def launch(self, function: Any, grid: Dim3, block: Dim3, shared_bytes: int, parameters: bytes) -> None:
        self._submit(self.device.run, function, grid, block, parameters)

    def mark(self, timed: bool = False) -> Marker:
        return _Moment()

    def wait_until(self, marker: Any) -> None:
        marker.synchronize()

    def finish(self) -> None:
        pass

    def start_recording(self) -> None:
        self.recording = Recording()
        self.recording.work = []

    def replay(self, recording: Recording) -> None:
        for step, args in recording.work:
            self._submit(step, *args)

    def _submit(self, step: Callable[..., object], *args: object) -> None:
        if self.recording is None:
            step(*args)
        else:
            self.recording.work.append((step, args))


class CpuDevice(Device):
    name = "cpu"
    is_host = True

    def __init__(self, target: Any) -> None:
        super().__init__()
        self.target: Target = target
        self.model = target.processor
        self.limits = target.limits
        self.sm_count = (
            len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        )
        self.default_queue = self.new_queue()
        table_bytes = 8 * scheduler.MOST_THREADS * scheduler.THREAD_WORDS
        self._workspaces = [
            (self.default_queue.allocate(self.limits.shared_bytes), self.default_queue.allocate(table_bytes))
            for _ in range(self.sm_count)
        ]
        self._start_workers()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_workers)

    def _start_workers(self) -> None:
        # A launch takes every core, so launches from several host threads take turns.
        self._turn = threading.RLock()
        self._workers = ThreadPoolExecutor(max(self.sm_count - 1, 1), "forgec")

    def new_queue(self) -> Queue:
        return CpuQueue(self)

    def shared_with_host(self, size: int) -> tuple[np.ndarray, int]:
        memory = np.zeros(size, np.uint8)
        return memory, memory.ctypes.data

    def load(self, compiled: Compiled) -> _Function:
        program = compiled._program
        imports = (
            {"forgec_schedule": linker.scheduler_address(self.target)}
            if writer.is_cooperative(program)
            else {}
        )
        address, library = linker.load(self.target, compiled._binary, compiled._symbol, imports)
        return _Function(_Entry(address), library, program, any(p.part == "flag" for p in program.parameters))

    def finish(self) -> None:
        pass

    def deliver(self) -> None:
        with self._turn:
            super().deliver()

    def raise_failure(self) -> None:
        """A launch has raised its own failure by the time that it returns."""

    def run(self, function: _Function, grid: Dim3, block: Dim3, parameters: bytes) -> None:
        blocks = math.prod(grid)
        # Blocks that may wait for their predecessors must not queue behind them on one core.
        chunk = 1 if function.waits_for_blocks else max(blocks // (self.sm_count * _CHUNKS_PER_CORE), 1)
        launch = (ctypes.c_int64 * writer.LAUNCH_WORDS)(0, blocks, chunk, 0, *grid, *block)
        with self._turn:
            mine, *theirs = [
                (launch, parameters, shared.pointer, threads.pointer)
                for shared, threads in self._workspaces[:blocks]
            ]
            helpers = [self._workers.submit(function.entry, *args) for args in theirs]
            try:
                function.entry(*mine)
            finally:
                for helper in helpers:
                    if not helper.cancel():
                        helper.result()
            self.deliver()
        if stuck := launch[writer.STUCK_BLOCK]:
            message = f"deadlock in block {stuck - 1}: lanes wait at a warp operation that others never reach"
            raise KernelError(
                explain(message, function.program.trace, "pass `mask=`, or let every lane call it")
            )
