"""The WebGPU backend beside the CUDA backend, on the same GPU, and what a launch costs on each."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import forgec as fc
from bench.harness import Case, Missing, Timing, check, time_batches
from forgec import stdlib

_LENGTH = 2**26
_DEVICES = "webgpu", "cuda"
# WebGPU has no events, so the host times both backends. Each batch ends with a wait for every device.
_BATCH, _SAMPLES = 200, 7


@fc.kernel
def increment(x: Any) -> None:
    x[fc.thread_idx()] += 1


def cases() -> Iterator[Case]:
    for name, call, oracle, arrays, goal in (
        ("map", lambda x, y, out: stdlib.map(operator.add, x, y, out=out), operator.add, 3, 0.8),
        ("sum", lambda x, y, out: stdlib.sum(x), lambda x, y: x.sum(dtype=float), 1, 0.8),
        ("scan", lambda x, y, out: stdlib.scan(x, out=out), lambda x, y: x.cumsum(dtype=float), 2, 0.55),
    ):
        yield Case(f"{name} float32, 2^26", functools.partial(_primitive, call, oracle, arrays), goal)
    yield Case("a launch of one small block", _launch)


def _primitive(call: Callable[..., Any], oracle: Callable[..., Any], arrays: int) -> Timing:
    x, y = np.random.default_rng(0).random((2, _LENGTH), np.float32)
    expected, works = oracle(x, y), []
    for device in _DEVICES:
        first = _moved(x, device)
        works.append(functools.partial(call, first, _moved(y, device), first.copy()))
        check(works[-1]().numpy(), expected, 1e-5)
    return _compare(works, arrays * x.nbytes)


def _launch() -> Timing:
    counts = [_moved(np.zeros(32, np.int32), device) for device in _DEVICES]
    timing = _compare([functools.partial(increment[1, 32], x) for x in counts])
    for x in counts:
        check(x.numpy(), np.full(32, _BATCH * (_SAMPLES + 1)))
    return timing


def _compare(works: list[Any], *bytes_moved: int) -> Timing:
    """The first batch of each only warms up."""
    batches = ([[work] * _BATCH] * (_SAMPLES + 1) for work in works)
    ours, theirs = (float(np.median(times[1:])) for times in time_batches(*batches))
    return Timing(ours, "CUDA backend", theirs, *bytes_moved)


def _moved(x: np.ndarray, device: str) -> Any:
    try:
        return fc.to_device(x, device=device)
    except (fc.DeviceError, ValueError) as error:
        raise Missing(str(error)) from None
