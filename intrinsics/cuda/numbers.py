"""Instructions for narrow floats and other arithmetic."""

from __future__ import annotations

import math

import numpy as np

from forgec.backends.cuda import divisions, pairing
from forgec.frontend.lowlevel import assembly, hooks, llvm, option, override, target
from forgec.intrinsics import bits, float8, halves
from forgec.intrinsics.aliases import DType, Number, Word
from forgec.intrinsics.cuda.spelling import register, suffix
from forgec.intrinsics.meta import sizeof, typeof
from forgec.intrinsics.numeric import reals
from forgec.passes.differentiation import rules

_APPROXIMATED = ("exp", "exp2", "log", "log2", "log10", "sin", "cos", "tan", "tanh")
# Of the two nearest float32s, the one with which more exponentials round correctly.
_HALF_LOG2_E = float(np.nextafter(np.float32(math.log2(math.e) / 2), np.float32(1)))


@override(hooks.widen_half, "cuda")
def _widen_half(value: Number) -> Number:
    if isinstance(value, np.float16):
        return assembly("cvt.f32.f16 $0, $1;", "=f,h", np.float32, value, pure=True)
    if sizeof(typeof(value)) == 2:
        return assembly(pairing.WIDEN, "=f,h", np.float32, value, pure=True)
    return halves.widen_half(value)


@override(hooks.round_to_half, "cuda")
def _round_to_half(value: Number, dtype: DType) -> Number:
    if dtype is np.float16:
        text = f"cvt.rn.f16.{suffix(typeof(value))} $0, $1;"
        return assembly(text, f"=h,{register(typeof(value))}", dtype, value, pure=True)
    # sm_89 has the instruction too, but only in a later PTX than its oldest drivers take.
    if sizeof(dtype) == 1 and target("architecture") >= 90:
        return float8.narrow(halves.as_float32(value), dtype, _round_finite)
    if sizeof(dtype) == 2 and target("architecture") >= 80:
        return assembly(pairing.ROUND, "=h,f", dtype, halves.as_float32(value), pure=True)
    return halves.round_to_half(value, dtype)


@override(hooks.half_arithmetic, "cuda")
def _half_arithmetic(name: str, x: Number, y: Number) -> Number:
    is_bfloat16 = sizeof(typeof(x)) == 2 and not isinstance(x, np.float16)
    if is_bfloat16 and name == "truediv":
        return type(x)(
            assembly(divisions.COARSE, "=f,f,f", np.float32, np.float32(x), np.float32(y), pure=True)
        )
    if is_bfloat16 and target("architecture") >= 90:
        mnemonic = "min.NaN" if name == "minimum" else "max.NaN" if name == "maximum" else f"{name}.rn"
        return assembly(f"{mnemonic}.bf16 $0, $1, $2;", "=h,h,h", typeof(x), x, y, pure=True)
    return halves.half_arithmetic(name, x, y)


@override(reals.coarse_exp, "cuda")
def _coarse_exp(x: Number) -> Number:
    """The instruction flushes subnormal results to zero, so it takes their square roots."""
    root = assembly("ex2.approx.ftz.f32 $0, $1;", "=f,f", np.float32, x * _HALF_LOG2_E, pure=True)
    return root * root


def _round_finite(size: Number, form: float8.Format) -> Word:
    text = f"cvt.rn.satfinite.{form.name}x2.f32 $0, 0f00000000, $1;"
    return np.uint32(assembly(text, "=h,f", np.uint16, size, pure=True))


@override(bits.mul_hi_64, "cuda")
def _mul_hi_64(a: Number, b: Number) -> Number:
    return assembly("mul.hi.u64 $0, $1, $2;", "=l,l,l", np.uint64, a, b, pure=True)


@override(bits.mul_wide, "cuda")
def _mul_wide(a: Number, b: Number) -> tuple[Number, Number]:
    """LLVM would keep a chain of these in 64 bits, which costs ptxas an addition for each."""
    text = "{ .reg .b64 product; mul.wide.u32 product, $2, $3; mov.b64 {$0, $1}, product; }"
    return assembly(text, "=r,=r,r,r", (np.uint32, np.uint32), a, b, pure=True)


@override(rules.quotient, "cuda")
def _quotient(x: Number, y: Number) -> Number:
    """It has no branch, and all quotients by one number share their reciprocal."""
    return assembly("div.full.f32 $0, $1, $2;", "=f,f,f", np.float32, x, y, pure=True)


@override(bits.reciprocal_root, "cuda")
def _reciprocal_root(x: Number) -> Number:
    return llvm(
        f"llvm.nvvm.rsqrt.approx.{'f' if isinstance(x, np.float32) else 'd'}", typeof(x), x, pure=True
    )


@override(bits.approximate_root, "cuda")
def _approximate_root(x: Number) -> Number:
    return llvm("llvm.nvvm.sqrt.approx.ftz.f", np.float32, x, pure=True)


@override(reals.c_function, "cuda")
def _c_function(name: str, x: Number, *others: Number) -> Number:
    if not isinstance(x, np.float32):
        return llvm(f"__nv_{name}", type(x), x, *others, pure=True)
    if option("math") == "fast" and name in _APPROXIMATED:
        return _approximate(name, x)
    return llvm(f"__nv_{name}f", np.float32, x, *others, pure=True)


def _approximate(name: str, x: Number) -> Number:
    """One instruction of the special function unit, after or before a change of base."""
    if name == "exp":
        return _approximate("exp2", x * math.log2(math.e))
    if name in ("log", "log10"):
        return _approximate("log2", x) * (math.log(2) if name == "log" else math.log10(2))
    if name == "tan":
        return _approximate("sin", x) / _approximate("cos", x)
    mnemonic = "ex2" if name == "exp2" else "lg2" if name == "log2" else name
    return assembly(f"{mnemonic}.approx.f32 $0, $1;", "=f,f", np.float32, x, pure=True)


@override(reals.minimum, "cuda")
def _minimum(x: Number, y: Number) -> Number:
    return reals.instruction("minimum", x, y) if _has_min_nan(x) else _unless_nan(x, y, reals.fmin(x, y))


@override(reals.maximum, "cuda")
def _maximum(x: Number, y: Number) -> Number:
    return reals.instruction("maximum", x, y) if _has_min_nan(x) else _unless_nan(x, y, reals.fmax(x, y))


@override(reals.fmin, "cuda")
def _fmin(x: Number, y: Number) -> Number:
    return reals.instruction("minimumnum", x, y)


@override(reals.fmax, "cuda")
def _fmax(x: Number, y: Number) -> Number:
    return reals.instruction("maximumnum", x, y)


def _has_min_nan(x: Number) -> bool:
    return isinstance(x, np.float32) and target("architecture") >= 80


def _unless_nan(x: Number, y: Number, result: Number) -> Number:
    return math.nan if (x != x) | (y != y) else result
