"""NVIDIA GPUs: PTX from LLVM, loaded and launched through the driver."""

from __future__ import annotations

from forgec.backends.cuda.target import ARCHITECTURES, find_target
from forgec.backends.device import Device
from forgec.errors import DeviceError

__all__ = ["TARGETS", "find_devices", "find_target"]

TARGETS = ", ".join(f"sm_{number}" for number in ARCHITECTURES)


def find_devices() -> list[Device]:
    try:
        from forgec.backends.cuda.device import open_devices
    except ImportError as error:
        raise DeviceError(f"the cuda-bindings package is not usable here ({error})") from None
    return open_devices()
