"""A ported kernel expects warps of 32 lanes. On a device with fewer, its lanes meet in shared memory."""

from __future__ import annotations

import numpy as np

from forgec.frontend.lowlevel import array_at, native, option, override, target
from forgec.frontend.macros import AbstractValue, Builder, macro
from forgec.intrinsics import position
from forgec.intrinsics.aliases import Array, Mask, Word
from forgec.intrinsics.meta import is_constant
from forgec.intrinsics.position import block_dim, thread_rank
from forgec.intrinsics.wgsl.spelling import lacks

_LANES, _MOST_THREADS = 32, 1024


def are_emulated() -> bool:
    return option("ported") and target("warp_size") < _LANES


@override(position.warp_size, "wgsl")
def _warp_size() -> int:
    return _LANES if are_emulated() else target("warp_size")


def synchronize(mask: Mask) -> None:
    if (is_constant(mask) and mask == 2**_LANES - 1) or refuse_masks():
        native("wide_warp_barrier", None)


def refuse_masks() -> Mask:
    return lacks(
        "warps of 32 lanes, which a ported kernel expects: they are emulated for full masks", np.uint32
    )


def shuffle(word: Word, source: int, mask: Mask) -> Word:
    result = _offer(word, mask)[source]
    _withdraw(mask)
    return result


def vote(flag: bool, mask: Mask) -> Mask:
    words, votes = _offer(np.uint32(flag), mask), np.uint32(0)
    threads = block_dim(0) * block_dim(1) * block_dim(2)
    for lane in range(min(threads - (thread_rank() & -_LANES), _LANES)):
        votes |= words[lane] << lane
    _withdraw(mask)
    return votes


def _offer(word: Word, mask: Mask) -> Array:
    """Gives the warp's words."""
    words = array_at(_start(), _MOST_THREADS, np.uint32)
    words[thread_rank()] = word
    synchronize(mask)
    return words[thread_rank() & -_LANES :]


def _withdraw(mask: Mask) -> None:
    synchronize(mask)
    array_at(_start(), _MOST_THREADS, np.uint32)[thread_rank()] = 0


@macro
def _start(b: Builder) -> AbstractValue:
    from forgec.codegen.wgsl.warps import LANE_WORDS

    return b.allocate(LANE_WORDS)
