from typing import NamedTuple

import numpy as np
import pytest
from support import ARCHITECTURES, assemble, run

import forgec as fc


class Ragged(NamedTuple):
    """32 bytes, of which 15 are numbers."""

    flag: np.bool_
    wide: np.float64
    half: np.float16
    inner: tuple[np.int8, np.uint8, np.int16]


class Sparse(NamedTuple):
    first: np.uint8
    wide: np.int64
    last: np.uint16


@fc.kernel
def shuffles(x, out, amount, width: fc.Const[int]):
    t = fc.thread_rank()
    out[0, t] = fc.shuffle(x[t], amount, width=width)
    out[1, t] = fc.shuffle_up(x[t], amount, width=width)
    out[2, t] = fc.shuffle_down(x[t], amount, width=width)
    out[3, t] = fc.shuffle_xor(x[t], amount, width=width)


def sources(count, amount, width):
    t = np.arange(count)
    first, flipped = t - t % width, t ^ amount
    wanted = [first + amount % width, t - amount, t + amount, flipped]
    exists = [
        True,
        (t - amount >= first) & (amount >= 0),
        (t + amount < first + width) & (amount >= 0),
        (flipped < first + width) & (0 <= amount < 32),
    ]
    return np.array([np.where(ok & (lane < count), lane, t) for lane, ok in zip(wanted, exists, strict=True)])


@pytest.mark.parametrize("width", [32, 8])
@pytest.mark.parametrize("block", [(64,), (45,), (5, 3, 4)])
def test_a_lane_with_no_source_keeps_its_value(warp32_device, block, width):
    count = np.prod(block)
    for amount in (0, 1, 5, 16, 31, 32, 35, -1, 2**32 + 1):
        out = np.zeros((4, count), np.int32)
        run(shuffles, np.arange(count, dtype=np.int32), out, amount, width, block=block)
        assert (out == sources(count, amount, width)).all()


@pytest.mark.parametrize("dtype", [np.int8, np.complex128, fc.dtype(Ragged), np.dtype("i8," * 9 + "u1")])
def test_any_type_is_shuffled(warp32_device, dtype):
    x = np.random.default_rng(0).integers(0, 2, (32, np.dtype(dtype).itemsize), np.uint8).view(dtype)[:, 0]
    out = np.zeros((4, 32), dtype)
    run(shuffles, x, out, 3, 32, block=32)
    assert (out == x[sources(32, 3, 32)]).all()


@pytest.mark.parametrize("target", ARCHITECTURES)
@pytest.mark.parametrize("dtype, words", [(np.float32, 1), (fc.dtype(Sparse), 3), (fc.dtype(Ragged), 4)])
def test_a_shuffle_moves_no_padding_and_touches_no_memory(target, dtype, words):
    unchecked = shuffles.with_options(checks=False)  # With checks, the kernel has two versions.
    ptx = assemble(unchecked, np.zeros(32, dtype), np.zeros((4, 32), dtype), 1, 32, target=target)
    assert ptx.count("shfl.sync") == 4 * words
    assert [ptx.count(f"shfl.sync.{mode}") for mode in ("idx", "up", "down", "bfly")] == [words] * 4
    assert ".local" not in ptx and ".shared" not in ptx


@pytest.mark.parametrize("mask", [0xFFFFFFFF, 0x0F3D_B6E5])
def test_a_lane_outside_a_run_time_mask_is_no_source(warp32_device, mask):
    @fc.kernel
    def masked(out, amount, width, mask):
        t = fc.thread_idx()
        if mask >> t % 32 & 1:
            out[0, t] = fc.shuffle(t, amount, mask=mask, width=width)
            out[1, t] = fc.shuffle_up(t, amount, mask=mask, width=width)
            out[2, t] = fc.shuffle_down(t, amount, mask=mask, width=width)
            out[3, t] = fc.shuffle_xor(t, amount, mask=mask, width=width)

    t = np.arange(45)
    for amount, width in [(1, 32), (5, 8), (9, 8), (14, 16), (33, 32)]:
        out, wanted = np.tile(t, (4, 1)), sources(45, amount, width)
        run(masked, out, amount, width, mask, block=45)
        assert (out == np.where(mask >> t % 32 & mask >> wanted % 32 & 1, wanted, t)).all()


