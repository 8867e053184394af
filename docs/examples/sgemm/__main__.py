"""Checks and times every rung, and `stdlib.matmul`. With a CUDA build of PyTorch, it times cuBLAS too."""

import argparse
import importlib
import importlib.util
from pathlib import Path

import numpy as np

import forgec as fc

# The rungs have no edge cases: every side must be a multiple of the largest tile.
MULTIPLE = 128


def rungs():
    for path in sorted(Path(__file__).parent.glob("rung*.py")):
        yield path.stem.partition("_")[2].replace("_", " "), importlib.import_module(path.stem).sgemm
    yield "stdlib.matmul", lambda A, B, C: fc.stdlib.matmul(A, B, out=C)


def cublas_seconds(A, B, C):
    if not A.device.name.startswith("cuda") or importlib.util.find_spec("torch") is None:
        return None
    import torch

    if not torch.cuda.is_available():
        return None
    torch.set_float32_matmul_precision("highest")
    return fc.benchmark(lambda a, b, c: torch.mm(a, b, out=c), *map(torch.from_dlpack, (A, B, C))).median


def climb(n):
    """Gives each rung's TFLOP/s, and that of cuBLAS where it is here."""
    a, b = np.random.default_rng(0).standard_normal((2, n, n), np.float32)
    expected, A, B, C = a @ b, fc.to_device(a), fc.to_device(b), fc.empty((n, n), np.float32)
    work, rates = 2e-12 * n**3, {}
    if seconds := cublas_seconds(A, B, C):
        rates["cuBLAS"] = work / seconds
        print(f"{'cuBLAS':18}{rates['cuBLAS']:8.3f} TFLOP/s")
    for name, sgemm in rungs():
        C[...] = np.nan
        rates[name] = work / fc.benchmark(sgemm, A, B, C, samples=7).median
        if not np.abs(C.numpy() - expected).max() < 1e-4 * np.abs(expected).max():
            raise SystemExit(f"{name} gives a wrong result")
        share = f"{rates[name] / rates['cuBLAS']:8.1%} of cuBLAS" if seconds else ""
        print(f"{name:18}{rates[name]:8.3f} TFLOP/s{share}", flush=True)
    return rates


def plot(rates, title, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes, ours = figure.subplots(), {name: rate for name, rate in rates.items() if name != "cuBLAS"}
    bars = axes.barh(list(ours), list(ours.values()))
    axes.bar_label(bars, fmt="%.1f", padding=3, bbox={"color": "white", "pad": 1})
    if "cuBLAS" in rates:
        axes.axvline(rates["cuBLAS"], color="grey", linestyle="--", label=f"cuBLAS: {rates['cuBLAS']:.1f}")
        axes.legend(loc="upper right", framealpha=1)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set(xlabel="TFLOP/s", title=title)
    figure.savefig(path, dpi=100)


def main():
    device = fc.default_device()
    parser = argparse.ArgumentParser("python docs/examples/sgemm", description=__doc__)
    parser.add_argument("--size", type=int, default=256 if device.is_host else 4096)
    parser.add_argument("--plot", type=Path, metavar="PNG", help="needs matplotlib")
    options = parser.parse_args()
    if options.size <= 0 or options.size % MULTIPLE:
        parser.error(f"--size must be a positive multiple of {MULTIPLE}")
    rates = climb(options.size)
    if options.plot:
        plot(rates, f"float32, n = {options.size}, on {device.model}", options.plot)


if __name__ == "__main__":
    main()
