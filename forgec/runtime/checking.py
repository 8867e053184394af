"""Whether kernels are compiled with checks."""

from __future__ import annotations

import contextlib
import contextvars
import os
from collections.abc import Iterator

CHECKED = contextvars.ContextVar(
    "forgec checked", default=os.environ.get("FORGEC_CHECK", "") not in ("", "0")
)


def is_checked() -> bool:
    """Whether checked mode is on. Inside a kernel, this is known at compile time."""
    return CHECKED.get()


@contextlib.contextmanager
def checked(enabled: bool = True) -> Iterator[None]:
    """Inside this block, launches check bounds and promises. `FORGEC_CHECK=1` does so everywhere."""
    token = CHECKED.set(enabled)
    try:
        yield
    finally:
        CHECKED.reset(token)
