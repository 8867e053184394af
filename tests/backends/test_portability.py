"""What is hard for some backend, on every device."""

import numpy as np
import pytest
from support import run

import forgec as fc
from forgec import stdlib


def test_a_device_describes_itself(device):
    free, total = device.memory()
    assert 0 < free <= total
    assert fc.peer_devices()[device.index] is device


def test_a_loop_keeps_its_masks(device):
    @fc.kernel
    def pitched(x, out):
        for at in range(fc.lane_idx(), len(out), fc.warp_size()):
            out[at] = x[at // 8 * 26 + at % 8]

    out, at = np.zeros(80, int), np.arange(80)
    run(pitched, np.arange(999), out, block=device.warp_size)
    assert (out == at // 8 * 26 + at % 8).all()


def test_a_narrowed_integer_widens_again(device):
    @fc.kernel
    def narrow(x, unsigned, signed):
        unsigned[0], signed[0] = np.uint8(x[0]), np.int8(x[0])

    unsigned, signed = np.zeros(1, np.uint16), np.zeros(1, np.int16)
    run(narrow, np.array([0x123480]), unsigned, signed)
    assert (unsigned[0], signed[0]) == (128, -128)


@pytest.mark.parametrize("culprits", [slice(70, 71), slice(64, 128), slice(None)])
def test_a_thread_that_fails_between_barriers_hangs_nobody(device, culprits):
    @fc.kernel
    def totals(x, out):
        for row in range(len(x)):
            value = x[row, fc.thread_idx()]
            assert value >= 0, f"row {row}"
            total = stdlib.block.reduce(value)
            if fc.thread_idx() == 0:
                out[row] = total

    x, out = np.ones((5, 128), int), np.zeros(5, int)
    run(totals, x, out, block=128)
    assert (out == 128).all()
    x[3, culprits] = -1
    with pytest.raises(fc.KernelError, match="row 3"):
        run(totals, x, out, block=128)


def test_threads_leave_nested_loops_of_barriers_one_by_one(device):
    @fc.kernel
    def survivors(out):
        t = fc.thread_idx()
        for i in range(len(out)):
            for j in range(i):
                if t < 10 * i + j:
                    return
                out[i, j, t] = fc.barrier_count(True)

    out = np.zeros((9, 9, 100), int)
    with fc.checked(False):
        run(survivors, out, block=100)
    i, j, t = np.indices(out.shape)
    assert (out == np.where((j < i) & (t >= 10 * i + j), 100 - 10 * i - j, 0)).all()


def test_a_shuffle_beside_an_endless_loop_is_right_or_refused(device):
    @fc.kernel
    def stuck(x):
        t = fc.thread_idx()
        if x[t] < 0:
            while True:
                fc.atomic_add(x, 0, 1)
        x[t] = fc.shuffle_xor(x[t], 1)

    x = np.arange(32)
    try:
        run(stuck, x, block=32)
    except fc.CompileError as error:
        assert "cannot vectorise" in str(error)
    else:
        assert (x == np.arange(32) ^ 1).all()
