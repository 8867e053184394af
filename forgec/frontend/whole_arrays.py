"""The operations on whole arrays that numba-cuda has, and so `ported` kernels. Each is one thread's loop."""

from __future__ import annotations

from typing import Any

import numpy as np


def assign(target: Any, source: Any) -> None:
    compute(_same, target, source)


def compute(function: Any, out: Any, *operands: Any) -> None:
    """`out[...] = function(*operands)`. An operand of lower rank is repeated."""
    for i in range(len(out)):
        items = tuple(x[i] if isinstance(x, np.ndarray) and x.ndim == out.ndim else x for x in operands)
        if out.ndim == 1:
            out[i] = function(*items)
        else:
            compute(function, out[i], *items)


def fill(array: Any, value: Any) -> None:
    array[...] = value


def _same(x: Any) -> Any:
    return x


def _sum(array: Any) -> Any:
    start = array.dtype.type(0)
    if isinstance(start, np.integer | np.bool_):
        start = np.uint64(0) if isinstance(start, np.unsignedinteger) else np.int64(0)
    return sum((item if array.ndim == 1 else _sum(item) for item in array), start)


def _mean(array: Any) -> Any:
    return _sum(array) / array.size


def _min(array: Any) -> Any:
    return min(item if array.ndim == 1 else _min(item) for item in array)


def _max(array: Any) -> Any:
    return max(item if array.ndim == 1 else _max(item) for item in array)


def _any(array: Any) -> bool:
    return any(item if array.ndim == 1 else _any(item) for item in array)


def _all(array: Any) -> bool:
    return all(item if array.ndim == 1 else _all(item) for item in array)


# By the name of the method, and of NumPy's function.
METHODS: dict[str, Any] = {
    "sum": _sum,
    "mean": _mean,
    "min": _min,
    "max": _max,
    "any": _any,
    "all": _all,
    "fill": fill,
}
