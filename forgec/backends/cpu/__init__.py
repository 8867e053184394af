"""Native code for the host's processor, with a GPU's blocks, barriers, warps and atomics."""

from __future__ import annotations

import functools

from forgec.backends.device import Device
from forgec.backends.target import Target

TARGETS = "cpu"


@functools.cache
def find_target(name: str) -> Target | None:
    from forgec.backends.cpu.target import CpuTarget

    return CpuTarget() if name == "cpu" else None


def find_devices() -> list[Device]:
    from forgec.backends.cpu.device import CpuDevice

    return [CpuDevice(find_target("cpu"))]
