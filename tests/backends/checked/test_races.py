"""Checked mode on the CPU finds races, and leaves correct synchronisation alone."""

import re

import numpy as np
import pytest
from support import place, run

import forgec as fc


@pytest.fixture(autouse=True)
def checked():
    with fc.checked():
        yield


def finds(pattern, kernel, *args, grid=1, block=64):
    """Launches on NumPy arrays, so on the CPU, and gives the report."""
    with pytest.raises(fc.KernelError, match=pattern) as caught:
        kernel[grid, block](*args)
    assert "hint: " in str(caught.value)
    return str(caught.value)


@fc.kernel
def tree_sum(x, out, omit: fc.Const[str]):
    t, partial = fc.thread_idx(), fc.shared_array(64, np.int64)
    partial[t] = x[fc.global_idx()]
    if omit != "first":
        fc.barrier()
    for step in (32, 16, 8, 4, 2, 1):
        if t < step:
            partial[t] += partial[t + step]
        if omit != "warp":
            fc.warp_barrier()
    if t == 0:
        out[fc.block_idx()] = partial[0]


def test_barriers_and_warp_barriers_order_shared_memory(warp32_device):
    x, out = np.arange(640), np.zeros(10, int)
    run(tree_sum, x, out, "", grid=10, block=64)
    assert (out == x.reshape(10, 64).sum(axis=1)).all()


def test_a_removed_barrier_is_caught():
    finds("shared memory that nothing has written", tree_sum, np.arange(64), np.zeros(1, int), "first")


def test_shuffles_and_lockstep_order_nothing():
    finds("data race in shared memory", tree_sum, np.arange(64), np.zeros(1, int), "warp")

    @fc.kernel
    def pass_on(x):
        t = fc.thread_idx()
        x[t] = t
        fc.shuffle(t, 0)
        x[32 + t] = x[t ^ 1]

    finds("data race in global memory", pass_on, np.zeros(64), block=32)


def test_a_report_names_both_lines_blocks_and_threads():
    @fc.kernel
    def collide(x):
        if fc.global_idx() == 70:
            x[0] = 1
        if fc.global_idx() == 197:
            x[1] = x[0]

    report = finds("data race in global memory", collide, np.zeros(2), grid=4)
    assert re.match(rf"{place(collide, 'x[1] =')}: .*read \(block 3, thread 5\)", report)
    assert re.search(rf"write at {place(collide, 'x[0] = 1')} \(block 1, thread 6\)", report)


@fc.kernel
def reuse(x, second_barrier: fc.Const[bool], mask):
    t, tile = fc.thread_idx(), fc.shared_array(64, np.int32)
    tile[t] = t
    fc.barrier()
    x[t] = tile[63]
    if second_barrier:
        fc.barrier()
    elif mask is not None and mask >> fc.lane_idx() & 1:
        fc.warp_barrier(mask)
    tile[t] = 0


@pytest.mark.parametrize("mask", [None, 0xFFFFFFFF, 0x80000001])
def test_a_write_after_many_reads_needs_a_barrier(mask):
    reuse[1, 64](np.zeros(64), True, mask)
    finds("this write .* after the read", reuse, np.zeros(64), False, mask)


def test_a_warp_barrier_orders_only_its_mask():
    @fc.kernel
    def halves(x, distance):
        t = fc.thread_idx()
        x[t] = t
        fc.warp_barrier(0xFFFF << (t & 16))
        x[32 + t] = x[t ^ distance]

    halves[1, 32](np.zeros(64), 8)
    finds("data race", halves, np.zeros(64), 16, block=32)


@fc.kernel
def last_block_sums(x, partials, counter, out, how: fc.Const[str]):
    t, last = fc.thread_idx(), fc.shared_array(1, np.bool_)
    partials[fc.global_idx()] = x[fc.global_idx()]
    if how == "everyone fences":
        fc.fence()
    if how != "no first barrier":
        fc.barrier()
    if t == 0:
        if how in ("fences", "no acquire", "no first barrier", "block fences"):
            fc.fence(scope="block" if how == "block fences" else "device")
        order = "acq_rel" if how in ("orders", "block orders") else "relaxed"
        scope = "block" if how == "block orders" else "device"
        last[0] = fc.atomic_add(counter, 0, 1, order=order, scope=scope) == fc.grid_dim() - 1
        if how in ("fences", "no release", "no first barrier", "everyone fences", "block fences"):
            fc.fence()
    fc.barrier()
    if last[0]:
        total = 0
        for i in range(t, len(partials), fc.block_dim()):
            total += partials[i]
        fc.atomic_add(out, 0, total)
        if t == 0:
            counter[0] = 0


