import numpy as np
import pytest
from support import assemble, run

import forgec as fc
from forgec.backends.cpu import gangs, workers
from forgec.backends.cpu.checker import state
from forgec.compiler.target import Limits


@fc.kernel(cluster=4)
def rotate(x, counts, flaw: fc.Const[str] = ""):
    """Each block takes the row of the next in its cluster, and adds to a count in the first."""
    row, count, t = fc.shared_array(40, x.dtype), fc.shared_array(1, np.int32), fc.thread_idx()
    row[t] = x[fc.block_idx(), t]
    if t == 0:
        count[0] = 0
    if flaw != "no barrier":
        fc.cluster_barrier()
    x[fc.block_idx(), t] = fc.cluster_shared(row, (fc.cluster_rank() + 1) % fc.cluster_size())[t]
    if flaw != "early exit":
        fc.atomic_add(fc.cluster_shared(count, 0), 0, 1)
        fc.cluster_barrier()
        counts[fc.block_idx(), t] = count[0]


def test_blocks_use_their_peers_shared_memory(tma_device, either_mode):
    x, counts = np.arange(480.0).reshape(12, 40), np.zeros((12, 40), np.int32)
    expected = np.roll(x.reshape(3, 4, 40), -1, axis=1).reshape(12, 40)
    run(rotate, x, counts, grid=12, block=40)
    assert (x == expected).all() and counts[:, 0].tolist() == [160, 0, 0, 0] * 3


@pytest.mark.parametrize(
    ("flaw", "complaint"),
    [
        ("no barrier", "data race|nothing has written"),
        ("early exit", "may have ended"),
    ],
)
def test_checked_mode_finds_the_flaw(flaw, complaint):
    with fc.checked(), pytest.raises(fc.KernelError, match=complaint):
        rotate[4, 40](np.zeros((4, 40)), np.zeros((4, 40), np.int32), flaw)


@fc.kernel(cluster=2)
def shared_rows(x, out):
    """Each block fetches half of each row for both, into one stage that both have to release."""
    m, rank = fc.tensor_map(x, (1, 32)), fc.cluster_rank()
    stage, bars = fc.shared_array((2, 32), x.dtype, 128), fc.shared_array(2, np.uint64)
    fc.mbarrier_init(bars, 0, 1)
    fc.mbarrier_init(bars, 1, 2)
    fc.cluster_barrier()
    for step in range(len(x)):
        fc.mbarrier_wait(bars, 1, step + 1)
        fc.mbarrier_expect(bars, 0, 2 * m.nbytes)
        fc.tma_load(stage[rank], m, (step, 32 * rank), bars, 0, multicast=0b11)
        fc.mbarrier_wait(bars, 0, step)
        out[fc.block_idx(), step] = sum(stage[0]) + sum(stage[1])
        for peer in range(2):
            fc.mbarrier_arrive(bars, 1, rank=peer)
    fc.cluster_barrier()


def test_a_multicast_reaches_both_blocks(tma_device, either_mode):
    x, out = np.arange(5 * 64, dtype=np.int32).reshape(5, 64), np.zeros((6, 5), np.int32)
    run(shared_rows, x, out, grid=6)
    assert (out == x.sum(axis=1)).all()


def test_the_ptx_asks_for_clusters():
    x = fc.zeros((4, 64), np.int32, device="cpu")
    assert ".reqnctapercluster 4, 1, 1" in (ptx := assemble(rotate, x, x.copy())) and "mapa.u64" in ptx
    compiled = shared_rows.compile(x, x.copy(), target="sm_90")
    assert "multicast::cluster" in compiled.ptx and not compiled.resources.warnings
    with pytest.raises(fc.CompileError, match="sm_80 does not have clusters"):
        rotate.compile(x, x, target="sm_80")
    with pytest.raises(ValueError, match="cluster must be from 1 to 8"):
        rotate.with_options(cluster=9)


def test_a_grid_is_made_of_whole_clusters(tma_device, warm):
    x, counts = fc.zeros((8, 40)), fc.zeros((8, 40), np.int32)
    warm(lambda: rotate[8, 40](x, counts))
    with pytest.raises(ValueError, match="6 blocks along axis 0 is not made of whole clusters of 4"):
        rotate[6, 40](x, counts)


