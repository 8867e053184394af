import re

import numpy as np
import pytest
from support import ARCHITECTURES, assemble, run

import forgec as fc


@fc.kernel
def counting(x, out):
    t = fc.global_idx()
    out[t] = fc.barrier_count(x[t]), fc.barrier_any(x[t]), fc.barrier_all(x[t])


def test_barriers_count_flags(device):
    x = np.concatenate([np.zeros(70), np.arange(70) % 3, np.full(70, 0.5)])
    out = np.zeros((210, 3), int)
    run(counting, x, out, grid=3, block=70)
    assert (out.reshape(3, 70, 3) == np.array([[0, 0, 0], [46, 1, 0], [70, 1, 1]])[:, None]).all()


def test_a_barrier_does_not_wait_for_threads_that_have_returned(device):
    @fc.kernel
    def survivors(x):
        t = fc.thread_idx()
        if t >= len(x):
            return
        mirror = x[len(x) - 1 - t]
        fc.barrier()
        x[t] = mirror

    x = np.arange(45)
    with fc.checked(False):
        run(survivors, x, block=128)
    assert (x == np.arange(45)[::-1]).all()


@fc.kernel
def leave_early(x, out):
    t = fc.thread_idx()
    sums = fc.shared_array(64, np.int64)
    total = 0
    for k in range(x.shape[1]):
        if x[t, k] == 0:
            continue
        if x[t, k] == 1:
            break
        total += x[t, k]
    found = total > 10
    sums[t] = 1 if found else total
    fc.barrier()
    if found:
        out[t] = sums[63 - t]
    else:
        out[t] = -sums[63 - t]


def test_threads_that_left_a_loop_apart_meet_at_one_barrier(device):
    x, out = np.random.default_rng(0).integers(0, 6, (64, 8)), np.zeros(64, int)
    run(leave_early, x, out, block=64)
    totals = (x * np.cumprod(x != 1, axis=1)).sum(1)
    assert (out == np.where(totals > 10, 1, -1) * np.where(totals > 10, 1, totals)[::-1]).all()


def test_threads_that_left_a_loop_apart_have_one_barrier_in_ptx():
    x, out = np.zeros((64, 8), int), np.zeros(64, int)
    unchecked = leave_early.with_options(checks=False)  # With checks, the kernel has two versions.
    for target in ARCHITECTURES:
        assert len(re.findall(r"\bbar(?:rier)?\.sync", assemble(unchecked, x, out, target=target))) == 1


def test_a_value_is_read_again_after_a_barrier(device):
    @fc.kernel
    def reread(x, out):
        t = fc.thread_idx()
        before = x[t + 1]
        fc.barrier()
        x[t] = before * 10
        fc.barrier()
        out[t] = x[t + 1]

    x, out = np.arange(65), np.zeros(64, int)
    run(reread, x, out, block=64)
    assert out.tolist() == [*range(20, 650, 10), 64]


@pytest.mark.parametrize("target", ARCHITECTURES)
def test_no_read_moves_above_an_acquire(target):
    @fc.kernel
    def consume(x, flag, out):
        first = x[0]
        seen = fc.atomic_load(flag, 0)
        out[0] = first + seen + x[1]

    arrays = [fc.zeros(4, np.int32, device="cpu") for _ in range(3)]
    _, after = assemble(consume, *arrays, target=target).split("ld.acquire.gpu.global")
    assert re.search(r"ld\.global\S*\s+%r\d+, \[%rd\d+\+4\]", after)


def test_and_does_not_read_past_its_guard(device):
    @fc.kernel
    def guarded(x, indices, out):
        i = indices[fc.thread_idx()]
        out[fc.thread_idx()] = i < len(x) and x[i] > 0

    for checked in (False, True):
        out = np.zeros(3, bool)
        with fc.checked(checked):
            run(guarded, np.ones(4), np.array([3, 4, 2**40]), out, block=3)
        assert out.tolist() == [True, False, False]


FENCES = {
    "": "fence.acq_rel.gpu",
    "scope='block'": "fence.acq_rel.cta",
    "'release', 'system'": "fence.acq_rel.sys",
    "'seq_cst'": "fence.sc.gpu",
}


def fenced(arguments):
    return fc.from_source(f"def k(x):\n    x[0] = 1\n    fc.fence({arguments})\n    x[1] = 2", "k")


@pytest.mark.parametrize("arguments", FENCES)
def test_each_fence_runs(device, arguments):
    run(fenced(arguments), x := np.zeros(2, np.int32))
    assert x.tolist() == [1, 2]


@pytest.mark.parametrize("arguments, instruction", FENCES.items())
def test_a_fence_keeps_its_order_and_scope(arguments, instruction):
    kernel, x = fenced(arguments), np.zeros(2, np.int32)
    for target in ARCHITECTURES:
        assert re.findall(r"st\.global|fence[.\w]+", assemble(kernel, x, target=target)) == [
            "st.global",
            instruction,
            "st.global",
        ]


@fc.kernel
def relay(tickets, turn, log):
    """Every thread waits for the one before it, in its own block or in one that started earlier."""
    ticket = fc.shared_array(1, np.int32)
    if fc.thread_idx() == 0:
        ticket[0] = fc.atomic_add(tickets, 0, 1)
    fc.barrier()
    mine = ticket[0] * fc.block_dim() + fc.block_dim() - 1 - fc.thread_idx()
    while fc.atomic_load(turn, 0) != mine:
        fc.spin()
    log[mine + 1] = log[mine] + mine
    fc.atomic_store(turn, 0, mine + 1)


@pytest.mark.parametrize("checked", [False, True])
@pytest.mark.unportable
def test_spinning_threads_let_the_awaited_one_run(device, checked):
    log = np.zeros(1 + 6 * 40, int)
    with fc.checked(checked):
        run(relay, np.zeros(1, np.int32), np.zeros(1, np.int32), log, grid=6, block=40)
    assert (log[1:] == np.arange(240).cumsum()).all()


def test_the_clock_advances(device):
    @fc.kernel
    def timed(x, out):
        start = fc.clock()
        for _ in range(1000):
            fc.atomic_add(x, 0, 1)
        out[0] = fc.clock() - start

    out = np.zeros(1, int)
    run(timed, np.zeros(1, np.int32), out)
    assert 100 < out[0] < 10**11


@pytest.mark.parametrize("call", ["fc.fence('strong')", "fc.fence(scope='gpu')", "fc.fence(len(x))"])
def test_a_bad_fence_is_refused(call):
    with pytest.raises(fc.CompileError, match=":2: the (order|scope) must be one of"):
        fc.from_source(f"def k(x):\n    {call}", "k").compile(np.zeros(1))
