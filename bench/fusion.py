"""Fused functions as people write them, beside a copy, `torch.compile`, eager torch and cuBLASLt.

Every call allocates its result, and the host's time counts. `python -m bench.fusion` times the first call of
a function beside `torch.compile`'s, each in a new process with empty caches, and works on the CPU too.
"""

from __future__ import annotations

import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

import forgec as fc
from bench.harness import Case, Missing, Timing, check, gpu_torch, time_in_turns
from forgec import stdlib

Call = Callable[..., Any]

_SHAPES = (2**20, 64), (32768, 4096), (1024, 128256)
# Of the largest expected value. A bfloat16 formula rounds each of its steps.
_TOLERANCES = {"float32": 1e-5, "bfloat16": 2**-4}


def softmax(x: Any, gain: Any) -> Any:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def layer_norm(x: Any, gain: Any) -> Any:
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain


def gated_norm(x: Any, gain: Any) -> Any:
    y = x * gain / (1 + np.exp(-x))
    return y / np.sqrt((y * y).mean(-1, keepdims=True) + 1e-6)


def stencil(x: Any) -> Any:
    return x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:] - 4 * x[1:-1, 1:-1]


def layer(x: Any, weights: Any, bias: Any) -> Any:
    return np.maximum(x @ weights.T + bias, 0)


def _torch_softmax(x: Any, gain: Any) -> Any:
    powers = (x - x.amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True)


def _torch_layer_norm(x: Any, gain: Any) -> Any:
    return (x - x.mean(-1, keepdim=True)) / (x.var(-1, correction=0, keepdim=True) + 1e-5).sqrt() * gain


def _torch_gated_norm(x: Any, gain: Any) -> Any:
    y = x * gain / (1 + (-x).exp())
    return y / ((y * y).mean(-1, keepdim=True) + 1e-6).sqrt()


IN_TORCH = {softmax: _torch_softmax, layer_norm: _torch_layer_norm, gated_norm: _torch_gated_norm}


def cases() -> Iterator[Case]:
    for formula, dtype, shape in itertools.product(IN_TORCH, _TOLERANCES, _SHAPES):
        name, is_long = f"{formula.__name__}, {dtype}, {shape[0]} × {shape[1]}", shape == _SHAPES[-1]
        measure = partial(_rows, formula, dtype, shape)
        yield Case(name, partial(measure, "a copy"), *((0.95, 0.8) if is_long else (0.98, 0.92)))
        yield Case(f"{name}, compiled", partial(measure, "torch.compile"), 1.5 if is_long else 1, 0.95)
    yield Case("gated_norm, 32 × 128", partial(_small, (32, 128)), 4, 1.5)
    yield Case("bfloat16 product with bias and ReLU, 4096³", partial(_layer, 4096), 1, 0.95)
    yield Case("five-point stencil, 32768 × 4096", partial(_stencil, (32768, 4096)), 0.95, 0.88)


def _rows(formula: Call, dtype: str, shape: tuple[int, int], peer: str) -> Timing:
    return _beside_both(formula, dtype, shape)[peer]


@cache
def _beside_both(formula: Call, dtype: str, shape: tuple[int, int]) -> dict[str, Timing]:
    """One measurement serves two cases."""
    torch, theirs = gpu_torch(), IN_TORCH[formula]
    tensors = _normal(dtype, shape, shape[-1:])
    fused = _checked(formula, tensors, theirs(*(each.float() for each in tensors)), _TOLERANCES[dtype])
    if fused().dtype.name != dtype:
        raise Missing("needs ml_dtypes 0.7, since with older ones a Python float makes the result float32")
    torch.compiler.reset()  # It gives up on a function after a few shapes and types.
    compiled = partial(torch.compile(theirs, dynamic=False), *tensors)
    seconds, *others = time_in_turns(fused, tensors[0].clone, compiled)
    peers = zip(("a copy", "torch.compile"), others, strict=True)
    return {peer: Timing(seconds, peer, theirs, 2 * tensors[0].nbytes) for peer, theirs in peers}


def _small(shape: tuple[int, int]) -> Timing:
    tensors = _normal("float32", shape, shape[-1:])
    work = partial(_torch_gated_norm, *tensors)
    return _beside("eager torch", work, _checked(gated_norm, tensors, work(), _TOLERANCES["float32"]))


def _layer(side: int) -> Timing:
    x, weights, bias = tensors = _normal("bfloat16", (side, side), (side, side), (side,))
    work = partial(gpu_torch()._addmm_activation, bias, x, weights.T)
    timing = _beside("cuBLASLt", work, _checked(layer, tensors, work().float(), 2**-6))
    return timing._replace(flops=2 * side**3)


def _stencil(shape: tuple[int, int]) -> Timing:
    (x,) = tensors = _normal("float32", shape)
    timing = _beside("a copy", x.clone, _checked(stencil, tensors, stencil(x), 1e-6))
    return timing._replace(bytes_moved=2 * x.nbytes)


def _normal(dtype: str, *shapes: tuple[int, ...]) -> list[Any]:
    torch, device = gpu_torch(), fc.default_device().name
    return [torch.randn(shape, dtype=getattr(torch, dtype), device=device) for shape in shapes]


def _checked(formula: Call, tensors: list[Any], expected: Any, tolerance: float) -> Call:
    """The fused call, on copies of the tensors."""
    fused = partial(stdlib.fuse(formula), *map(fc.to_device, tensors))
    for _ in range(3):  # The third call is a replay.
        check(gpu_torch().from_dlpack(fused()).float(), expected, tolerance)
    return fused


def _beside(peer: str, work: Call, fused: Call) -> Timing:
    seconds, peer_seconds = time_in_turns(fused, work)
    return Timing(seconds, peer, peer_seconds)


def _first_call(contender: str) -> float:
    import torch

    tensors = [torch.randn(shape, device=fc.default_device().name) for shape in ((1024, 4096), (4096,))]
    start = time.perf_counter()
    function = stdlib.fuse(gated_norm) if contender == "forgec" else torch.compile(_torch_gated_norm)
    result = function(*tensors).cpu()
    seconds = time.perf_counter() - start
    check(result, _torch_gated_norm(*tensors).cpu(), _TOLERANCES["float32"])
    return seconds


def _compare_first_calls() -> None:
    for contender in ("forgec", "torch.compile"):
        with tempfile.TemporaryDirectory() as empty:
            names = "FORGEC_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"
            command = [sys.executable, "-m", "bench.fusion", contender]
            subprocess.run(command, env=os.environ | dict.fromkeys(names, empty), check=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(f"The gated norm's first call with {sys.argv[1]}: {_first_call(sys.argv[1]):.2f} s")
    else:
        _compare_first_calls()
