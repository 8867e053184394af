"""The primitives on the CPU, beside NumPy."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bench.harness import Case, Timing, check, host_time
from forgec import stdlib

_LENGTH = 10**7


def cases() -> Iterator[Case]:
    x, y, out = np.random.default_rng(0).standard_normal((3, _LENGTH), np.float32)
    exact = x.astype(np.float64)
    for name, ours, theirs, expected, arrays in (
        ("map", lambda: stdlib.map(operator.add, x, y, out=out), lambda: np.add(x, y, out), exact + y, 3),
        ("reduce", lambda: stdlib.reduce(x), x.sum, exact.sum(), 1),
        ("scan", lambda: stdlib.scan(x, out=out), lambda: np.cumsum(x, out=out), exact.cumsum(), 2),
    ):
        measure = functools.partial(_compare, ours, theirs, expected, arrays * x.nbytes)
        yield Case(f"{name} float32, 10^7", measure, 1.0)


def _compare(ours: Callable[[], Any], theirs: Callable[[], Any], expected: Any, bytes_moved: int) -> Timing:
    check(ours(), expected, 1e-4)
    return Timing(host_time(ours), "NumPy", host_time(theirs), bytes_moved)
