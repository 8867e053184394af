"""A GPU's memory, allocated and freed in stream order."""

from __future__ import annotations

import contextlib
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
# The driver's calls cost more than a launch, so small blocks that only the default stream used wait here.
_LARGEST_SPARE = 2**20
_MOST_SPARES = 32


class CudaMemory(Allocation):
    """Goes back to the pool once all the work that uses it is done."""

    writer: CudaQueue

    def __del__(self, exiting: Any = sys.is_finalizing) -> None:
        if not self.size or exiting():
            return
        queue, device = self.writer, self.writer.device
        if not (queue.handle or self.readers) and device.pool.keep(self.pointer, self.size):
            return
        with device.context.cleaning_up():
            if queue.closed or queue.active_recording() is not None:
                queue = device.side_queue
            for reader in self.readers:
                queue.wait_for(reader)
            device.context.call("free memory", cu.cuMemFreeAsync, self.pointer, queue.stream)


class Pool:
    def __init__(self, device: CudaDevice) -> None:
        self._device = device
        self._spares: list[tuple[int, int]] = []  # sizes and pointers, the oldest first
        self._context = context = device.context
        properties = cu.CUmemPoolProps()
        properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = device.index
        threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        kept = cu.cuuint64_t(device.memory_bytes // _KEPT_SHARE)
        self._handle = context.call("create a memory pool", cu.cuMemPoolCreate, properties)
        context.call("size the memory pool", cu.cuMemPoolSetAttribute, self._handle, threshold, kept)

    def keep(self, pointer: int, size: int) -> bool:
        """Takes a block whose last use was in the default stream, if it is small."""
        if size > _LARGEST_SPARE:
            return False
        self._spares.append((size, pointer))
        if len(self._spares) > _MOST_SPARES:
            self._free_spares(_MOST_SPARES // 2)
        return True

    def reuse(self, size: int, queue: CudaQueue) -> CudaMemory | None:
        for spare in () if queue.handle else self._spares[::-1]:
            if spare[0] == size:
                # Another thread may have taken it.
                with contextlib.suppress(ValueError):
                    self._spares.remove(spare)
                    return CudaMemory(spare[1], size, queue)
        return None

    def _free_spares(self, count: int) -> None:
        stream = self._device.default_queue.stream
        with self._context.cleaning_up(), contextlib.suppress(IndexError):
            for _ in range(count):
                self._context.call("free memory", cu.cuMemFreeAsync, self._spares.pop(0)[1], stream)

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
        self._free_spares(len(self._spares))
        self._device.default_queue.finish()
        self._context.call("shrink the memory pool", cu.cuMemPoolTrimTo, self._handle, 0)

    def used_bytes(self) -> int:
        used = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_CURRENT
        total = self._context.call("inspect the memory pool", cu.cuMemPoolGetAttribute, self._handle, used)
        return int(total) - sum(size for size, _ in self._spares)
