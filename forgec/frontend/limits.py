"""How large a program may be. Past these, compiling is refused quickly instead of running away."""

from __future__ import annotations

import contextlib
import gc
import sys
import threading
from collections.abc import Iterator

from forgec.errors import CompileError

UNROLL = 4096  # iterations of one unrolled loop, and items of one tuple
NUMBERS = 65_536  # in one tuple or struct, counting those nested in it
SHORT = 256  # a generator expression over a constant number of items is unrolled up to this many
CALL_DEPTH = 100
STEPS = 1_000_000  # expressions, statements and the operations they make, after inlining and unrolling
CHECKED_FACTOR = 4  # checks add steps, and a kernel that fits without them should fit with them
INTEGER_BITS = 4096  # of a compile-time integer
CHARACTERS = 65_536  # of a compile-time string
PYTHON_FRAMES = 20_000


def too_large() -> CompileError:
    return CompileError(
        f"the kernel is too large: over {STEPS:,} operations once calls are inlined and loops unrolled",
        "use a plain `range` loop in place of `fc.unroll` or recursion",
    )


def check_bits(count: int) -> None:
    if count > INTEGER_BITS:
        raise CompileError(f"this constant has over {INTEGER_BITS:,} bits", "compute it as a float")


def check_text(length: float) -> None:
    if length > CHARACTERS:
        raise CompileError(f"this text is over {CHARACTERS:,} characters long")


def check_numbers(count: int) -> None:
    if count > NUMBERS:
        raise CompileError(f"this value has over {NUMBERS:,} numbers in it", "use an array")


def check_unroll(count: int) -> None:
    if count > UNROLL:
        raise CompileError(
            f"this unrolls {count:,} times, and the limit is {UNROLL:,}",
            "use a plain `range` loop or an array",
        )


_depth_lock = threading.RLock()


@contextlib.contextmanager
def deep_recursion() -> Iterator[None]:
    """Room on Python's stack for deeply nested programs. One thread compiles at a time.

    The garbage collector rests meanwhile, since nearly all that is made stays alive to the end.
    """
    with _depth_lock:
        depth, collecting = sys.getrecursionlimit(), gc.isenabled()
        sys.setrecursionlimit(depth + PYTHON_FRAMES)
        gc.disable()
        try:
            yield
        finally:
            sys.setrecursionlimit(depth)
            if collecting:
                gc.enable()
