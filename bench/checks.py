"""What run-time checks cost: each kernel beside itself with `checks=False`."""

from __future__ import annotations

import functools
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import forgec as fc
from bench import beginner, rodinia
from bench.harness import Case, Timing, check, device_time, gpu_torch, kernel_time

_GOAL = 0.97
_RODINIA_GOAL = 0.95
_COMPILING_GOAL = 0.87
_PEER = "checks=False"
_TURNS = 3


@fc.kernel
def gather(x, indices, out):
    i = fc.global_idx()
    if i < len(out):
        out[i] = x[indices[i]]


def cases() -> Iterator[Case]:
    yield Case("saxpy, 2^26", lambda: _saxpy(2**26), _GOAL)
    yield Case("stencil, 8192 x 8192", lambda: _stencil(8192), _GOAL)
    yield Case("naive matmul, 2048", lambda: _matmul(2048), _GOAL)
    yield Case("gather, 2^26", lambda: _gather(2**26), _GOAL)
    measure = functools.cache(_rodinia)
    for name in rodinia.NAMES:
        yield Case(f"Rodinia, {name}", functools.partial(measure, name))
    yield Case("Rodinia, geometric mean", lambda: _mean(list(map(measure, rodinia.NAMES))), _RODINIA_GOAL)
    yield Case("Rodinia, compiling a kernel", _compiling, _COMPILING_GOAL)


def _saxpy(n: int) -> Timing:
    x, y = gpu_torch().randn(2, n, device="cuda")
    return _compare(beginner.saxpy, (n,), (256,), (2.5, x, y), 2.5 * x.double() + y, bytes_moved=3 * x.nbytes)


def _stencil(n: int) -> Timing:
    u, out = gpu_torch().randn(2, n, n, device="cuda")
    expected = out.double()
    expected[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1].double() + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return _compare(beginner.stencil, (n, n), (32, 8), (u, out), expected, bytes_moved=2 * u.nbytes)


def _matmul(n: int) -> Timing:
    a, b, c = gpu_torch().randn(3, n, n, device="cuda")
    return _compare(beginner.matmul, (n, n), (16, 16), (a, b, c), a.double() @ b.double(), flops=2 * n**3)


def _gather(n: int) -> Timing:
    torch = gpu_torch()
    x, out = torch.randn(2, n, device="cuda")
    indices = torch.randint(n, (n,), dtype=torch.int32, device="cuda")
    return _compare(gather, (n,), (256,), (x, indices, out), x[indices], bytes_moved=3 * x.nbytes)


def _compare(
    kernel: fc.Kernel, shape: tuple[int, ...], block: tuple[int, ...], args: Any, expected: Any, **work: int
) -> Timing:
    """The last argument is the output."""
    grid = tuple(-(-extent // threads) for extent, threads in zip(shape, block, strict=True))
    out, before = args[-1], args[-1].clone()
    launches = [functools.partial(k[grid, block], *args) for k in (kernel, kernel.with_options(checks=False))]
    for launch in launches:
        out.copy_(before)
        launch()
        check(out, expected, 1e-5)
    return _in_turns(device_time, *launches)._replace(**work)


def _rodinia(name: str) -> Timing:
    gpu_torch()
    with tempfile.TemporaryDirectory() as scratch:
        rodinia.translate(Path(scratch), name)
        checked, unchecked = (rodinia.load(Path(scratch), name) for _ in range(2))
        _drop_checks(unchecked)
        inputs = checked.generate(*checked.LARGE)
        rodinia.verify(checked)
        check(checked.run(*inputs), unchecked.run(*inputs), checked.TOLERANCE)
        return _in_turns(kernel_time, lambda: checked.run(*inputs), lambda: unchecked.run(*inputs))


def _compiling() -> Timing:
    """The processor's mean time from a kernel's source to its PTX, with no cache. It needs no GPU."""
    calls: dict[fc.Kernel, Any] = {}
    launch = fc.Kernel._launch

    def noted(kernel: fc.Kernel, sizes: Any, args: Any, keywords: Any) -> Any:
        if not kernel.__module__.startswith("forgec"):
            calls[kernel] = args
        return launch(kernel, sizes, args, keywords)

    def compile_all(checks: bool) -> list[str]:
        copies = ((kernel.with_options(checks=checks), args) for kernel, args in calls.items())
        return [kernel.compile(*args, target="sm_90").ptx for kernel, args in copies]

    def mean_time(work: Callable[[], object]) -> float:
        start = time.process_time()
        work()
        return (time.process_time() - start) / len(calls)

    with tempfile.TemporaryDirectory() as scratch:
        rodinia.translate(Path(scratch))
        with mock.patch.object(fc.Kernel, "_launch", noted):
            for name in rodinia.NAMES:
                rodinia.verify(rodinia.load(Path(scratch), name))
        with mock.patch.dict(os.environ, FORGEC_CACHE_BYTES="0"):
            return _in_turns(mean_time, lambda: compile_all(True), lambda: compile_all(False))


def _drop_checks(program: ModuleType) -> None:
    for name, value in vars(program).items():
        if isinstance(value, fc.Kernel):
            setattr(program, name, value.with_options(checks=False))


def _in_turns(timer: Callable[[Callable[[], object]], float], *versions: Callable[[], object]) -> Timing:
    """The medians with checks and without. The order alternates, so that a drifting clock favours neither."""
    times: list[list[float]] = [[], []]
    for turn in range(_TURNS):
        for side in (turn % 2, 1 - turn % 2):
            times[side].append(timer(versions[side]))
    return Timing(statistics.median(times[0]), _PEER, statistics.median(times[1]))


def _mean(timings: list[Timing]) -> Timing:
    return Timing(
        statistics.geometric_mean(each.seconds for each in timings),
        _PEER,
        statistics.geometric_mean(each.peer_seconds or 0 for each in timings),
    )