@pytest.mark.parametrize("how", ["fences", "orders", "everyone fences"])
def test_the_last_block_may_read_what_others_released(device, how):
    x, counter, out = np.arange(64 * 500), np.zeros(1, np.int32), np.zeros(1, int)
    run(last_block_sums, x, 0 * x, counter, out, how, grid=500, block=64)
    assert out[0] == x.sum() and counter[0] == 0


@pytest.mark.parametrize(
    "how", ["no release", "no acquire", "no first barrier", "block fences", "block orders"]
)
def test_a_removed_fence_is_caught(how):
    x = np.arange(64 * 5)
    finds(
        "data race in global", last_block_sums, x, 0 * x, np.zeros(1, np.int32), np.zeros(1, int), how, grid=5
    )


@fc.kernel
def chain(totals, flags, store: fc.Const[str], load: fc.Const[str]):
    """Each block adds to its predecessor's total, and to the first block's, which it learns of indirectly."""
    mine = fc.block_idx()
    if fc.thread_idx() == 3:
        while mine and not fc.atomic_load(flags, mine - 1, order=load):
            fc.spin()
        totals[mine] = totals[mine - 1] + totals[0] if mine else 1
        fc.atomic_store(flags, mine, 1, order=store)


def test_release_and_acquire_are_transitive(device):
    totals = np.zeros(300, int)
    run(chain, totals, np.zeros(300, np.int32), "release", "acquire", grid=300, block=8)
    assert (totals == np.arange(1, 301)).all()


@pytest.mark.parametrize("orders", [("relaxed", "acquire"), ("release", "relaxed")])
def test_a_relaxed_flag_publishes_nothing(orders):
    finds("data race", chain, np.zeros(3, int), np.zeros(3, np.int32), *orders, grid=3)


def test_look_back_through_tagged_words_needs_no_fence(device):
    @fc.kernel
    def look_back(words, out):
        mine, lane = fc.block_idx(), fc.lane_idx()
        if lane == 0:
            fc.atomic_store(words, mine, 1 << 32 | mine, order="relaxed")
        word = 0
        while lane < mine and not (word := fc.atomic_load(words, mine - 1 - lane, order="relaxed")):
            fc.spin()
        out[mine, lane] = fc.shuffle(word & 0xFFFFFFFF, 0)

    out = np.zeros((50, 32), int)
    run(look_back, np.zeros(50, np.int64), out, grid=50, block=32)
    assert (out[1:].T == np.arange(49)).all()


def test_a_lock_protects_plain_accesses(device):
    @fc.kernel
    def count(lock, total):
        if fc.lane_idx() == 0:
            while fc.atomic_cas(lock, 0, 0, 1, order="acquire"):
                fc.spin()
            total[0] += 1
            fc.atomic_store(lock, 0, 0)

    total = np.zeros(1, int)
    run(count, np.zeros(1, np.int32), total, grid=100, block=128)
    assert total[0] == 400


def test_resident_blocks_may_wait_for_each_other():
    @fc.kernel
    def rotate(arrived, x, y):
        mine, blocks = fc.block_idx(), fc.grid_dim()
        x[mine] = mine
        fc.atomic_add(arrived, 0, 1, order="release")
        while fc.atomic_load(arrived, 0) < blocks:
            fc.spin()
        y[mine] = x[(mine + 1) % blocks]

    blocks = fc.asarray(np.zeros(1)).device.sm_count
    x, y = np.zeros((2, blocks), int)
    rotate[blocks, 1](np.zeros(1, np.int32), x, y)
    assert (y == np.roll(np.arange(blocks), -1)).all()


def test_atomics_race_with_plain_accesses():
    @fc.kernel
    def histogram(out, wait: fc.Const[bool]):
        t, bins = fc.thread_idx(), fc.shared_array(64, np.int32)
        bins[t] = 0
        fc.barrier()
        fc.atomic_add(bins, t % 4, 1, scope="block")
        if wait:
            fc.barrier()
        out[t] = bins[t]

    histogram[1, 64](np.zeros(64), True)
    finds("atomic access .* after the read", histogram, np.zeros(64), False)


@fc.kernel
def mixed_widths(wide, narrow, at):
    """Thread 0 writes 16 bytes, and every other thread one byte."""
    t = fc.thread_idx()
    if t == 0:
        fc.vstore(wide, 4, (1, 2, 3, 4))
    else:
        narrow[at + t] = 7


