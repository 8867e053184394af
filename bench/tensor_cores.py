"""Products on tensor cores and attention, beside cuBLAS, Triton, cuDNN and FlexAttention."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import forgec as fc
from bench.harness import Case, Missing, Timing, check, gpu_torch, time_in_turns
from forgec import stdlib
from forgec.stdlib import tile
from forgec.stdlib.planning import tables

_CUBE = (4096,) * 3
_ATTENTION = (4, 16, 4096, 128)
# The products of a language model's step: forward, and the gradients of activations and of weights.
_TRAINING = (
    ("A @ B.T", (8192, 3072, 768)),
    ("A @ B.T", (8192, 16384, 768)),
    ("A @ B", (8192, 768, 3072)),
    ("A.T @ B", (768, 768, 8192)),
    ("A.T @ B", (768, 3072, 8192)),
)
_SLOPE = 0.01


def cases() -> Iterator[Case]:
    for name in ("bfloat16", "float16"):
        for sizes in (_CUBE, (8192,) * 3, (2048, 4096, 11008), (16, 4096, 14336)):
            yield Case(f"{name}, {_named(sizes)}", functools.partial(product, name, sizes), 1.03, 0.97)
    for name in ("int8", "float8_e4m3fn", "float32", "float64", "complex64"):
        yield Case(
            f"{name.replace('float32', 'tf32')}, 4096³", functools.partial(product, name, _CUBE), 1.0, 0.9
        )
    for sizes in ((1000,) * 3, (3000, 2504, 4104), (4095, 4097, 4099), (777, 8192, 1032)):
        yield Case(f"bfloat16, {_named(sizes)}", functools.partial(product, "bfloat16", sizes))
    for form, sizes in _TRAINING:
        yield Case(f"bfloat16, {_named(sizes)}, {form}", functools.partial(product, "bfloat16", sizes, form))
    yield Case(
        "bfloat16, 4096³, by mma.sync", functools.partial(product, "bfloat16", _CUBE, instructions="mma")
    )
    yield Case("the tile product, bfloat16, 4096³", tile_product, 1.2, 1.0)
    for causal in (False, True):
        label = "causal attention" if causal else "attention"
        yield Case(label, functools.partial(attention, _ATTENTION, causal), 1.0, 0.85)
        for depth in (64, 256):
            yield Case(f"{label}, depth {depth}", functools.partial(attention, (4, 16, 4096, depth), causal))
    yield Case(
        "attention, one query and 32,768 keys", functools.partial(attention, (1, 16, 32768, 128), queries=1)
    )
    yield Case("attention with a linear bias", biased_attention, 1.4, 1.1)
    yield Case("causal attention and its gradient", attention_gradient, 1.0, 0.7)


def _named(sizes: tuple[int, ...]) -> str:
    return " × ".join(map(str, sizes))


def _random(name: str, *shape: int) -> Any:
    torch = gpu_torch()
    if name == "int8":
        return torch.randint(-128, 128, shape, device="cuda", dtype=torch.int8)
    drawn = torch.complex64 if name == "complex64" else torch.float32
    return torch.randn(shape, device="cuda", dtype=drawn).to(getattr(torch, name))


def _beside(ours: Any, peer: str, theirs: Any, tolerance: float, flops: int) -> Timing:
    found, expected = ours(), theirs()
    for mine, reference in zip(
        *(x if isinstance(x, tuple) else (x,) for x in (found, expected)), strict=True
    ):
        check(*(x if x.is_complex() else x.double() for x in (mine, reference)), tolerance)
    seconds, peer_seconds = time_in_turns(ours, theirs)
    return Timing(seconds, peer, peer_seconds, flops=flops)


def product(name: str, sizes: tuple[int, ...], form: str = "A @ B.T", instructions: str = "wgmma") -> Timing:
    """For sizes that are the result's rows and columns, and the length of a sum."""
    torch, (rows, columns, length) = gpu_torch(), sizes
    A = _random(name, length, rows).T if "A.T" in form else _random(name, rows, length)
    B = _random(name, columns, length).T if "B.T" in form else _random(name, length, columns)
    torch.set_float32_matmul_precision("high" if name == "float32" else "highest")
    one = torch.ones((), device="cuda")
    theirs = {
        "int8": lambda: torch._int_mm(A, B),
        "float8_e4m3fn": lambda: torch._scaled_mm(A, B, one, one, out_dtype=torch.bfloat16),
    }.get(name, lambda: A @ B)
    dtype, token = np.int32 if name == "int8" else None, tables.TENSOR_CORES.set(instructions)
    try:
        ours = lambda: stdlib.matmul(A, B, dtype=dtype, precision="tf32")  # noqa: E731
        return _beside(ours, "cuBLAS", theirs, 0 if name == "int8" else 2**-7, 2 * math.prod(sizes))
    finally:
        tables.TENSOR_CORES.reset(token)
        torch.set_float32_matmul_precision("highest")


