"""A GPU's memory, allocated and freed in stream order."""

from __future__ import annotations

import gc
import sys
from typing import TYPE_CHECKING, Any

from forgec.backends.cuda.driver import check, cu
from forgec.backends.device import Allocation
from forgec.errors import DeviceError

if TYPE_CHECKING:
    from forgec.backends.cuda.device import CudaDevice
    from forgec.backends.cuda.queue import CudaQueue

# Freed memory is kept for reuse up to this share of the card, and beyond it goes back to other libraries.
_KEPT_SHARE = 8


class CudaMemory(Allocation):
    """Goes back to the pool once all the work that uses it is done."""

    writer: CudaQueue

    def __del__(self, exiting: Any = sys.is_finalizing) -> None:
        if not self.size or exiting():
            return
        queue, device = self.writer, self.writer.device
        with device.context.cleaning_up():
            if queue.closed or queue.active_recording() is not None:
                queue = device.side_queue
            for reader in self.readers:
                queue.wait_for(reader)
            device.context.call("free memory", cu.cuMemFreeAsync, self.pointer, queue.stream)


class Pool:
    def __init__(self, device: CudaDevice) -> None:
        self._device = device
        self._context = context = device.context
        properties = cu.CUmemPoolProps()
        properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = device.index
        threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        kept = cu.cuuint64_t(device.memory_bytes // _KEPT_SHARE)
        self._handle = context.call("create a memory pool", cu.cuMemPoolCreate, properties)
        context.call("size the memory pool", cu.cuMemPoolSetAttribute, self._handle, threshold, kept)

    def take(self, size: int, queue: CudaQueue) -> CudaMemory:
        """Memory that `queue` may use at once."""
        if not size:
            return CudaMemory(0, 0, queue)
        if size <= self._device.memory_bytes:
            request = cu.cuMemAllocFromPoolAsync, size, self._handle, queue.stream
            result = self._context.attempt(*request)
            if result[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
                # Arrays in reference cycles, and frees that the stream has not reached, may be in the way.
                gc.collect()
                queue.finish()
                self.trim()
                result = self._context.attempt(*request)
            if result[0] != cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
                return CudaMemory(int(check(result, f"allocate {size:,} bytes")), size, queue)
        free, total = self._context.call("measure free memory", cu.cuMemGetInfo)
        raise DeviceError(
            f"out of memory: cannot allocate {size:,} bytes on {self._device}, "
            f"which has {free:,} of {total:,} free"
        )

    def trim(self) -> None:
        self._context.call("shrink the memory pool", cu.cuMemPoolTrimTo, self._handle, 0)

    def used_bytes(self) -> int:
        used = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_CURRENT
        return int(
            self._context.call("inspect the memory pool", cu.cuMemPoolGetAttribute, self._handle, used)
        )