@pytest.mark.parametrize("at, races", [(12, False), (13, True), (30, True), (31, False)])
def test_aliases_of_different_widths_race_byte_by_byte(at, races):
    wide = fc.zeros(16, np.int32, device="cpu").numpy()
    if races:
        finds("data race", mixed_widths, wide, wide.view(np.uint8), at, block=4)
    else:
        mixed_widths[1, 4](wide, wide.view(np.uint8), at)


def test_an_argument_that_is_only_read_races_through_an_alias():
    @fc.kernel
    def shift(x, y):
        y[fc.thread_idx()] = x[fc.thread_idx()]

    x = np.zeros(65)
    shift[1, 64](x, x)
    finds("data race", shift, x[1:], x)


def test_fields_are_separate_and_padding_counts_as_written(device):
    padded = np.dtype([("a", "u1"), ("b", "f4")], align=True)

    @fc.kernel
    def gather(out):
        t, tile = fc.thread_idx(), fc.shared_array(2, out.dtype)
        if t < 2:
            tile[t].a = 1
        else:
            tile[t - 2].b = 2
        fc.barrier()
        fc.vstore(out, 2 * t, fc.vload(tile, 0, 2))

    out = np.zeros(8, padded)
    run(gather, out, block=4)
    assert out.tolist() == [(1, 2.0)] * 8


def test_an_earlier_block_does_not_initialise_shared_memory():
    @fc.kernel
    def stale(out):
        tile = fc.dynamic_shared(np.int32)
        if fc.block_idx() == 0:
            tile[0] = 1
        out[fc.block_idx()] = tile[0]

    with pytest.raises(fc.KernelError, match=r"\(block 1, thread 0\) .* nothing has written"):
        stale[2, 1, None, 4](np.zeros(2))


@fc.kernel
def pipeline(x, out, commit: fc.Const[bool], pending: fc.Const[int], barrier: fc.Const[bool]):
    t, stages = fc.thread_idx(), fc.shared_array((2, 256), np.float32)
    for stage in range(2):
        fc.async_copy(stages, (stage, 4 * t), x, 4 * t, 4)
        if commit:
            fc.async_commit()
    fc.barrier()
    fc.async_wait(pending)
    if barrier:
        fc.barrier()
    out[t] = stages[0, 4 * (t // 2)]


def test_a_copy_lands_at_its_wait():
    x, out = np.arange(256, dtype=np.float32), np.zeros(64)
    pipeline[1, 64](x, out, True, 1, True)
    finds("may not have finished", pipeline, x, out, True, 2, True)
    finds("may not have finished", pipeline, x, out, False, 0, True)
    finds("data race in shared", pipeline, x, out, True, 1, False)


@pytest.mark.parametrize(
    "body, complaint",
    [
        ("if t == 9: return\n    fc.barrier()", "thread 9 skipped this barrier"),
        ("for _ in range(1 + t % 2): fc.barrier()", "thread 0 skipped this barrier"),
        ("if t < 32: fc.barrier()\n    else: fc.barrier()", r"different places.*:4 \(block 0, thread 32\)"),
        ("if t != 40: fc.shuffle(t, 0)", "thread 40 skipped"),
        ("if t % 2: fc.shuffle(t, 0)\n    else: fc.shuffle(t, 1)", "different places"),
        ("if t != 40: fc.ballot(True)\n    fc.barrier()", r"deadlock.*:4 \(block 0, thread 40\)"),
        ("fc.shuffle(t, 0, mask=0xFFFF)", "leaves out the lane|deadlock"),
    ],
)
def test_threads_that_skip_a_meeting_are_caught(body, complaint):
    finds(complaint, fc.from_source(f"def k(x):\n    t = fc.thread_idx()\n    {body}", "k"), np.zeros(1))


def test_a_partial_warp_skips_nothing(device):
    @fc.kernel
    def total(out):
        out[fc.thread_idx()] = fc.popcount(fc.ballot(True))

    size = device.warp_size
    out = np.zeros(size + 5, int)
    run(total, out, block=size + 5)
    assert out.tolist() == [size] * size + [5] * 5


def test_a_million_threads_and_one_race():
    @fc.kernel
    def scatter(targets, out):
        out[targets[fc.global_idx()]] += 1

    targets, out = np.arange(2**20), np.zeros(2**20, np.float32)
    scatter[2**12, 256](targets, out)
    assert (out == 1).all()
    targets[-1] = 5
    finds(r"block 4095, thread 255.*block 0, thread 5", scatter, targets, out, grid=2**12, block=256)
