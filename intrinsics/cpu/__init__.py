"""The intrinsics' bodies for the CPU."""

from forgec.intrinsics.cpu import marks, numbers, threads  # noqa: F401