@fc.kernel
def shift(rows, quitter):
    """Each row is the one before it, rolled by a block and plus one."""
    i = (fc.block_idx(1) * fc.grid_dim(0) + fc.block_idx(0)) * fc.block_dim() + fc.thread_idx()
    for step in range(1, len(rows)):
        if i // fc.block_dim() == quitter:
            return
        rows[step, i] = rows[step - 1, i - fc.block_dim()] + 1
        fc.grid_barrier()


@pytest.mark.unportable
@pytest.mark.parametrize("grid", [(1, 1), (7, 1), (5, 4)])
def test_a_grid_barrier_orders_all_blocks(device, either_mode, grid):
    rows = np.zeros((4, 8 * grid[0] * grid[1]), int)
    rows[0] = np.arange(rows.shape[1])
    run(shift, rows, -1, grid=grid, block=8)
    assert (rows[3] == np.roll(rows[0], 24) + 3).all()


@pytest.mark.unportable
def test_a_grid_barrier_takes_the_blocks_that_fit_and_no_more(device, warm):
    most = shift.occupancy(8, fc.zeros((3, 8), int), -1) * device.sm_count
    rows = fc.zeros((3, 8 * most), int)
    warm(lambda: shift[most, 8](rows, -1))
    assert (rows.numpy()[2] == 2).all()
    with pytest.raises(ValueError, match=f"needs all {most + 1:,} blocks to run at once"):
        shift[most + 1, 8](rows, -1)


@pytest.mark.parametrize(("blocks", "quitter"), [(2, 0), (2, 1), (64, 5)])
def test_a_block_that_skips_a_grid_barrier_is_a_deadlock(either_mode, blocks, quitter):
    rows = np.zeros((2, 8 * blocks), int)
    with pytest.raises(fc.KernelError, match="deadlock"):
        shift[blocks, 8](rows, quitter)
    shift[blocks, 8](rows, -1)
    assert (rows[1] == 1).all()


def test_a_grid_barrier_assembles_for_the_oldest_chip():
    assert "atom.acq_rel.gpu" in assemble(shift, np.zeros((2, 8), int), 0, target="sm_75")


def test_a_slot_holds_a_blocks_words_and_its_shared_memory():
    assert 8 * state.WORKER_WORDS <= gangs.SHARED_OFFSET <= workers.SLOT_BYTES - Limits().shared_bytes


def test_each_block_of_a_cluster_has_its_own_large_local_arrays(tma_device):
    @fc.kernel(cluster=2)
    def keep(out):
        own = fc.local_array(4096, int)
        own[:] = fc.global_idx()
        fc.cluster_barrier()
        out[fc.global_idx()] = own[4095 - fc.thread_idx()]

    run(keep, out := np.zeros(18, int), grid=6, block=3)
    assert out.tolist() == list(range(18))


def test_a_block_may_spin_for_a_later_one_of_its_cluster(tma_device):
    @fc.kernel(cluster=8)
    def count_down(turn):
        while fc.atomic_load(turn, 0) != fc.cluster_rank():
            fc.spin()
        fc.atomic_sub(turn, 0, 1)

    run(count_down, turn := np.array([7]), grid=8)
    assert turn[0] == -1


@fc.kernel
def increment(x, out, early: fc.Const[bool]):
    if early:
        fc.await_earlier_launches()
    out[fc.global_idx()] = x[len(x) - 1 - fc.global_idx()] + 1


def test_a_kernel_that_starts_early_sees_the_writes_before_it(device):
    a, b = fc.zeros(2048, np.int32), fc.zeros(2048, np.int32)
    for _ in range(100):
        increment[16, 128](a, b, True)
        a, b = b, a
    assert (a.numpy() == 100).all()


@pytest.mark.parametrize("early", [False, True])
def test_a_kernel_that_starts_early_takes_no_array_for_constant(early):
    x = np.zeros(8, np.int32)
    assert ("ld.global.nc" in increment.compile(x, x.copy(), early, target="sm_90").ptx) != early
