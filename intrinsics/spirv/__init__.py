"""The intrinsics' bodies for SPIR-V. `backends.opencl.writer` turns each `native` into an instruction."""

from forgec.intrinsics.spirv import atomics, numbers, threads  # noqa: F401
