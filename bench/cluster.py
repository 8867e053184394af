"""How a reduction and a scan on a local Dask cluster grow with workers and chunks: `python -m bench.cluster`.

The chunks stay on the workers' default device. It needs the `dask` extra.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait

import forgec as fc
from forgec import stdlib

_WORKERS = (1, 2, 4)
_CHUNKS = (8, 32, 128)
_SAMPLES = 3


def main() -> None:
    device = fc.default_device()
    length = 2**24 if device.is_host else 2**30
    x = fc.ones(length, np.int32)
    reducing, scanning = (fc.benchmark(each, x).median for each in (stdlib.reduce, stdlib.scan))
    print(f"{length} int32 on {device}. Alone: reduce {1e3 * reducing:.1f} ms, scan {1e3 * scanning:.1f} ms")
    print("| Workers | Chunks | `reduce` | `scan` | Sent between workers by a scan |")
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    dask.config.set({"distributed.scheduler.work-stealing": False})
    # Dask counts memory on the device against the limit too.
    with LocalCluster(n_workers=max(_WORKERS), threads_per_worker=1, memory_limit=0, **addresses) as cluster:
        with Client(cluster) as client:
            for workers in reversed(_WORKERS):
                cluster.scale(workers)
                while len(client.nthreads()) != workers:
                    time.sleep(0.05)
                for chunks in _CHUNKS:
                    print(f"| {workers} | {chunks} | {_measure(client, length, chunks)} |", flush=True)


def _measure(client: Client, length: int, chunks: int) -> str:
    size = length // chunks
    x = da.map_blocks(lambda: fc.ones(size, np.int32), chunks=((size,) * chunks,), meta=fc.empty(0, np.int32))
    wait(x := client.persist(x))
    assert client.compute(stdlib.reduce(stdlib.scan(x), max)).result() == length
    reducing = _median(lambda init: client.compute(stdlib.reduce(x, init=init)).result())
    before = _sent(client)
    scanning = _median(lambda init: wait(client.persist(stdlib.scan(x, init=init))))
    sent = (_sent(client) - before) / _SAMPLES
    return f"{1e3 * reducing:.0f} ms | {1e3 * scanning:.0f} ms | {sent:.0f} bytes"


def _median(work: Callable[[int], Any]) -> float:
    """Each sample has its own `init`, so that Dask reuses no result."""
    times = []
    for init in range(_SAMPLES):
        start = time.perf_counter()
        work(init)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _sent(client: Client) -> int:
    return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())


if __name__ == "__main__":
    main()
