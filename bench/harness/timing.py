"""Timers, all on `fc.benchmark`. Each gives the median seconds of one call."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import forgec as fc

Work = Callable[[], object]

_SAMPLES = 9
# torch's graphs repeat short work as often as `fc.benchmark`'s own do.
_SAMPLE_SECONDS = 2e-3
_MOST_REPEATS = 100


def host_time(work: Work) -> float:
    """By the host's clock."""
    return fc.benchmark(work, samples=_SAMPLES, device="cpu").median


def device_time(work: Work) -> float:
    """By the device's clock, in graph replays. `work` must go to `fc.current_stream()`."""
    return fc.benchmark(work, samples=_SAMPLES, graph=True).median


def torch_time(work: Work) -> float:
    """As `device_time`, for work that goes to torch's current stream."""
    estimate = _torch_replays(work, 1, samples=1)
    return _torch_replays(work, min(int(_SAMPLE_SECONDS / estimate) + 1, _MOST_REPEATS), _SAMPLES)


def _torch_replays(work: Work, repeats: int, samples: int) -> float:
    import torch

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(_torch_stream()):
        # cuBLAS sets up its workspace when it first meets a stream.
        work()
        torch.cuda.synchronize()
        graph.capture_begin(capture_error_mode="relaxed")
        try:
            for _ in range(repeats):
                work()
        finally:
            graph.capture_end()
    return fc.benchmark(graph.replay, samples=samples).median / repeats


def memcpy_time(source: Any, target: Any) -> float:
    """Of `cuMemcpyDtoD` between two contiguous arrays. It stays outside a graph, where it would be slower."""
    from forgec.backends.cuda.driver import cu

    source, target = fc.asarray(source), fc.asarray(target)
    arguments = "copy", cu.cuMemcpyDtoD, target.pointer, source.pointer, source.nbytes
    return fc.benchmark(functools.partial(source.device.context.call, *arguments), samples=_SAMPLES).median


@functools.cache
def _torch_stream() -> Any:
    import torch

    return torch.cuda.Stream()
