"""Whether there are AMD GPUs, even where hip-python is missing."""

from __future__ import annotations

import ctypes

from forgec.errors import DeviceError

NO_RUNTIME = "no HIP runtime is installed (libamdhip64.so was not found)"
# hipErrorNoDevice and hipErrorInvalidDevice.
_ABSENT = 100, 101


def require_gpus(status: int) -> None:
    """Raises if the status of `hipGetDeviceCount` means that there is no GPU. Any other is a fault."""
    if status in _ABSENT:
        raise DeviceError("the HIP runtime sees no GPU")


def unreachable_gpus(error: ImportError) -> list[DeviceError]:
    """Why each GPU cannot be used, given how hip-python failed. Raises if there are none."""
    try:
        runtime = ctypes.CDLL("libamdhip64.so")
    except OSError:
        raise DeviceError(NO_RUNTIME) from None
    count = ctypes.c_int()
    require_gpus(runtime.hipGetDeviceCount(ctypes.byref(count)))
    return [DeviceError(f"hip-python is missing: install forgec's `hip` extra ({error})")] * max(
        count.value, 1
    )
