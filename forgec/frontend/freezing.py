"""What a `ported` kernel captures keeps the value that it had when the kernel was first compiled."""

from __future__ import annotations

import enum
from typing import Any

import numpy as np

from forgec.frontend.builder import Builder
from forgec.frontend.values import ArrayView, Static
from forgec.tree.nodes import Buffer, Space
from forgec.types.arrays import alignment_of
from forgec.types.dtypes import from_dtype


def snapshot(value: Any) -> Any:
    """A value that later changes cannot reach. Host code that still uses numba may share its objects."""
    if isinstance(value, np.ndarray):
        return np.array(value, order="C")
    if isinstance(value, enum.Enum):
        return value.value
    if type(value) is tuple:
        return tuple(map(snapshot, value))
    if _is_numbas(value) and getattr(value, "__name__", None) == "prange":
        return range
    if _is_numbas(type(value)):
        if hasattr(value, "cast_python_value"):
            return np.dtype(value.name).type
        return getattr(value, "py_func", value)
    return value


def table(b: Builder, array: np.ndarray, name: str) -> ArrayView:
    """A contiguous array as part of the code, so that it is on whichever device runs that."""
    element, contents = from_dtype(array.dtype), array.tobytes()
    buffer = b.allocations.setdefault(
        contents, Buffer(name, Space.CONSTANT, len(contents), contents=contents)
    )
    return ArrayView(
        element,
        b.compute("allocate", Space.CONSTANT, detail=buffer),
        tuple(map(Static, array.shape)),
        tuple(map(Static, array.strides)),
        alignment_of(buffer.alignment, element.size),
        frozenset([buffer]),
    )


def _is_numbas(cls: Any) -> bool:
    return isinstance(cls, type) and cls.__module__.partition(".")[0] == "numba"
