"""Functions of bits, the exactly rounded functions, and the choice of a body for the others."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from forgec.frontend.lowlevel import compile_time, option, override, reinterpret, target
from forgec.intrinsics import bits
from forgec.intrinsics.aliases import Number, Word
from forgec.intrinsics.emulated import ldexp
from forgec.intrinsics.meta import sizeof, typeof
from forgec.intrinsics.numeric import reals
from forgec.intrinsics.wgsl import exponentials, special, trigonometry
from forgec.intrinsics.wgsl.spelling import call, lacks


@override(bits.count_bits, "wgsl")
def _count_bits(name: str, word: Word) -> Number:
    """In 32-bit halves, since naga aborts on some of these for 64 bits."""
    width = 8 * sizeof(typeof(word))
    if width == 64:
        low, high = _count_in_word(name, np.uint32(word)), _count_in_word(name, np.uint32(word >> 32))
        first, second = (high, low) if name == "leading zeros" else (low, high)
        return first + second if name == "ones" or first == 32 else first
    count = _count_in_word(name, np.uint32(word))
    return count - (32 - width) if name == "leading zeros" else min(count, np.uint32(width))


def _count_in_word(name: str, word: Word) -> Word:
    if name == "ones":
        return call("countOneBits", word)
    return call("countLeadingZeros" if name == "leading zeros" else "countTrailingZeros", word)


@override(bits.reverse_bits, "wgsl")
def _reverse_bits(word: Word) -> Number:
    low = call("reverseBits", np.uint32(word))
    if sizeof(typeof(word)) == 8:
        return np.uint64(low) << 32 | call("reverseBits", np.uint32(word >> 32))
    return low >> 32 - 8 * sizeof(typeof(word))


@override(reals.instruction, "wgsl")
def _instruction(name: str, x: Number, *others: Number) -> Number:
    """Signs and special values are settled here, since a driver may ignore them."""
    word = np.uint32 if sizeof(typeof(x)) == 4 else np.uint64
    sign = word(1) << 8 * sizeof(word) - 1
    if name == "fabs":
        return reinterpret(reinterpret(x, word) & ~sign, typeof(x))
    if name == "copysign":
        return reinterpret(reinterpret(x, word) & ~sign | reinterpret(others[0], word) & sign, typeof(x))
    if name == "sqrt":
        return call("sqrt", x) if 0 < x < math.inf else math.nan if x < 0 else x
    whole = call("round" if name == "roundeven" else name, x)
    if name in ("floor", "ceil") and whole == 0:  # The device may have taken a subnormal for zero.
        whole = typeof(x)(x < 0 if name == "floor" else x > 0)
    return reals.copysign(whole, x) if reals.isfinite(x) else x


@override(reals.c_function, "wgsl")
def _c_function(name: str, x: Number, *others: Number) -> Number:
    if name == "ldexp":
        return ldexp(x, int(others[0]))
    if sizeof(typeof(x)) == 4:
        if option("math") == "fast" and name in ("exp", "exp2", "log", "log2", "sin", "cos"):
            return call(name, x)
    elif not target("features").float64 and name not in ("fmod", "remainder"):
        return lacks(_without_float64(name), typeof(x))
    return _body(name)(x, *others)


@compile_time
def _without_float64(name: str) -> str:
    advice = "use np.float32(...) for a number, and .astype(np.float32) or dtype=np.float32 for an array"
    return f"float64, so it cannot compute `{name}` of one: {advice}"


@compile_time
def _body(name: str) -> Any:
    return next(getattr(each, name) for each in (exponentials, trigonometry, special) if hasattr(each, name))


@override(bits.reciprocal_root, "wgsl")
def _reciprocal_root(x: Number) -> Number:
    return 1 / reals.sqrt(x)


@override(bits.approximate_root, "wgsl")
def _approximate_root(x: Number) -> Number:
    return reals.sqrt(x)
