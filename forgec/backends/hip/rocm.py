"""The two files that compiling takes from ROCm: a linker, and the library of mathematical functions."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from forgec.errors import CompileError, DeviceError


def _root() -> Path:
    return Path(os.environ.get("ROCM_PATH") or "/opt/rocm")


def ocml() -> bytes:
    for folder in ("amdgcn", "lib/amdgcn", "lib/llvm/amdgcn"):
        if (path := _root() / folder / "bitcode" / "ocml.bc").is_file():
            return path.read_bytes()
    raise DeviceError(
        f"this kernel needs ocml.bc, which is not under {_root()}: "
        "install rocm-device-libs, or set ROCM_PATH to where it is"
    )


def find_linker() -> str:
    folders = os.pathsep.join(str(_root() / folder) for folder in ("llvm/bin", "bin"))
    linker = shutil.which("ld.lld", path=folders) or shutil.which("ld.lld")
    if linker is None:
        raise DeviceError(
            f"AMD targets need the linker ld.lld, which is neither under {_root()} nor on PATH: "
            "install ROCm or lld, or set ROCM_PATH"
        )
    return os.path.abspath(linker)


def link(code: bytes, *flags: str) -> bytes:
    """The code object for a relocatable object, or for bitcode."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.o").write_bytes(code)
        command = [find_linker(), "-shared", "--no-undefined", *flags, "kernel.o", "-o", "linked"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode:
            reason = done.stderr.partition("PLEASE submit")[0].strip()
            hint = "check any inline assembly, which also needs ld.lld 22 or later"
            raise CompileError(f"ld.lld rejects this kernel:\n{reason}", hint)
        (result,) = Path(folder).glob("linked*")
        return result.read_bytes()
