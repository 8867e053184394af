"""Calling the CUDA driver: its errors become `DeviceError`, and the caller's context stays as it was."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from cuda.bindings import driver as cu

from forgec.errors import DeviceError

__all__ = ["Context", "check", "cu", "error_for"]


def error_for(status: Any, doing: str) -> DeviceError:
    name, text = (lookup(status)[1] for lookup in (cu.cuGetErrorName, cu.cuGetErrorString))
    return DeviceError(f"cannot {doing}: {(text or b'').decode()} ({(name or b'').decode()})")


def check(result: tuple[Any, ...], doing: str) -> Any:
    """What a driver call returned after its status: None, one value or a tuple."""
    status, *values = result
    if status != cu.CUresult.CUDA_SUCCESS:
        raise error_for(status, doing)
    return values[0] if len(values) == 1 else tuple(values) or None


class Context:
    """A device's primary context: the one that PyTorch, CuPy and JAX use too."""

    def __init__(self, device: Any) -> None:
        self.handle = check(cu.cuDevicePrimaryCtxRetain(device), "open the GPU")
        self._address = int(self.handle)

    def attempt(self, function: Callable[..., Any], *args: Any) -> Any:
        if int(cu.cuCtxGetCurrent()[1] or 0) == self._address:
            return function(*args)
        check(cu.cuCtxPushCurrent(self.handle), "switch to the GPU")
        try:
            return function(*args)
        finally:
            cu.cuCtxPopCurrent()

    def call(self, doing: str, function: Callable[..., Any], *args: Any) -> Any:
        return check(self.attempt(function, *args), doing)

    @contextlib.contextmanager
    def relaxed(self) -> Iterator[None]:
        """Allows calls that anyone's graph capture would forbid, such as allocating or loading code."""
        exchange = cu.cuThreadExchangeStreamCaptureMode
        relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        before = self.call("relax the capture mode", exchange, relaxed)
        try:
            yield
        finally:
            self.attempt(exchange, before)

    @contextlib.contextmanager
    def cleaning_up(self) -> Iterator[None]:
        """For what the garbage collector calls. If the context is broken, the call that broke it said so."""
        with contextlib.suppress(DeviceError), self.relaxed():
            yield

    def destroy_with(self, owner: object, destroy: Callable[..., Any], handle: Any) -> None:
        """Destroys a driver object with its owner, but leaves it to the driver when the process ends."""
        weakref.finalize(owner, self._destroy, destroy, handle).atexit = False

    def _destroy(self, destroy: Callable[..., Any], handle: Any) -> None:
        with self.cleaning_up():
            self.attempt(destroy, handle)
