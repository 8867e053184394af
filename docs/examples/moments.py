"""Mean and variance in one pass, checked against NumPy."""

from typing import NamedTuple

import numpy as np

import forgec as fc
from forgec import stdlib


# --8<-- [start:moments]
class Moments(NamedTuple):
    count: np.float64
    mean: np.float64
    spread: np.float64  # the sum of squared deviations

    def merge(self, other):
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / count
        return Moments(
            count, self.mean + gap * share, self.spread + other.spread + gap * gap * self.count * share
        )


x = np.random.default_rng(0).normal(1e6, 2, (8, 100_000)).astype(np.float32)
means, variances = stdlib.reduce(
    fc.to_device(x),
    Moments.merge,
    map=lambda value: Moments(1, value, 0),
    finish=lambda total: (total.mean, total.spread / total.count),
    axis=1,
)
assert np.allclose(means.numpy(), x.mean(1, np.float64)) and np.allclose(
    variances.numpy(), x.var(1, np.float64)
)
# --8<-- [end:moments]
