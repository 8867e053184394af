"""Calling the CUDA driver: its errors become `DeviceError`, and the caller's context stays as it was."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cuda.bindings import driver as cu

from forgec.errors import DeviceError

__all__ = ["Context", "Relaxed", "check", "cu"]


def check(result: tuple[Any, ...], doing: str) -> Any:
    """What a driver call returned after its status: None, one value or a tuple."""
    status, *values = result
    if status:
        name, text = (lookup(status)[1] for lookup in (cu.cuGetErrorName, cu.cuGetErrorString))
        raise DeviceError(f"cannot {doing}: {(text or b'').decode()} ({(name or b'').decode()})")
    return values[0] if len(values) == 1 else tuple(values) or None


class Context:
    """A device's primary context: the one that PyTorch, CuPy and JAX use too."""

    def __init__(self, device: Any) -> None:
        self.handle = check(cu.cuDevicePrimaryCtxRetain(device), "open the GPU")
        self._address = int(self.handle)

    def attempt(self, function: Callable[..., Any], *args: Any) -> Any:
        if int(cu.cuCtxGetCurrent()[1]) == self._address:
            return function(*args)
        check(cu.cuCtxPushCurrent(self.handle), "switch to the GPU")
        try:
            return function(*args)
        finally:
            cu.cuCtxPopCurrent()

    def call(self, doing: str, function: Callable[..., Any], *args: Any) -> Any:
        return check(self.attempt(function, *args), doing)


class Relaxed:
    """Allows calls that a graph capture would forbid, such as allocating or loading code."""

    def __enter__(self) -> None:
        relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        self._mode = check(cu.cuThreadExchangeStreamCaptureMode(relaxed), "relax the capture mode")

    def __exit__(self, *exception: object) -> None:
        cu.cuThreadExchangeStreamCaptureMode(self._mode)
