"""Timers. Each warms its work up, and gives the median seconds of one call."""

from __future__ import annotations

import functools
import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any

import forgec as fc

Work = Callable[[], object]

_SAMPLES = 9
_WARM_UPS = 4
# A sample repeats short work, until the cost of starting a graph no longer shows.
_SAMPLE_SECONDS = 2e-3
_MOST_REPEATS = 100


def host_time(work: Work, samples: int = _SAMPLES) -> float:
    """By the host's clock."""
    work()
    times = []
    for _ in range(samples):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def device_time(work: Work) -> float:
    """By the device's clock, in graph replays. `work` must go to `fc.current_stream()`."""
    return _replay_time(work, _forgec_graph)


def torch_time(work: Work) -> float:
    """As `device_time`, for work that goes to torch's current stream."""
    return _replay_time(work, _torch_graph)


def memcpy_time(source: Any, target: Any) -> float:
    """Of `cuMemcpyDtoD` between two contiguous arrays. It stays outside a graph, where it would be slower."""
    from forgec.backends.cuda.driver import cu

    source, target = fc.asarray(source), fc.asarray(target)
    arguments = target.pointer, source.pointer, source.nbytes
    return _event_time(lambda: source.device.context.call("copy", cu.cuMemcpyDtoD, *arguments))


def _event_time(work: Work, samples: int = _SAMPLES, warm_ups: int = _WARM_UPS) -> float:
    """The host does not wait between samples, so the device never idles inside one."""
    for _ in range(warm_ups):
        work()
    events = [fc.Event().record()]
    for _ in range(samples):
        work()
        events.append(fc.Event().record())
    return statistics.median(start.elapsed_time(end) for start, end in itertools.pairwise(events)) / 1000


def _replay_time(work: Work, capture: Callable[[Work, int], Work]) -> float:
    work()
    fc.synchronize()
    estimate = _event_time(capture(work, 1), samples=1, warm_ups=1)
    repeats = min(int(_SAMPLE_SECONDS / estimate) + 1, _MOST_REPEATS)
    return _event_time(capture(work, repeats)) / repeats


def _forgec_graph(work: Work, repeats: int) -> Work:
    with fc.Graph() as graph:
        for _ in range(repeats):
            work()
    return graph.replay


def _torch_graph(work: Work, repeats: int) -> Work:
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
    return graph.replay


@functools.cache
def _torch_stream() -> Any:
    import torch

    return torch.cuda.Stream()
