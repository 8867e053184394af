"""NumPy's packing of flags into bytes."""

from __future__ import annotations

import numpy as np

from forgec.array.core import Array
from forgec.array.functions import joining, making, shapes
from forgec.array.functions.arguments import flat_unless, implements


def _weights(a: Array, bitorder: str) -> Array:
    if bitorder not in ("big", "little"):
        raise ValueError(f"`bitorder` must be 'big' or 'little', not {bitorder!r}")
    weights = 1 << making.arange(8, dtype=np.uint8, device=a.device)
    return weights[::-1] if bitorder == "big" else weights


def _resized(rows: Array, length: int) -> Array:
    """Cut short along the last axis, or padded with zeros."""
    extra = length - rows.shape[-1]
    return joining.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, extra)]) if extra > 0 else rows[..., :length]


@implements()
def packbits(a: Array, axis: int | None = None, bitorder: str = "big") -> Array:
    if a.dtype.kind not in "biu":
        raise TypeError(f"np.packbits takes integers or bools, not {a.dtype}")
    a, axis = flat_unless(a, axis)
    flags, count = shapes.moveaxis(a, axis, -1) != 0, -(-a.shape[axis] // 8)
    octets = _resized(flags, 8 * count).reshape(*flags.shape[:-1], count, 8)
    return shapes.moveaxis((octets * _weights(a, bitorder)).sum(-1, np.uint8), -1, axis)


@implements()
def unpackbits(a: Array, axis: int | None = None, count: int | None = None, bitorder: str = "big") -> Array:
    if a.dtype != np.uint8:
        raise TypeError(f"np.unpackbits takes uint8, not {a.dtype}")
    a, axis = flat_unless(a, axis)
    rows, length = shapes.moveaxis(a, axis, -1), 8 * a.shape[axis]
    bits = (
        (rows[..., None] & _weights(a, bitorder))
        .astype(bool)
        .view(np.uint8)
        .reshape(*rows.shape[:-1], length)
    )
    return shapes.moveaxis(bits if count is None else _resized(bits, count), -1, axis)
