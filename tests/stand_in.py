"""A device that has streams and a CUDA-like driver, but runs its kernels on the CPU at once."""

import ctypes
import itertools

from forgec.backends.cpu.device import CpuDevice, CpuQueue
from forgec.backends.device import Driver
from forgec.backends.registry import find_target
from forgec.errors import DeviceError

WORDS = ctypes.POINTER(ctypes.c_uint64)
HANDLE = ctypes.c_uint64
OWN_CONTEXT = 0x7000


class Loaded:
    starts_early = False

    def __init__(self, function):
        self.function = function
        self.handle = id(self)


class StandInQueue(CpuQueue):
    def launch(self, function, *rest):
        super().launch(function.function, *rest)

    def wait_for(self, other):
        if other is not self:
            self.device.waits.append((self.handle, other.handle))


class StandInDevice(CpuDevice):
    name = "stand-in"
    is_host = False

    def __init__(self):
        self._handles = itertools.count(0, 2**20)
        self._loaded = {}
        self.waits = []  # the handles of the stream that waited, and of the one that it waited for
        self.launches = []  # the context and the stream of each one through the driver
        self.contexts = [0]
        self.capturing = set()
        self.stream_ids = {}
        self.status = 0
        super().__init__(find_target("cpu"))
        signatures = {
            "cuCtxGetCurrent": (lambda out: self._answer(out, self.contexts[-1]), WORDS),
            "cuCtxPushCurrent": (lambda context: self.contexts.append(context) or 0, HANDLE),
            "cuCtxPopCurrent": (lambda out: self._answer(out, self.contexts.pop()), WORDS),
            "cuStreamIsCapturing": (
                lambda stream, out: self._answer(out, stream in self.capturing),
                HANDLE,
                ctypes.POINTER(ctypes.c_int),
            ),
            "cuStreamGetId": (lambda stream, out: self._answer(out, self._stream_id(stream)), HANDLE, WORDS),
            "cuLaunchKernel": (self._launch, HANDLE, *[ctypes.c_uint] * 7, HANDLE, HANDLE, WORDS),
        }
        self._callbacks = {
            name: ctypes.CFUNCTYPE(ctypes.c_int, *types)(body) for name, (body, *types) in signatures.items()
        }
        addresses = {name: ctypes.cast(each, ctypes.c_void_p).value for name, each in self._callbacks.items()}
        self.driver = Driver(OWN_CONTEXT, addresses, self._stream_id, self._fail)

    def new_queue(self):
        queue = StandInQueue(self)
        queue.handle = next(self._handles)
        return queue

    def load(self, compiled):
        loaded = Loaded(super().load(compiled))
        return self._loaded.setdefault(loaded.handle, loaded)

    def raise_failure(self):
        if self.mailbox.has_failure():
            raise DeviceError("a kernel has failed")

    def _answer(self, out, value):
        out[0] = value
        return 0

    def _stream_id(self, handle):
        return self.stream_ids.get(handle, handle + 1)

    def _fail(self, status):
        raise DeviceError(f"cannot launch: status {status}")

    def _launch(self, function, *rest):
        *sizes, _, stream, pointers, extra = rest
        if self.status or pointers or (extra[0], extra[2], extra[4]) != (1, 2, 0):
            return self.status or 1
        self.launches.append((self.contexts[-1], stream))
        parameters = ctypes.string_at(extra[1], ctypes.c_size_t.from_address(extra[3]).value)
        self.run(self._loaded[function].function, tuple(sizes[:3]), tuple(sizes[3:]), parameters)
        return 0
