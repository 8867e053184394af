"""How large a program may be. Past these, compiling is refused quickly instead of running away."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator

from forgec.errors import CompileError

UNROLL = 4096  # iterations of one unrolled loop, and items of one tuple
SHORT = 256  # a generator expression over a constant number of items is unrolled up to this many
CALL_DEPTH = 100
STEPS = 1_000_000  # expressions and statements, after inlining and unrolling
INTEGER_BITS = 4096  # of a compile-time integer
PYTHON_FRAMES = 20_000


def too_large() -> CompileError:
    return CompileError(
        f"the kernel is too large: it has over {STEPS:,} expressions once calls are inlined and loops unrolled",
        "use a plain `range` loop in place of `fc.unroll` or recursion",
    )


def check_unroll(count: int) -> None:
    if count > UNROLL:
        raise CompileError(
            f"this unrolls {count:,} times, and the limit is {UNROLL:,}",
            "use a plain `range` loop or an array",
        )


_depth_lock = threading.RLock()


@contextlib.contextmanager
def deep_recursion() -> Iterator[None]:
    """Room on Python's stack for deeply nested programs. One thread compiles at a time."""
    with _depth_lock:
        depth = sys.getrecursionlimit()
        sys.setrecursionlimit(depth + PYTHON_FRAMES)
        try:
            yield
        finally:
            sys.setrecursionlimit(depth)
