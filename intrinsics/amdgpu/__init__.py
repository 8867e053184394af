"""The intrinsics' bodies for AMD GPUs."""

from forgec.intrinsics.amdgpu import atomics, numbers, threads  # noqa: F401
