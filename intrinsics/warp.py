"""Exchanging values between the lanes of a warp. Every lane in `mask` makes the same call."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from forgec.frontend.lowlevel import abstract, bounded, intrinsic, like_first, refuse
from forgec.frontend.macros import AbstractValue, Builder, Static, macro, memory, pack, type_of
from forgec.intrinsics.aliases import Element, Mask, Number, Word
from forgec.intrinsics.bits import trailing_zeros
from forgec.intrinsics.meta import integer, is_constant, sizeof, typeof, unroll
from forgec.intrinsics.position import block_size, lane_idx, thread_rank, warp_size
from forgec.ir.operations import Effect
from forgec.passes.differentiation.rules import masked, transposes
from forgec.runtime.checking import is_checked

# How a shuffle finds its source: at a lane, a distance below or above, or across a butterfly (an xor).
Mode = Literal["idx", "up", "down", "bfly"]


@abstract
def shuffle_word(word: Word, source: int, mask: Mask) -> Word:
    """The uint32 that lane `source` gives, which is in `mask`."""


def shuffle_words(words: Any, source: int, mask: Mask) -> Any:
    return tuple(shuffle_word(word, source, mask) for word in words)


@intrinsic(Effect.COLLECTIVE, returns=lambda flag, mask: mask.type)
@abstract
def vote(flag: bool, mask: Mask) -> Mask:
    """The lanes in `mask` whose flag is set."""


@intrinsic(Effect.COLLECTIVE)
@abstract
def synchronize_lanes(mask: Mask) -> None:
    """Waits for the lanes in `mask`, and orders memory among them."""


@intrinsic(Effect.COLLECTIVE, returns=lambda word, mask: mask.type)
@abstract
def match_word(word: Word, mask: Mask) -> Mask:
    """The lanes in `mask` that give the same uint32."""


@intrinsic(Effect.COLLECTIVE, returns=lambda word, mask: mask.type)
def match_byte(word: Word, mask: Mask) -> Mask:
    return match_word(word, mask)


@intrinsic(Effect.COLLECTIVE, returns=lambda site, mask: mask.type)
@abstract
def converged_lanes(site: int, mask: Mask) -> Mask:
    """The lanes that reach this call together, in `mask`'s type. Each call has its own `site`."""


@intrinsic(Effect.COLLECTIVE, returns=like_first)
def shuffle_from(value: Element, mode: Mode, operand: int, limit: int, mask: Mask) -> Element:
    """The number, tuple or struct of the lane that `source_lane` names, which is in `mask`."""
    return from_words(shuffle_by_mode(to_words(value), mode, operand, limit, mask), value)


def shuffle_by_mode(words: tuple[Word, ...], mode: Mode, operand: int, limit: int, mask: Mask) -> Any:
    """A target whose instruction finds the source lane itself overrides this."""
    return shuffle_words(words, source_lane(mode, operand, limit), mask)


def source_lane(mode: Mode, operand: int, limit: int) -> int:
    """The lane that a shuffle reads, as in PTX's `shfl.sync`. `operand` is from 0 up to the warp's size.

    `limit` is the first lane that "up" may read, or the last that the other modes may. Past it, a lane reads
    itself.
    """
    lane = lane_idx()
    if mode == "up":
        source = lane - operand
    elif mode == "down":
        source = lane + operand
    else:
        source = lane ^ operand if mode == "bfly" else operand
    exists = source >= limit if mode == "up" else source <= limit
    return bounded(source if exists else lane, 0, warp_size() - 1)


def active_mask() -> Mask:
    """The lanes that run this call together."""
    return converged_lanes(_call_site(), _lanes(None))


def shuffle(value: Element, lane: int, *, mask: Mask = None, width: int | None = None) -> Element:
    """The number, tuple or struct that another lane gives. `width` splits the warp into groups."""
    size = _group_size(width)
    source = (lane_idx() & -size) + (lane_number(lane, "the lane") & (size - 1))
    return _shuffle(value, "idx", source, _last_lane(warp_size()), mask)


def shuffle_up(value: Element, delta: int, *, mask: Mask = None, width: int | None = None) -> Element:
    """The value from `delta` lanes below. A lane with no source keeps its own."""
    delta = _distance(lane_number(delta, "the distance"))
    return _shuffle(value, "up", delta, lane_idx() & -_group_size(width), mask)


def shuffle_down(value: Element, delta: int, *, mask: Mask = None, width: int | None = None) -> Element:
    """The value from `delta` lanes above. A lane with no source keeps its own."""
    delta = _distance(lane_number(delta, "the distance"))
    return _shuffle(value, "down", delta, _last_lane(_group_size(width)), mask)


def shuffle_xor(value: Element, bits: int, *, mask: Mask = None, width: int | None = None) -> Element:
    """The value from the lane whose index differs in `bits`. As in CUDA, a later group is no source."""
    bits = _distance(lane_number(bits, "the bits"))
    return _shuffle(value, "bfly", bits, _last_lane(_group_size(width)), mask)


def ballot(flag: bool, *, mask: Mask = None) -> Mask:
    """The lanes whose flag is true, as an unsigned integer with a bit for each lane."""
    return vote(bool(flag), _lanes(mask))


def warp_any(flag: bool, *, mask: Mask = None) -> bool:
    """Whether any lane's flag is true."""
    return ballot(flag, mask=mask) != 0


def warp_all(flag: bool, *, mask: Mask = None) -> bool:
    """Whether every lane's flag is true."""
    return ballot(not flag, mask=mask) == 0


