"""The intrinsics' bodies for the CPU."""

from forgec.intrinsics.cpu import numbers, threads  # noqa: F401
