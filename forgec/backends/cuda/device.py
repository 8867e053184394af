"""An NVIDIA GPU: its context, its streams and the code loaded on it."""

from __future__ import annotations

import ctypes
import weakref
from typing import Any, NoReturn, cast

import numpy as np

from forgec.backends.cuda.driver import Context, check, cu, error_for
from forgec.backends.cuda.lifetimes import Lifetimes
from forgec.backends.cuda.pool import Pool
from forgec.backends.cuda.queue import CudaQueue
from forgec.backends.cuda.target import ARCHITECTURES, CudaTarget, find_target
from forgec.backends.device import DRIVER_FUNCTIONS, Device, Driver, Memory, Queue, made_once
from forgec.backends.mailbox import Mailbox
from forgec.backends.target import Compiled
from forgec.errors import CompileError, DeviceError

_LOG_BYTES = 4096
_OLDEST_DRIVER = 13000  # the one that cuda-bindings 13 takes its entry points from
_LEGACY_STREAM = 1
_SIGNATURES = 12000  # the release whose functions shortcuts call
# A program that keeps making streams must not pile up their scratch memory. torch has 128 on each GPU.
_MOST_FOREIGN_QUEUES = 256


def open_devices() -> list[Device]:
    try:
        check(cu.cuInit(0), "start the NVIDIA driver")
    except RuntimeError:
        raise DeviceError("no NVIDIA driver is installed (libcuda was not found)") from None
    version = check(cu.cuDriverGetVersion(), "ask for the driver's version")
    if version < _OLDEST_DRIVER:
        raise DeviceError(
            f"the NVIDIA driver is too old: it is for CUDA {version // 1000}.{version % 1000 // 10}, "
            f"and forgec needs one for CUDA {_OLDEST_DRIVER // 1000}.0 or later"
        )
    found = [CudaDevice(index) for index in range(check(cu.cuDeviceGetCount(), "count the GPUs"))]
    if not found:
        raise DeviceError("the NVIDIA driver sees no GPU")
    return list(found)


class CudaFunction:
    def __init__(self, device: CudaDevice, compiled: Compiled) -> None:
        self._call = device.context.call
        with device.context.relaxed():
            module = self._load(device, compiled)
            self.handle = self._call(
                "find a kernel", cu.cuModuleGetFunction, module, compiled._symbol.encode()
            )
            threads = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
            self.max_threads = int(
                self._call("inspect a kernel", cu.cuFuncGetAttribute, threads, self.handle)
            )
        self._dynamic_shared = 0

    def allow_shared(self, size: int) -> None:
        """Past 48 KiB, a kernel has to ask for its dynamic shared memory."""
        if size > self._dynamic_shared:
            attribute = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self._call("reserve shared memory", cu.cuFuncSetAttribute, self.handle, attribute, size)
            self._dynamic_shared = size

    @staticmethod
    def _load(device: CudaDevice, compiled: Compiled) -> Any:
        log = bytearray(_LOG_BYTES)
        options = [
            cu.CUjit_option.CU_JIT_ERROR_LOG_BUFFER,
            cu.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ]
        result = device.context.attempt(
            cu.cuModuleLoadDataEx, compiled._binary + b"\0", 2, options, [log, len(log)]
        )
        if result[0] == cu.CUresult.CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
            needed = device.target.oldest_driver
            raise DeviceError(
                f"the NVIDIA driver is too old: {compiled.target} needs one for CUDA {needed} or later"
            )
        if result[0] == cu.CUresult.CUDA_ERROR_INVALID_PTX:
            reason = log.partition(b"\0")[0].decode(errors="replace")
            raise CompileError(
                f"the driver rejects this kernel:\n{reason}",
                "check its inline assembly",
                compiled._program.trace,
            )
        return check(result, "load a kernel")


