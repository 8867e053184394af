"""AMD GPUs: code objects from LLVM and its linker, loaded and launched through HIP."""

from __future__ import annotations

from collections.abc import Sequence

from forgec.backends.device import Device
from forgec.backends.hip.architectures import TARGETS, find_target
from forgec.backends.hip.discovery import unreachable_gpus
from forgec.errors import DeviceError

__all__ = ["TARGETS", "find_devices", "find_target"]


def find_devices() -> Sequence[Device | DeviceError]:
    """For each GPU that the runtime shows, the device or why it cannot be used."""
    try:
        from forgec.backends.hip.device import open_devices
    except ImportError as error:
        return unreachable_gpus(error)
    return open_devices()
