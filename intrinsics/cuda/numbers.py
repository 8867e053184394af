"""Instructions for 16-bit floats and other arithmetic."""

from __future__ import annotations

from typing import Any

import numpy as np

from forgec.frontend import hooks
from forgec.frontend.lowlevel import assembly, llvm, target
from forgec.frontend.registry import override
from forgec.intrinsics import bits, halves
from forgec.intrinsics.cuda.spelling import register, suffix
from forgec.intrinsics.meta import typeof


@override(hooks.widen_half, "cuda")
def _widen_half(value: Any) -> Any:
    if isinstance(value, np.float16):
        return assembly("cvt.f32.f16 $0, $1;", "=f,h", np.float32, value, pure=True)
    return halves.widen_half(value)


@override(hooks.round_to_half, "cuda")
def _round_to_half(value: Any, dtype: Any) -> Any:
    if dtype is np.float16:
        text = f"cvt.rn.f16.{suffix(typeof(value))} $0, $1;"
        return assembly(text, f"=h,{register(typeof(value))}", dtype, value, pure=True)
    if target("architecture") >= 80:
        return assembly("cvt.rn.bf16.f32 $0, $1;", "=h,f", dtype, halves.as_float32(value), pure=True)
    return halves.round_to_half(value, dtype)


@override(bits.mul_hi_64, "cuda")
def _mul_hi_64(a: Any, b: Any) -> Any:
    return assembly("mul.hi.u64 $0, $1, $2;", "=l,l,l", np.uint64, a, b, pure=True)


@override(bits.reciprocal_root, "cuda")
def _reciprocal_root(x: Any) -> Any:
    return llvm(
        f"llvm.nvvm.rsqrt.approx.{'f' if isinstance(x, np.float32) else 'd'}", typeof(x), x, pure=True
    )