class CudaDevice(Device):
    target: CudaTarget

    def __init__(self, index: int) -> None:
        super().__init__()
        self.index = index
        self.name = f"cuda:{index}"
        self._handle = check(cu.cuDeviceGet(index), "find the GPU")
        self.model = check(cu.cuDeviceGetName(256, self._handle), "name the GPU").partition(b"\0")[0].decode()
        self.sm_count = self.attribute("MULTIPROCESSOR_COUNT")
        self.memory_bytes = int(check(cu.cuDeviceTotalMem(self._handle), "size the GPU"))
        capability = 10 * self.attribute("COMPUTE_CAPABILITY_MAJOR") + self.attribute(
            "COMPUTE_CAPABILITY_MINOR"
        )
        self.compute_capability = divmod(capability, 10)
        # PTX runs on every later GPU too.
        suitable = [number for number in ARCHITECTURES if number <= capability]
        if not suitable:
            raise DeviceError(
                f"{self.model} is sm_{capability}, and forgec needs sm_{min(ARCHITECTURES)} or later"
            )
        self.target = cast(CudaTarget, find_target(f"sm_{max(suitable)}"))
        self.limits = self.target.limits._replace(
            shared_bytes=self.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        )
        self._own_queues: weakref.WeakValueDictionary[int, CudaQueue] = weakref.WeakValueDictionary()
        self._foreign_queues: dict[int, CudaQueue] = {}

    def memory(self) -> Memory:
        return Memory(*map(int, self.context.call("ask for the free memory", cu.cuMemGetInfo)))

    @made_once
    def context(self) -> Context:
        return Context(self._handle)

    @made_once
    def pool(self) -> Pool:
        with self.context.relaxed():
            return Pool(self)

    @made_once
    def lifetimes(self) -> Lifetimes:
        return Lifetimes(self.context)

    @made_once
    def default_queue(self) -> CudaQueue:
        return CudaQueue(self, handle=0)

    @made_once
    def side_queue(self) -> CudaQueue:
        """For work that must stay out of a capture."""
        return CudaQueue(self)

    @made_once
    def mailbox(self) -> Mailbox:
        with self.context.relaxed():
            return Mailbox(self)

    @made_once
    def driver(self) -> Driver | None:
        flags = int(cu.CUdriverProcAddress_flags.CU_GET_PROC_ADDRESS_LEGACY_STREAM)
        functions = {
            name: int(check(cu.cuGetProcAddress(name.encode(), _SIGNATURES, flags), f"find {name}")[0])
            for name in DRIVER_FUNCTIONS
        }
        return Driver(int(self.context.handle), functions, self._stream_id, _fail_launch)

    def new_queue(self) -> Queue:
        queue = CudaQueue(self)
        self._own_queues[queue.handle] = queue
        return queue

    def foreign_queue(self, handle: int, owner: object = None) -> Queue:
        if handle in (0, _LEGACY_STREAM):
            return self.default_queue
        if (own := self._own_queues.get(handle)) is not None:
            # A second queue for it would not keep the stream alive.
            return own
        if self.is_capturing(handle):
            # Asking a stream for its id would spoil its capture, and the scratch is the graph's anyway.
            return CudaQueue(self, handle, owner)
        # Handles are recycled, and ids are not.
        key = self._stream_id(handle)
        queue = self._foreign_queues.get(key)
        if queue is None:
            queue = self._foreign_queues.setdefault(key, CudaQueue(self, handle, owner))
            for old in list(self._foreign_queues)[:-_MOST_FOREIGN_QUEUES]:
                self._forget(old)
        queue.owner = owner if queue.owner is None else queue.owner
        return queue

    def _stream_id(self, handle: int) -> int:
        with self.context.relaxed():
            return int(self.context.call("identify a stream", cu.cuStreamGetId, cu.CUstream(handle)))

    def _forget(self, key: int) -> None:
        queue = self._foreign_queues.pop(key, None)
        if queue is not None:
            if queue.owner is None and queue.scratch:
                # Its stream may be gone, so only the whole device can be waited for.
                self.finish()
                for memory in queue.scratch.values():
                    memory.writer = self.side_queue
            queue.scratch.clear()

    def is_capturing(self, handle: int) -> bool:
        status = self.context.call("ask about a capture", cu.cuStreamIsCapturing, cu.CUstream(handle))
        return bool(status != cu.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE)

    def shared_with_host(self, size: int) -> tuple[np.ndarray, int]:
        flags = cu.CU_MEMHOSTALLOC_DEVICEMAP | cu.CU_MEMHOSTALLOC_PORTABLE
        with self.context.relaxed():
            address = int(self.context.call(f"pin {size:,} bytes", cu.cuMemHostAlloc, max(size, 1), flags))
        block = (ctypes.c_uint8 * size).from_address(address)
        self.context.destroy_with(block, cu.cuMemFreeHost, address)
        ctypes.memset(address, 0, size)
        return np.ctypeslib.as_array(block), address

    def is_pinned(self, pointer: int) -> bool:
        # Unlike the driver's other queries, this one does not count ordinary memory as an error.
        attributes = [cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE]
        (kind,) = self.context.call("ask about an address", cu.cuPointerGetAttributes, 1, attributes, pointer)
        return int(kind) == int(cu.CUmemorytype.CU_MEMORYTYPE_HOST)

    def used_bytes(self) -> int:
        return self.pool.used_bytes()

    def trim(self) -> None:
        self.finish()
        self.pool.trim()

    def load(self, compiled: Compiled) -> CudaFunction:
        return CudaFunction(self, compiled)

    def finish(self) -> None:
        if "context" in self.__dict__:
            self.context.call("finish the GPU's work", cu.cuCtxSynchronize)
            self.lifetimes.sweep()

    def max_threads(self, function: CudaFunction) -> int:
        return function.max_threads

    def resident_blocks(self, function: CudaFunction, threads: int, shared_bytes: int) -> int:
        function.allow_shared(shared_bytes)
        query = cu.cuOccupancyMaxActiveBlocksPerMultiprocessor
        return int(self.context.call("compute occupancy", query, function.handle, threads, shared_bytes))

    def attribute(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(check(cu.cuDeviceGetAttribute(attribute, self._handle), "inspect the GPU"))


def _fail_launch(status: int) -> NoReturn:
    raise error_for(cu.CUresult(status), "launch")


def device_index_of(pointer: int) -> int:
    """The GPU that holds an address."""
    attribute = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(check(cu.cuPointerGetAttribute(attribute, pointer), "find the GPU that holds an array"))