def match_any(value: Element, *, mask: Mask = None) -> Mask:
    """The lanes whose value has the same bits as this one's."""
    same = lanes = _lanes(mask)
    for word in to_words(value):
        same &= match_byte(word, lanes) if sizeof(typeof(value)) == 1 else match_word(word, lanes)
    return same


def match_all(value: Element, *, mask: Mask = None) -> tuple[Any, bool]:
    """`(mask, True)` if every lane's value has the same bits, and else `(0, False)`."""
    same = match_any(value, mask=mask)
    agree = warp_all(same == vote(True, _lanes(mask)), mask=mask)
    return same if agree else mask_type()(0), agree


def lanemask_lt() -> Mask:
    """The lanes below this one."""
    return (mask_type()(1) << lane_idx()) - 1


def warp_barrier(mask: Mask = None) -> None:
    """Waits for the lanes in `mask`, and makes their writes visible to each other."""
    synchronize_lanes(_lanes(mask))


def mask_type() -> Any:
    return np.uint64 if warp_size() > 32 else np.uint32


def _lanes(mask: Mask) -> Mask:
    everyone = 2 ** warp_size() - 1
    if mask is None or (isinstance(mask, int) and is_constant(mask)):
        return mask_type()(everyone if mask is None else mask & everyone)
    return mask_type()(integer(mask, "the mask"))


def _group_size(width: int | None) -> int:
    if width is None:
        return warp_size()
    if is_constant(width) and (not 0 < width <= warp_size() or width & (width - 1)):
        refuse(f"width must be a power of two up to {warp_size()}, not {width}")
    if is_checked():
        assert 0 < width <= warp_size() and width & (width - 1) == 0, f"width {width} is no power of two"
    return integer(width, "the width")


@macro
def _call_site(b: Builder) -> AbstractValue:
    """A number that no other call in this kernel has."""
    return Static(next(b.numbers))


@macro
def to_words(b: Builder, value: AbstractValue) -> AbstractValue:
    return pack(memory.to_words(b, value, type_of(value)))


@macro
def from_words(b: Builder, words: AbstractValue, model: AbstractValue) -> AbstractValue:
    return memory.from_words(b, words.items, type_of(model))


def lane_number(number: int, what: str) -> int:
    """A shuffle's lane or distance. A target whose warps are often narrower than 32 overrides this."""
    return integer(number, what)


def _distance(lanes: int) -> int:
    """One that leaves the warp gives no lane a source, so it acts as 0 does."""
    return lanes if 0 <= lanes < warp_size() else 0


def _last_lane(size: int) -> int:
    """The last lane of this one's group of `size`. A block's last warp may be short."""
    return min(lane_idx() | (size - 1), block_size() - 1 - (thread_rank() & -warp_size()))


def _shuffle(value: Element, mode: Mode, operand: int, limit: int, mask: Mask) -> Element:
    typeof(value)  # Refuses what is no number, tuple or struct, before the operation asks for its type.
    lanes = _lanes(mask)
    if is_constant(lanes) and lanes == _lanes(None):
        return shuffle_from(value, mode, operand, limit, lanes)
    # No mode skips the lanes outside a mask, so the source is computed here.
    source = source_lane(mode, operand, limit)
    return shuffle_from(value, "idx", source if lanes >> source & 1 else lane_idx(), warp_size() - 1, lanes)


def _total(value: Number) -> Number:
    """The sum over a whole warp, in each of its lanes."""
    for step in unroll(range(warp_size().bit_length() - 1)):
        value += shuffle_from(value, "bfly", 1 << step, warp_size() - 1, _lanes(None))
    return value


masked(vote, synchronize_lanes, match_word, match_byte, shuffle_from)


@transposes(synchronize_lanes, is_barrier=True)
def _synchronize_backwards(cotangents: Any, mask: Mask) -> None:
    vote(True, mask)  # A lane that is still in its forward sweep learns so from this.
    synchronize_lanes(mask)


@transposes(shuffle_from)
def _shuffle_backwards(
    cotangents: Any, value: Element, mode: Mode, operand: int, limit: int, mask: Mask
) -> Any:
    """Each lane gets the sum over the lanes that read it."""
    present, lane, last = vote(True, mask), lane_idx(), warp_size() - 1
    source = source_lane(mode, operand, limit)

    def plus(totals: Any, more: Any, is_wanted: bool) -> Any:
        return tuple(x + y if is_wanted else x for x, y in zip(totals, more, strict=True))

    def hear(totals: Any, reader: int) -> Any:
        theirs, their_source = shuffle_from((cotangents, np.int32(source)), "idx", reader, last, mask)
        return plus(totals, theirs, (their_source == lane) & (reader != lane))

    zeros = tuple(typeof(each)(0) for each in cotangents)
    totals = plus(zeros, cotangents, source == lane)
    if is_constant(operand) or _is_uniform(operand, present, mask):
        if mode != "idx":  # Only one other lane can have read this one.
            reader = lane + operand if mode == "up" else lane - operand if mode == "down" else lane ^ operand
            return hear(totals, reader if 0 <= reader <= last and present >> reader & 1 else lane)
        if present == _lanes(None) and _is_uniform(source, present, mask):
            return plus(zeros, tuple(_total(each) for each in cotangents), source == lane)
    for reader in range(warp_size()):
        if present >> reader & 1:
            totals = hear(totals, reader)
    return totals


def _is_uniform(number: int, present: Mask, mask: Mask) -> bool:
    first = shuffle_from(np.int32(number), "idx", trailing_zeros(present), warp_size() - 1, mask)
    return vote(number != first, mask) == 0
