"""Peers in CUDA C++, built by nvcc into shared libraries that are kept in build/bench/."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import importlib.metadata
import shutil
import subprocess
from pathlib import Path
from typing import Any

import forgec as fc
from bench.harness.cases import Missing

_SOURCES = Path(__file__).parents[1] / "peers"
_BUILT = Path(__file__).parents[2] / "build" / "bench"
_FLAGS = ("-O3", "-std=c++17", "-shared", "-Xcompiler=-fPIC,-fvisibility=hidden")
_WHEEL = "nvidia-cuda-cccl"
# What to build for on a machine with no GPU.
_USUAL_TARGET = "sm_90"


def build(name: str, newest_cccl: bool = False) -> Path:
    """Builds bench/peers/NAME.cu with the toolkit's headers or the wheel's, unless it is built already."""
    source, device = _SOURCES / f"{name}.cu", fc.default_device()
    flags = [*_FLAGS, f"-arch={device.target.name if device.name.startswith('cuda') else _USUAL_TARGET}"]
    stem = f"{name}-{hashlib.sha256(source.read_bytes() + ' '.join(flags).encode()).hexdigest()[:12]}"
    library = _BUILT / f"{stem}.so"
    if newest_cccl:
        try:
            wheel = importlib.metadata.distribution(_WHEEL)
        except importlib.metadata.PackageNotFoundError:
            # A library that was built elsewhere needs no headers.
            if built := sorted(_BUILT.glob(f"{stem}-cccl*.so")):
                return built[-1]
            raise Missing(f"{_WHEEL} is not installed") from None
        library = _BUILT / f"{stem}-cccl{wheel.version}.so"
        flags.append(f"-I{wheel.locate_file('nvidia/cu13/include/cccl')}")
    if not library.exists():
        _compile(source, flags, library)
    return library


def _compile(source: Path, flags: list[str], library: Path) -> None:
    if shutil.which("nvcc") is None:
        raise Missing("nvcc is not on the PATH")
    _BUILT.mkdir(parents=True, exist_ok=True)
    partial = library.with_suffix(".partial")
    result = subprocess.run(["nvcc", *flags, source, "-o", partial], capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"nvcc cannot build {source.name}:\n{result.stderr}")
    partial.replace(library)


@functools.cache
def load(name: str, newest_cccl: bool = False) -> ctypes.CDLL:
    return ctypes.CDLL(str(build(name, newest_cccl)))


def call(function: Any, *args: Any) -> None:
    """Calls a function that returns a `cudaError_t`. Tensors and streams are passed as pointers."""
    if status := function(*map(_as_c, args)):
        raise RuntimeError(f"{function.__name__} failed with CUDA error {status}")


def _as_c(value: Any) -> Any:
    if isinstance(value, fc.Stream):
        return ctypes.c_void_p(value.handle)
    if isinstance(value, float):
        return ctypes.c_float(value)
    return ctypes.c_void_p(value.data_ptr()) if hasattr(value, "data_ptr") else value
