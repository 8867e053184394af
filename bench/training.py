"""Forward and backward together, as a training step takes them, beside `torch.compile`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from bench.fusion import IN_TORCH, gated_norm
from bench.harness import Case, Timing, check, gpu_torch, kernel_time, time_in_turns
from forgec import stdlib

_NORM_SHAPES = ((2**20, 64), (32768, 4096), (1024, 128256))
_LOGITS = 8192, 128256


def cases() -> Iterator[Case]:
    for shape in _NORM_SHAPES:
        name = f"gated RMS norm with its gradient, {shape[0]} × {shape[1]}"
        yield Case(name, functools.partial(_on_gpu, norm, shape), 1.4, floor=1)
    name = f"cross-entropy with its gradient, bfloat16, {_LOGITS[0]} × {_LOGITS[1]}"
    yield Case(name, functools.partial(_on_gpu, cross_entropy, _LOGITS), 1.4, floor=1)


def norm(torch: Any, shape: tuple[int, int], device: str) -> tuple[Any, ...]:
    """forgec's function, torch's, their arguments, and the tolerance."""
    args = [torch.randn(each, device=device, requires_grad=True) for each in (shape, shape[1:])]
    return stdlib.fuse(gated_norm), IN_TORCH[gated_norm], args, 1e-4


def cross_entropy(torch: Any, shape: tuple[int, int], device: str) -> tuple[Any, ...]:
    def by_torch(logits: Any, targets: Any) -> Any:
        return torch.nn.functional.cross_entropy(logits.float(), targets, reduction="none").to(logits.dtype)

    logits = torch.randn(shape, dtype=torch.bfloat16, device=device, requires_grad=True)
    return stdlib.cross_entropy, by_torch, [logits, torch.randint(shape[1], shape[:1], device=device)], 1e-2


def steps(
    torch: Any, functions: Sequence[Any], args: Sequence[Any], tolerance: float
) -> list[Callable[[], Any]]:
    """A training step with each of two functions, whose results and gradients have to agree."""
    parameters = [each for each in args if each.requires_grad]
    cotangent = torch.randn_like(functions[0](*args))

    def step(function: Callable[..., Any]) -> tuple[Any, ...]:
        result = function(*args)
        return result.detach(), *torch.autograd.grad(result, parameters, cotangent)

    for found, expected in zip(*map(step, functions), strict=True):
        check(found.float(), expected.float(), tolerance)
    return [functools.partial(step, function) for function in functions]


def _on_gpu(problem: Callable[..., tuple[Any, ...]], shape: tuple[int, int]) -> Timing:
    torch = gpu_torch()
    ours, theirs, args, tolerance = problem(torch, shape, "cuda")
    works = steps(torch, (ours, torch.compile(theirs, dynamic=False)), args, tolerance)
    seconds, peer_seconds = time_in_turns(*works)
    # Where these are far below the whole, the host is what limits it.
    note = "kernels alone: {:.0f} and {:.0f} µs".format(*(1e6 * kernel_time(work) for work in works))
    return Timing(seconds, "torch.compile", peer_seconds, note=note)
