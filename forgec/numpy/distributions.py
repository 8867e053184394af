"""Draws that take any number of uniform ones. Each depends only on a seed and a counter, and is a float64."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from forgec.stdlib.random import exponential, integers, normal, uniform

# Up to this mean or number of trials, events are drawn one by one.
_FEW = 16


def _fork(seed: Any, counter: Any) -> Any:
    """The seed of a stream that is this counter's own."""
    return integers(seed, counter, np.int64(0), 2**63 - 1)


def gamma(seed: Any, counter: Any, shape: Any) -> Any:
    """By Marsaglia and Tsang's rejection method (2000). A shape below 1 scales a draw of the next one up."""
    own, at = _fork(seed, counter), 0
    d = (shape + 1 if shape < 1 else shape) - 1 / 3
    while True:
        x = normal(own, at, np.float64)
        v = (1 + x / math.sqrt(9 * d)) ** 3
        if v > 0 and -exponential(own, at + 2, np.float64) < x * x / 2 + d * (1 - v + math.log(v)):
            return d * v * (uniform(own, at + 3, np.float64) ** (1 / shape) if shape < 1 else 1)
        at += 4


def beta(seed: Any, counter: Any, a: Any, b: Any) -> Any:
    """From two gammas, by their logarithms, since a small shape's draws underflow."""
    own = _fork(seed, counter)
    return 1 / (1 + math.exp(_log_gamma(own, 0, b) - _log_gamma(own, 1, a)))


def _log_gamma(seed: Any, counter: Any, shape: Any) -> Any:
    return math.log(gamma(seed, counter, shape + 1)) - exponential(seed, counter, np.float64) / shape


def binomial(seed: Any, counter: Any, n: Any, p: Any) -> Any:
    """The middle of `n` sorted uniforms is a beta, and settles half of the trials."""
    own, at, hits = _fork(seed, counter), 0, 0.0
    while n > _FEW:
        rank = n // 2 + 1
        middle, at = beta(own, at, rank, n + 1 - rank), at + 1
        if middle >= p:
            n, p = rank - 1, p / middle
        else:
            hits, n, p = hits + rank, n - rank, (p - middle) / (1 - middle)
    return hits + sum(int(uniform(own, trial, np.float64) < p) for trial in range(int(n)))


def poisson(seed: Any, counter: Any, mean: Any) -> Any:
    """Counts the arrivals before the time `mean`. The nth one's time is a gamma, which skips most."""
    own, at, arrivals = _fork(seed, counter), 0, 0.0
    while mean > _FEW:
        skipped = np.floor(mean * 7 / 8)
        time, at = gamma(own, at, skipped), at + 1
        if time >= mean:
            return arrivals + binomial(own, at, skipped - 1, mean / time)
        arrivals, mean = arrivals + skipped, mean - time
    while (mean := mean - exponential(own, at, np.float64)) > 0:
        arrivals, at = arrivals + 1, at + 1
    return arrivals
