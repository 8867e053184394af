"""Loading kernels, and unloading each once no stream or graph can still run it."""

from __future__ import annotations

import collections
import threading
import weakref
from typing import Any

from forgec.backends.cuda.driver import Context, check, cu
from forgec.backends.cuda.target import AWAIT_LAUNCHES
from forgec.backends.device import Marker, Queue, Recording
from forgec.compiler import abi
from forgec.compiler.compiled import Compiled
from forgec.errors import CompileError, DeviceError

_LOG_BYTES = 4096
# Unloading may wait for the whole device, so a wait for one stream does it only for this many modules.
_BATCH = 32


class Usage:
    """The streams, besides the default one, that a kernel or a graph has been launched in.

    A launcher repeats a launch in the same stream, so it has nothing to add.
    """

    def __init__(self) -> None:
        self.has_bare_stream = False  # one that nothing keeps alive, in which no event can be recorded
        self._queues: dict[weakref.ref[Queue], bool] = {}  # whether each is another library's

    def note(self, queue: Queue, is_foreign: bool) -> None:
        if weakref.ref(queue) not in self._queues:
            self._queues[weakref.ref(queue, self._lose)] = is_foreign

    def _lose(self, reference: weakref.ref[Queue]) -> None:
        # When a stream of forgec's own is destroyed, the side queue waits for it.
        self.has_bare_stream |= self._queues.pop(reference, False)

    def add(self, other: Usage) -> None:
        for queue, is_foreign in other.live_queues().items():
            self.note(queue, is_foreign)
        self.has_bare_stream |= other.has_bare_stream

    def live_queues(self) -> dict[Queue, bool]:
        entries = self._queues.copy().items()
        return {queue: is_foreign for reference, is_foreign in entries if (queue := reference()) is not None}


class CudaFunction:
    def __init__(self, context: Context, module: Any, compiled: Compiled) -> None:
        symbol, program = compiled._module.symbol, compiled._program
        self._call = context.call
        self.handle = self._call("find a kernel", cu.cuModuleGetFunction, module, symbol.encode())
        threads = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
        self.max_threads = int(self._call("inspect a kernel", cu.cuFuncGetAttribute, threads, self.handle))
        self.usage = Usage()
        self.is_cooperative = program.has_grid_barrier
        # A program from the disk cache has no body to search.
        self.starts_early = AWAIT_LAUNCHES.encode() in compiled._binary
        self.offsets = abi.offsets(program) if abi.goes_by_pointers(program) else None
        self._dynamic_shared = 0

    def allow_shared(self, size: int) -> None:
        """Past 48 KiB, a kernel has to ask for its dynamic shared memory."""
        if size > self._dynamic_shared:
            attribute = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self._call("reserve shared memory", cu.cuFuncSetAttribute, self.handle, attribute, size)
            self._dynamic_shared = size


class Modules:
    """A device's loaded code.

    Unloading can spoil anyone's graph capture, and the garbage collector runs at any time. So a dropped
    kernel's module stays until the program next waits for the GPU, which no capture allows.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._graphs: weakref.WeakKeyDictionary[Recording, tuple[set[CudaFunction], Usage]]
        self._graphs = weakref.WeakKeyDictionary()
        self._dropped: collections.deque[tuple[Any, Usage]] = collections.deque()
        self._draining: list[tuple[list[Any], list[Marker]]] = []  # each batch, and the end of its work
        self._in_bare_streams: list[Any] = []
        self._lock = threading.RLock()

    def load(self, compiled: Compiled) -> CudaFunction:
        with self._context.relaxed():
            module = self._assemble(compiled)
            function = CudaFunction(self._context, module, compiled)
        weakref.finalize(function, self._dropped.append, (module, function.usage)).atexit = False
        return function

    def _assemble(self, compiled: Compiled) -> Any:
        log = bytearray(_LOG_BYTES)
        options = [
            cu.CUjit_option.CU_JIT_ERROR_LOG_BUFFER,
            cu.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ]
        result = self._context.attempt(
            cu.cuModuleLoadDataEx, compiled._binary + b"\0", 2, options, [log, len(log)]
        )
        if result[0] == cu.CUresult.CUDA_ERROR_INVALID_PTX:
            reason = log.partition(b"\0")[0].decode(errors="replace")
            raise CompileError(
                f"the driver rejects this kernel:\n{reason}",
                "check its inline assembly",
                compiled._program.origin.trace,
            )
        if result[0] == cu.CUresult.CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
            raise DeviceError(f"{compiled._program.name} uses instructions that need a newer NVIDIA driver")
        return check(result, "load a kernel")

    def of_graph(self, recording: Recording) -> tuple[set[CudaFunction], Usage]:
        """The kernels that stay loaded as long as a graph lives, and where it has been replayed."""
        if recording not in self._graphs:
            entry = self._graphs[recording] = set(), Usage()
            weakref.finalize(recording, _end_graph, *entry).atexit = False
        return self._graphs[recording]

    def finish_and_unload(self) -> None:
        """Waits for the whole device. No kernel that was dropped before the wait can run after it."""
        with self._lock:
            modules = [module for module, _ in self._take_dropped()] + self._in_bare_streams
            modules += [module for batch, _ in self._draining for module in batch]
            self._draining, self._in_bare_streams = [], []
        try:
            self._context.call("finish the GPU's work", cu.cuCtxSynchronize)
        except BaseException:
            with self._lock:
                self._in_bare_streams += modules
            raise
        self._unload(modules)

    def is_due(self) -> bool:
        return len(self._dropped) >= _BATCH or bool(self._draining)

    def unload_idle(self, always_used: list[Queue]) -> None:
        """Unloads the modules whose streams have passed an event recorded after their last launch."""
        idle = []
        with self._context.relaxed(), self._lock:
            if len(self._dropped) >= _BATCH:
                self._start_draining(always_used)
            for batch in list(self._draining):
                if all(marker.is_reached() for marker in batch[1]):
                    self._draining.remove(batch)
                    idle += batch[0]
        self._unload(idle)

    def _start_draining(self, always_used: list[Queue]) -> None:
        modules, queues = [], set(always_used)
        for module, usage in self._take_dropped():
            used = usage.live_queues()
            if usage.has_bare_stream:
                self._in_bare_streams.append(module)
            elif any(queue.active_recording() is not None for queue in used):
                self._dropped.append((module, usage))
            else:
                modules.append(module)
                queues.update(used)
        if modules:
            self._draining.append((modules, [queue.mark() for queue in queues]))

    def _take_dropped(self) -> list[tuple[Any, Usage]]:
        return [self._dropped.popleft() for _ in range(len(self._dropped))]

    def _unload(self, modules: list[Any]) -> None:
        if modules:
            with self._context.cleaning_up():
                for module in modules:
                    self._context.call("unload a kernel", cu.cuModuleUnload, module)


def _end_graph(functions: set[CudaFunction], replays: Usage) -> None:
    for function in functions:
        function.usage.add(replays)
