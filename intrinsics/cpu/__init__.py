"""The intrinsics' bodies for the CPU."""

from forgec.intrinsics.cpu import threads  # noqa: F401