def test_masks_split_a_warp(warp32_device):
    @fc.kernel
    def halves(out):
        t = fc.thread_idx()
        if t % 2:
            out[t] = fc.shuffle_down(t, 2, mask=0xAAAAAAAA), fc.ballot(t < 8, mask=0xAAAAAAAA)
        else:
            out[t] = fc.shuffle_xor(t, 1, mask=~0xAAAAAAAA), fc.ballot(t < 8, mask=0x55555555)

    out = np.zeros((32, 2), int)
    run(halves, out, block=32)
    assert out.tolist() == [[min(t + 2, 31), 0xAA] if t % 2 else [t, 0x55] for t in range(32)]


@fc.kernel
def votes(x, out):
    t = fc.thread_idx()
    fc.static_assert(isinstance(fc.ballot(True), np.uint32))
    out[t, :3] = fc.ballot(x[t] > 0), fc.warp_any(x[t] > 0), fc.warp_all(x[t] > 0)
    out[t, 3:] = fc.match_any(x[t]), fc.match_any((x[t], t % 2 == 0)), fc.lanemask_lt()


def test_votes(warp32_device):
    x = np.concatenate([np.zeros(32, int), np.arange(32) % 3 << 40, np.ones(10, int)])
    out = np.zeros((len(x), 6), np.int64)
    run(votes, x, out, block=len(x))
    for t, row in enumerate(out.tolist()):
        warp, lane = x[t - t % 32 :][:32], t % 32
        bits = 1 << np.arange(len(warp))
        same, parity = warp == x[t], np.arange(len(warp)) % 2 == t % 2
        assert row[:3] == [bits @ (warp > 0), warp.any(), warp.all()]
        assert row[3:] == [bits @ same, bits @ (same & parity), 2**lane - 1]


@fc.kernel
def aggregated(x, count, out):
    """Lanes that happen to be together claim their slots with one atomic."""
    t = fc.global_idx()
    if x[t] > 0:
        together = fc.active_mask()
        leader, start = fc.trailing_zeros(together), np.int32(0)
        if fc.lane_idx() == leader:
            start = fc.atomic_add(count, 0, fc.popcount(together))
        out[fc.shuffle(start, leader, mask=together) + fc.popcount(together & fc.lanemask_lt())] = x[t]


@pytest.mark.parametrize("checked", [False, True])
def test_active_mask_names_the_lanes_in_a_branch(device, checked):
    x = np.random.default_rng(0).integers(-50, 50, 300)
    count, out = np.zeros(1, np.int32), np.zeros(300, int)
    with fc.checked(checked):
        run(aggregated, x, count, out, grid=3, block=100)
    assert sorted(out[: count[0]]) == sorted(x[x > 0])


@fc.kernel
def rotate(x):
    slots = fc.shared_array(64, x.dtype)
    t = fc.thread_idx()
    slots[t] = x[t]
    fc.warp_barrier()
    x[t] = slots[t ^ 31]


def test_a_warp_barrier_orders_memory(warp32_device):
    x = np.arange(64)
    run(rotate, x, block=64)
    assert (x == np.arange(64) ^ 31).all()


@pytest.mark.parametrize("target", ARCHITECTURES)
def test_each_vote_is_its_own_instruction(target):
    x = np.zeros(8, int)
    ptx = assemble(votes, x, np.zeros((8, 6), int), target=target)
    assert "vote.sync.ballot" in ptx and "match.any.sync" in ptx
    assert "activemask" in assemble(aggregated, x, np.zeros(1, np.int32), x, target=target)
    assert "bar.warp.sync" in assemble(rotate, x, target=target)


@pytest.mark.parametrize(
    "call, complaint",
    [
        ("fc.shuffle(x[0], 0, width=12)", "power of two"),
        ("fc.shuffle(x, 0)", "a number, a tuple or a struct"),
        ("fc.shuffle_up(x[0], 1.5)", "integer"),
        ("fc.ballot(True, mask=0.5)", "integer"),
    ],
)
def test_a_bad_warp_operation_is_refused(call, complaint):
    with pytest.raises(fc.CompileError, match=f":2: .*{complaint}"):
        fc.from_source(f"def k(x):\n    {call}", "k").compile(np.zeros(8))
