"""Ported kernels that leave out barriers because a warp's lanes move together, as they do on a GPU."""

import numpy as np
import pytest

import forgec as fc


def shifted(s, t):
    s[t] = s[(t + 1) % 32]


def summed(s, t):
    step = 16
    while step:
        if t < step:
            s[t] += s[t + step]
        step //= 2


def transposed_after_a_branch(s, t):
    if t % 8:
        for column in range(2):
            s[t] += column + 100
    s[t] = s[t % 4 * 8 + t // 4]


def after_loops_of_unequal_length(s, t):
    for turn in range(t):
        if turn % 2:
            continue
        s[t] += 1
    s[t] = s[31 - t]


def overwritten(s, t):
    s[t] = 0
    if t == 0:
        s[5] = 7


def counted(s, t):
    for _ in range(t):
        fc.atomic_add(s, 0, 1)
    s[t] = s[0]


LANES = np.arange(32)


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (shifted, np.roll(LANES, -1)),
        (summed, [LANES.sum()]),
        (transposed_after_a_branch, (LANES + 201 * (LANES % 8 > 0)).reshape(4, 8).T.ravel()),
        (after_loops_of_unequal_length, (LANES + (LANES + 1) // 2)[::-1]),
        (overwritten, 7 * (LANES == 5)),
        (counted, [LANES.sum()] * 32),
    ],
)
def test_lanes_see_each_others_shared_memory_in_step(step, expected):
    """On the CPU alone: a GPU gives no promise that a test could hold it to."""

    @fc.kernel(ported=True)
    def run(out):
        s, t = fc.shared_array((2, 32), np.int64)[fc.warp_idx()], fc.lane_idx()
        s[t] = t
        step(s, t)
        out[fc.warp_idx(), t] = s[t]

    out = fc.zeros((2, 32), np.int64, device="cpu")
    run[1, 64](out)
    assert out.numpy()[:, : len(expected)].tolist() == [list(expected)] * 2


def test_checked_mode_still_reports_the_race():
    @fc.kernel(ported=True)
    def run(out):
        s, t = fc.shared_array(32, np.int64), fc.lane_idx()
        s[t] = t
        fc.barrier()
        shifted(s, t)
        out[t] = s[t]

    with fc.checked(), pytest.raises(fc.KernelError, match="race"):
        run[1, 32](fc.zeros(32, np.int64, device="cpu"))
