"""CUB as a peer: the faster of the toolkit's and the `nvidia-cuda-cccl` wheel's."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import forgec as fc
from bench.harness import native
from bench.harness.cases import Timing, fastest
from bench.harness.timing import device_time

_BUILDS = {"the toolkit's CUB": False, "the wheel's CUB": True}


def build() -> None:
    for newest in _BUILDS.values():
        native.build("cub", newest)


def beside(timing: Timing, name: str, x: Any, out: Any, verify: Callable[[], None], *more: Any) -> Timing:
    """Adds the time of one function of bench/peers/cub.cu on two tensors. `verify` checks `out`."""
    import torch

    def measure(newest: bool) -> tuple[str, float]:
        library, size = native.load("cub", newest), ctypes.c_size_t()

        def run(temp: Any) -> None:
            native.call(library[name], temp, ctypes.byref(size), x, out, len(x), fc.current_stream(), *more)

        run(None)
        temp = torch.empty(size.value, dtype=torch.uint8, device=x.device)
        out.zero_()
        seconds = device_time(functools.partial(run, temp))
        verify()
        version = library.version()
        return f"CUB {version // 100_000}.{version // 100 % 1000}.{version % 100}", seconds

    return fastest(timing, {label: functools.partial(measure, newest) for label, newest in _BUILDS.items()})
