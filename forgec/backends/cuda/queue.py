"""CUDA streams, with their events, graphs and stream-ordered memory."""

from __future__ import annotations

import ctypes
import sys
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from forgec.backends.cuda.driver import Context, Relaxed, check, cu
from forgec.backends.device import Allocation, Dim3, Marker, Queue, Recording

if TYPE_CHECKING:
    from forgec.backends.cuda.device import CudaDevice, CudaFunction

_BUFFER_POINTER, _BUFFER_SIZE = 1, 2  # the keys of cuLaunchKernel's `extra`


def release_with(owner: object, context: Context, destroy: Any, handle: Any) -> None:
    """Destroys a driver object with its owner, but leaves it to the driver when the process ends."""
    weakref.finalize(owner, context.attempt, destroy, handle).atexit = False


class CudaMarker(Marker):
    def __init__(self, queue: CudaQueue, timed: bool) -> None:
        self._context = context = queue.device.context
        flags = 0 if timed else int(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        self.event = context.call("create an event", cu.cuEventCreate, flags)
        release_with(self, context, cu.cuEventDestroy, self.event)
        context.call("record an event", cu.cuEventRecord, self.event, queue.stream)

    def synchronize(self) -> None:
        self._context.call("wait for an event", cu.cuEventSynchronize, self.event)

    def is_reached(self) -> bool:
        result = self._context.attempt(cu.cuEventQuery, self.event)
        if result[0] == cu.CUresult.CUDA_ERROR_NOT_READY:
            return False
        check(result, "query an event")
        return True

    def seconds_since(self, start: CudaMarker) -> float:
        return float(self._context.call("time events", cu.cuEventElapsedTime, start.event, self.event)) / 1000


class CudaMemory(Allocation):
    """Goes back to the pool once all the work that uses it is done."""

    writer: CudaQueue

    def __del__(self) -> None:
        if self.size and not sys.is_finalizing():
            self.writer.device.release(self.pointer, self.writer, self.readers)


class CudaQueue(Queue):
    device: CudaDevice

    def __init__(self, device: CudaDevice, handle: int | None = None, owner: object = None) -> None:
        """A new stream, or with `handle`, one that `owner` keeps alive."""
        super().__init__(device)
        self._call = device.context.call
        if handle is None:
            stream = self._call(
                "create a stream", cu.cuStreamCreate, int(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)
            )
            release_with(self, device.context, cu.cuStreamDestroy, stream)
            handle = int(stream)
        self.handle = handle
        self.stream = cu.CUstream(handle)
        self.owner = owner

    def allocate(self, size: int, zeroed: bool = False) -> Allocation:
        recording = self.active_recording()
        if recording is not None:
            # The memory lives as long as the graph does, so allocating it is no part of the graph.
            with Relaxed():
                memory = self.device.side_queue.allocate(size, zeroed)
                self.device.side_queue.finish()
            recording.uses[memory] = True
            return memory
        memory = CudaMemory(self.device.take(size, self) if size else 0, size, self)
        if zeroed:
            self.zero(memory.pointer, size)
        return memory

    def upload(self, pointer: int, data: np.ndarray) -> None:
        self._call(
            "copy to the GPU", cu.cuMemcpyHtoDAsync, pointer, data.ctypes.data, data.nbytes, self.stream
        )
        self.finish()

    def download(self, data: np.ndarray, pointer: int) -> None:
        self._call(
            "copy from the GPU", cu.cuMemcpyDtoHAsync, data.ctypes.data, pointer, data.nbytes, self.stream
        )
        self.finish()

    def zero(self, pointer: int, size: int) -> None:
        if size:
            self._call("clear memory", cu.cuMemsetD8Async, pointer, 0, size, self.stream)

    def launch(
        self, function: CudaFunction, grid: Dim3, block: Dim3, shared_bytes: int, parameters: bytes
    ) -> None:
        function.allow_shared(shared_bytes)
        extra = (ctypes.c_uint64 * 6)(_BUFFER_POINTER, 0, _BUFFER_SIZE, 0, 0, len(parameters))
        buffer = ctypes.create_string_buffer(parameters)
        extra[1], extra[3] = ctypes.addressof(buffer), ctypes.addressof(extra) + 40
        launch = function.handle, *grid, *block, shared_bytes, self.stream
        self._call("launch", cu.cuLaunchKernel, *launch, 0, ctypes.addressof(extra) if parameters else 0)

    def mark(self, timed: bool = False) -> Marker:
        return CudaMarker(self, timed)

    def wait_until(self, marker: CudaMarker) -> None:
        self._call("wait for an event", cu.cuStreamWaitEvent, self.stream, marker.event, 0)

    def wait_for(self, other: Queue) -> None:
        # A capture can neither wait for work outside it nor be waited for.
        if other is not self and self.active_recording() is None and other.active_recording() is None:
            super().wait_for(other)

    def finish(self) -> None:
        self._call("finish the GPU's work", cu.cuStreamSynchronize, self.stream)

    def start_recording(self) -> None:
        mode = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        self._call("start a capture", cu.cuStreamBeginCapture, self.stream, mode)
        super().start_recording()

    def stop_recording(self) -> Recording:
        recording = super().stop_recording()
        graph = self._call("end a capture", cu.cuStreamEndCapture, self.stream)
        try:
            recording.work = self._call("build a graph", cu.cuGraphInstantiate, graph, 0)
        finally:
            self._call("destroy a graph", cu.cuGraphDestroy, graph)
        release_with(recording, self.device.context, cu.cuGraphExecDestroy, recording.work)
        return recording

    def active_recording(self) -> Recording | None:
        if self.recording is not None or not self.handle:
            return self.recording
        status, capture, *_ = self._call("ask about a capture", cu.cuStreamGetCaptureInfo, self.stream)
        if status == cu.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE:
            return None
        return self.device.foreign_recordings.setdefault(int(capture), Recording())

    def replay(self, recording: Recording) -> None:
        self._call("launch a graph", cu.cuGraphLaunch, recording.work, self.stream)
