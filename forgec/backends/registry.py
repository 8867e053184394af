"""Finding devices and targets by name. A backend is imported only when it is needed."""

from __future__ import annotations

import functools
import importlib
import os
import threading
from types import ModuleType
from typing import SupportsIndex

from forgec.backends.device import CHOSEN, Device
from forgec.backends.target import Target
from forgec.errors import DeviceError

# The best first, so one after `cpu` is used only when it is asked for.
# Each is a folder with `find_devices()`, `find_target(name)` and `TARGETS`.
BACKENDS = ("cuda", "hip", "cpu", "opencl")

_lock = threading.RLock()
_found: dict[str, list[Device] | DeviceError] = {}


def _backend(name: str) -> ModuleType:
    return importlib.import_module(f"forgec.backends.{name}")


def search(backend: str) -> list[Device] | DeviceError:
    """A backend's devices, or why it has none."""
    with _lock:
        if backend not in _found:
            try:
                _found[backend] = _backend(backend).find_devices()
            except DeviceError as error:
                _found[backend] = error
        return _found[backend]


def devices() -> list[Device]:
    """Every device that can run kernels here, the best first."""
    return [device for found in map(search, BACKENDS) if isinstance(found, list) for device in found]


def devices_in_use() -> list[Device]:
    return [device for found in list(_found.values()) if isinstance(found, list) for device in found]


def default_device() -> Device:
    """The device of `use_device`, else the one that `FORGEC_DEVICE` names, else the first GPU or the CPU."""
    name = os.environ.get("FORGEC_DEVICE")
    return CHOSEN.get() or (_named_device(name) if name else _best_device())


def peer_devices() -> list[Device]:
    """The devices of the default one's kind: every NVIDIA GPU, say, or just the CPU."""
    return [device for device in devices() if type(device) is type(default_device())]


def use_device(device: Device | str | SupportsIndex) -> Device:
    """Makes a device this thread's default, and gives it. A number counts among `peer_devices()`."""
    if isinstance(device, SupportsIndex):
        peers = peer_devices()
        if not 0 <= device.__index__() < len(peers):
            raise DeviceError(f"there is no device {device}, only {', '.join(map(repr, peers))}")
        device = peers[device]
    CHOSEN.set(chosen := find_device(device))
    return chosen


def find_device(device: Device | str | None) -> Device:
    if device is None:
        return default_device()
    if not isinstance(device, Device | str):
        raise TypeError(f"a device is one of fc.devices() or a name such as 'cuda:0', not {device!r}")
    return _named_device(device) if isinstance(device, str) else device


@functools.cache
def _best_device() -> Device:
    return next(found[0] for found in map(search, BACKENDS) if isinstance(found, list))


@functools.cache
def _named_device(name: str) -> Device:
    backend, _, index = name.strip().lower().partition(":")
    if backend not in BACKENDS or not (index or "0").isdecimal():
        raise ValueError(
            f"unknown device {name!r}: use one of {', '.join(BACKENDS)}, or a number as in 'cuda:1'"
        )
    found = search(backend)
    if isinstance(found, DeviceError):
        raise DeviceError(f"device {name!r} is not available: {found}")
    if int(index or 0) >= len(found):
        raise DeviceError(f"there is no device {name!r}, only {', '.join(map(repr, found))}")
    return found[int(index or 0)]


@functools.cache
def find_target(name: str) -> Target:
    if not isinstance(name, str):
        raise TypeError(f"a target is a name such as 'sm_90' or 'cpu', not a {type(name).__name__}")
    for backend in BACKENDS:
        with _lock:
            target = _backend(backend).find_target(name)
        if target is not None:
            return target
    known = "; ".join(_backend(backend).TARGETS for backend in BACKENDS)
    raise ValueError(f"unknown target {name!r}: use {known}")
