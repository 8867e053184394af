"""The examples of the page on clusters."""

# --8<-- [start:scan]
import dask.array as da
import numpy as np
from distributed import Client

import forgec as fc
from forgec import stdlib


def then(f, g):  # h -> a * h + b, one after the other: associative, but not commutative
    return g[0] * f[0], g[0] * f[1] + g[1]


def moving_average(signal, decay):
    return stdlib.scan(signal, then, map=lambda v: (decay, (1 - decay) * v), finish=lambda f: f[1])


if __name__ == "__main__":
    client = Client(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    signal = da.random.default_rng(0).random(1_000_000, chunks=100_000)
    average = moving_average(signal, 0.999)  # a Dask array: nothing has run yet
    assert np.allclose(average.compute(), moving_average(signal.compute(), 0.999))
    # --8<-- [end:scan]

    # --8<-- [start:blocks]
    restarted = signal.map_blocks(fc.portable(moving_average), 0.999, meta=np.empty(0))
    # --8<-- [end:blocks]
    assert np.isclose(restarted[100_000].compute(), 0.001 * signal[100_000].compute())
    client.close()