@fc.kernel
def _matmul(A: Any, B: Any, C: Any) -> None:
    i, j = 128 * fc.block_idx(0), 256 * fc.block_idx(1)
    total = tile.zeros((128, 256), np.float32)
    for a, b in tile.stream((A[i:], B[j:]), ((128, 64), (256, 64)), axis=1):
        total = tile.dot(a, b.T, total)
    tile.store(C[i:, j:], total)


def tile_product() -> Timing:
    n = _CUBE[0]
    A, B, C, D = (_random("bfloat16", n, n) for _ in range(4))
    try:
        from bench.peers.triton_product import matmul
    except ImportError:
        raise Missing("needs Triton") from None

    def ours() -> Any:
        _matmul[(n // 128, n // 256), 256](A, B, C)
        return C

    def theirs() -> Any:
        matmul[n // 128, n // 256](A, B, D, n, n, n, num_warps=8, num_stages=3)
        return D

    return _beside(ours, "Triton", theirs, 2**-7, 2 * n**3)


def _cudnn(q: Any, k: Any, v: Any, causal: bool) -> Any:
    from torch.nn.attention import SDPBackend, sdpa_kernel

    with sdpa_kernel([SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION], set_priority=True):
        return gpu_torch().nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)


def _flops(q: Any, k: Any, causal: bool) -> int:
    return 4 * q.numel() * k.shape[2] // (1 + causal)


def attention(shape: tuple[int, ...], causal: bool = False, queries: int | None = None) -> Timing:
    q, k, v = (_random("bfloat16", *shape) for _ in "qkv")
    q = q[:, :, :queries].contiguous()
    ours = functools.partial(stdlib.attention, q, k, v, causal=causal)
    return _beside(ours, "cuDNN", functools.partial(_cudnn, q, k, v, causal), 2**-6, _flops(q, k, causal))


def _bias(s: Any, batch: Any, head: Any, i: Any, j: Any) -> Any:
    return s + (j - i) * np.float32(_SLOPE)


def biased_attention() -> Timing:
    torch, (q, k, v) = gpu_torch(), (_random("bfloat16", *_ATTENTION) for _ in "qkv")
    from torch.nn.attention.flex_attention import flex_attention

    theirs = functools.partial(
        torch.compile(flex_attention), q, k, v, lambda s, b, h, i, j: s + (j - i) * _SLOPE
    )
    ours = functools.partial(stdlib.attention, q, k, v, score=_bias)
    return _beside(ours, "FlexAttention", theirs, 2**-6, _flops(q, k, False))


def attention_gradient() -> Timing:
    torch, (*inputs, cotangent) = gpu_torch(), (_random("bfloat16", *_ATTENTION) for _ in range(4))
    q, k, v = (x.requires_grad_() for x in inputs)

    def ours() -> Any:
        return torch.autograd.grad(stdlib.attention(q, k, v, causal=True), inputs, cotangent)

    def theirs() -> Any:
        return torch.autograd.grad(_cudnn(q, k, v, True), inputs, cotangent)

    return _beside(ours, "cuDNN", theirs, 2**-5, 7 * _flops(q, k, True) // 2)
