"""Conversions of narrow floats in integer arithmetic, for every backend that has no instruction."""

from __future__ import annotations

import numpy as np

from forgec.frontend.lowlevel import hooks, override, reinterpret
from forgec.intrinsics import float8
from forgec.intrinsics.aliases import DType, Number
from forgec.intrinsics.meta import sizeof

_INFINITY = 0x7F800000
_REBIAS = (127 - 15) << 23


@override(hooks.widen_half)
def widen_half(value: Number) -> Number:
    if sizeof(type(value)) == 1:
        return float8.widen(value)
    bits = np.uint32(reinterpret(value, np.uint16))
    if not isinstance(value, np.float16):
        return reinterpret(bits << 16, np.float32)
    magnitude = bits & 0x7FFF
    if magnitude < 0x400:
        wide = reinterpret(np.float32(magnitude) * 2.0**-24, np.uint32)
    else:
        wide = (magnitude << 13) + (np.uint32(_REBIAS) << (magnitude >= 0x7C00))
    return reinterpret(wide | (bits & 0x8000) << 16, np.float32)


@override(hooks.round_to_half)
def round_to_half(value: Number, dtype: DType) -> Number:
    if sizeof(dtype) == 1:
        return float8.narrow(as_float32(value), dtype)
    bits = reinterpret(as_float32(value), np.uint32)
    magnitude, sign = bits & 0x7FFFFFFF, bits >> 16 & 0x8000
    if magnitude > _INFINITY:
        half = np.uint32(0x7FFF)
    elif dtype is not np.float16:
        half = float8.round_off(magnitude, 16)
    elif magnitude < _REBIAS + (1 << 23):
        # Adding a half leaves exactly a subnormal float16's bits, and the hardware rounds them.
        half = reinterpret(reinterpret(magnitude, np.float32) + 0.5, np.uint32) - 0x3F000000
    else:
        half = min(float8.round_off(magnitude - _REBIAS, 13), np.uint32(0x7C00))
    return reinterpret(half | sign, dtype)


@override(hooks.half_arithmetic)
def half_arithmetic(name: str, x: Number, y: Number) -> Number:
    a, b = np.float32(x), np.float32(y)
    if name in ("minimum", "maximum"):
        return type(x)(getattr(np, name)(a, b))
    return type(x)(a + b if name == "add" else a - b if name == "sub" else a * b if name == "mul" else a / b)


def as_float32(value: Number) -> Number:
    """Rounds a float64 to odd, after which rounding to fewer bits gives what rounding once would."""
    single = np.float32(value)
    if isinstance(value, np.float32) or np.float64(single) == value or value != value:
        return single
    bits = reinterpret(single, np.uint32)
    overshot = np.float64(single) > value if value > 0 else np.float64(single) < value
    return reinterpret(bits - overshot | 1, np.float32)
