"""A training step of `docs/examples/language_model.py`, beside eager torch and `torch.compile`.

Each contender runs in a new process with empty caches, so that its first step includes all its compiling.
`python -m bench.language_model CONTENDER` runs one, and prints its figures as JSON.
Without a GPU the model is tiny, and the figures only show that the benchmark works.
"""

from __future__ import annotations

import functools
import importlib.util
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import forgec as fc
from bench.harness import Case, Missing, Timing

_ROOT = Path(__file__).parents[1]
_CONTENDERS = "forgec", "eager torch", "torch.compile"
_CACHES = "FORGEC_CACHE_DIR", "CUDA_CACHE_PATH", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"
# Vocabulary, width, heads, layers and length. The larger model has 105 million parameters.
_SIZES = {"cuda": (16384, 768, 12, 12, 1024), "cpu": (64, 32, 2, 2, 8)}
_BATCH = {"cuda": 16, "cpu": 1}
_WARM_UP_STEPS, _SAMPLES, _STEPS_IN_SAMPLE = 25, 5, 8
_COMPARED_STEPS = 10
_TOLERANCE = 0.02


def cases() -> Iterator[Case]:
    yield Case("a step, beside eager torch", functools.partial(beside, "eager torch", "step"), floor=1.1)
    yield Case("a step, beside torch.compile", functools.partial(beside, "torch.compile", "step"), 1.0)
    yield Case("the first step, beside eager torch", functools.partial(beside, "eager torch", "first"))
    yield Case(
        "the first step, beside torch.compile", functools.partial(beside, "torch.compile", "first"), 5.0
    )


def beside(peer: str, figure: str) -> Timing:
    ours, theirs = _in_new_process("forgec"), _in_new_process(peer)
    for mine, expected in zip(ours["losses"], theirs["losses"], strict=True):
        if not abs(mine - expected) <= _TOLERANCE * theirs["losses"][0]:
            raise AssertionError(f"the loss is {mine:.3f} where that of {peer} is {expected:.3f}")
    note = f"{ours['parameters']:,} parameters in bfloat16"
    if figure == "step":
        note += (
            f"; the host takes {ours['host'] * 1e3:.1f} ms of it, and the peer's {theirs['host'] * 1e3:.1f}"
        )
    return Timing(ours[figure], peer, theirs[figure], note=note)


@functools.cache
def _in_new_process(contender: str) -> dict:
    if importlib.util.find_spec("torch") is None:
        raise Missing("needs PyTorch")
    command = [sys.executable, "-m", __spec__.name, contender]
    return json.loads(subprocess.check_output(command, cwd=_ROOT).splitlines()[-1])


def _measure(contender: str) -> dict:
    import torch

    example = runpy.run_path(str(_ROOT / "docs" / "examples" / "language_model.py"))
    device = "cuda" if fc.default_device().name.startswith("cuda") else "cpu"
    ops, sizes = example["FORGEC" if contender == "forgec" else "TORCH"], _SIZES[device]
    with torch.device(device):
        model = example["Model"](ops, *sizes).to(torch.bfloat16)
        tokens = torch.randint(sizes[0], (_BATCH[device], sizes[-1] + 1))
    optimiser = ops.optimiser(model.parameters(), rate=3e-4)
    model = torch.compile(model) if contender == "torch.compile" else model
    losses = []

    def timed(steps: int) -> tuple[float, float]:
        """The seconds of a step until the host has queued its work, and until that is done."""
        getattr(torch, device).synchronize()
        start = time.perf_counter()
        losses.extend(example["step"](model, optimiser, tokens) for _ in range(steps))
        queued = time.perf_counter()
        getattr(torch, device).synchronize()
        return (queued - start) / steps, (time.perf_counter() - start) / steps

    _, first = timed(1)
    timed(_WARM_UP_STEPS)
    return {
        "first": first,
        "step": statistics.median(timed(_STEPS_IN_SAMPLE)[1] for _ in range(_SAMPLES)),
        # After a few steps, a full queue would make the host wait.
        "host": statistics.median(timed(1)[0] for _ in range(_SAMPLES)),
        "losses": [loss.item() for loss in losses[:_COMPARED_STEPS]],
        "parameters": sum(p.numel() for p in model.parameters()),
    }


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in _CONTENDERS:
        sys.exit(f"name one of: {', '.join(_CONTENDERS)}")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ.update(dict.fromkeys(_CACHES, folder))
        print(json.dumps(_measure(sys.argv[1])))
