"""`fc.benchmark`: timing work on the device that runs it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from forgec.backends.device import Device, Queue
from forgec.backends.registry import find_device
from forgec.runtime.interop.foreign import adopt
from forgec.runtime.streams import Graph, current_queue, synchronize, use_queue
from forgec.tuning import peaks

# A sample repeats short work until the cost of starting and timing it no longer shows.
_SAMPLE_SECONDS = 2e-3
_MOST_REPEATS = 100
_WARM_UP_SECONDS = 10e-3


@dataclass(frozen=True)
class Benchmark:
    """What `fc.benchmark` measured. Times are seconds for one call. Printing it gives a summary."""

    device: Device
    samples: tuple[float, ...]
    bytes: int | None = None
    operations: int | None = None

    @property
    def median(self) -> float:
        """The median of the samples."""
        return float(np.median(self.samples))

    @property
    def spread(self) -> float:
        """The distance between the samples' first and third quartiles."""
        low, high = np.quantile(self.samples, (0.25, 0.75))
        return float(high - low)

    @property
    def bandwidth(self) -> float | None:
        """Bytes per second, if `bytes` was given."""
        return None if self.bytes is None else self.bytes / self.median

    @property
    def throughput(self) -> float | None:
        """Operations per second, if `operations` was given."""
        return None if self.operations is None else self.operations / self.median

    @property
    def bandwidth_share(self) -> float | None:
        """`bandwidth` over that of a large copy on the same device. Data that fits a cache can pass 1."""
        return None if self.bandwidth is None else self.bandwidth / _peak(peaks.copying, self.device)

    @property
    def throughput_share(self) -> float | None:
        """`throughput` over that of float32 multiply-adds, counted as two, on the same device."""
        return None if self.throughput is None else self.throughput / _peak(peaks.arithmetic, self.device)

    def __str__(self) -> str:
        scale, unit = (1e6, "µs") if self.median < 1e-3 else (1e3, "ms")
        text = f"{self.median * scale:,.2f} {unit} (spread {self.spread * scale:,.2f}) on {self.device}"
        if self.bandwidth is not None:
            text += f", {self.bandwidth / 1e9:,.1f} GB/s ({self.bandwidth_share:.0%} of a copy)"
        if self.throughput is not None:
            text += (
                f", {self.throughput / 1e9:,.1f} GFLOP/s ({self.throughput_share:.0%} of the float32 peak)"
            )
        return text


def benchmark(
    f: Callable[..., object],
    /,
    *args: Any,
    bytes: int | None = None,
    operations: int | None = None,
    samples: int = 15,
    graph: bool = False,
    device: Device | str | None = None,
) -> Benchmark:
    """Warms `f(*args)` up, calls it many times, and times it by the device's clock.

    `bytes` (read plus written) and `operations` are what one call does, and give rates and shares of the
    device's peaks. The device and the stream are those that a launch on `args` would use, unless `device`
    names one. Work that is shorter than its launch shows the launch's time; `graph=True` leaves that out by
    timing replays of an `fc.Graph`, which captures only forgec's work.
    """
    if samples < 1:
        raise ValueError(f"samples must be at least 1, not {samples}")
    items = (item for arg in args for item in (arg if isinstance(arg, tuple) else (arg,)))
    views = [view for view in map(adopt, items) if view is not None]
    place = views[0].device if views and device is None else find_device(device)
    queue = current_queue(place, [view for view in views if view.device is place])

    def batch(repeats: int) -> Callable[[], None]:
        def run() -> None:
            for _ in range(repeats):
                f(*args)

        if not graph:
            return run
        with Graph(place) as captured:
            run()
        return captured.replay

    with use_queue(queue):
        f(*args)
        synchronize(place)
        # A graph's first replay also uploads it.
        estimate = max(min(_intervals(batch(1), queue, 1 + graph)), 1e-7)
        repeats = min(int(_SAMPLE_SECONDS / estimate) + 1, _MOST_REPEATS)
        warm_ups = min(int(_WARM_UP_SECONDS / (estimate * repeats)), samples) + graph
        times = _intervals(batch(repeats), queue, warm_ups + samples)[warm_ups:]
    return Benchmark(place, tuple(time / repeats for time in times), bytes, operations)


def _intervals(work: Callable[[], None], queue: Queue, count: int) -> list[float]:
    """The host does not wait between samples, so the device idles only if the host cannot keep up."""
    markers = [queue.mark(timed=True)]
    for _ in range(count):
        work()
        markers.append(queue.mark(timed=True))
    queue.synchronize()
    return [end.seconds_since(start) for start, end in itertools.pairwise(markers)]


@functools.cache
def _peak(workload: Callable[[Device], tuple[Callable[[], None], int]], device: Device) -> float:
    work, amount = workload(device)
    return amount / min(benchmark(work, samples=5, graph=True, device=device).samples)
