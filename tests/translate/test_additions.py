"""The intrinsics and host functions that translations need, used directly."""

import numpy as np
import pytest
from support import assemble, run

import forgec as fc


def test_wrapping_counters_and_extremes_that_skip_nan(device):
    @fc.kernel
    def update(counts, extremes):
        fc.atomic_inc(counts, 0, 9)
        fc.atomic_dec(counts, 1, 9)
        value = np.nan if fc.thread_idx() % 2 else fc.thread_idx()
        fc.atomic_fmin(extremes, 0, value)
        fc.atomic_fmax(extremes, 1, value)
        fc.atomic_fmax(counts, 2, fc.match_all(fc.warp_idx())[0] >> fc.warp_size() - 4)

    run(update, counts := np.zeros(3, np.uint32), extremes := np.full(2, np.nan), block=64)
    assert counts.tolist() == [4, 6, 15] and extremes.tolist() == [0, 62]
    assert "atom" in assemble(update, counts, extremes)


def test_copies_to_and_from_existing_arrays(device):
    x, host = fc.empty_like(np.zeros((2, 3))), np.zeros((3, 2)).T
    x.copy_from(np.arange(6.0))
    assert x.numpy(host) is host and host.tolist() == [[0, 1, 2], [3, 4, 5]]
    before = fc.fetch(x[1, 2])
    x[:1].squeeze().copy_from(x[1])
    x[1, 2] = 9
    assert type(before) is np.float64 and before == 5 and x.ravel().numpy().tolist() == [3, 4, 5, 3, 4, 9]
    for copy in (x.numpy, x.copy_from):
        with pytest.raises(ValueError, match="cannot copy"):
            copy(np.zeros(6, np.int64))


def test_choosing_the_default_device(device):
    with fc.devices()[-1] as last:
        assert fc.zeros(1).device is last and fc.use_device(np.int64(0)) is fc.peer_devices()[0]
        with pytest.raises(fc.DeviceError, match="no device 99"):
            fc.use_device(99)
    assert fc.default_device() is device


@pytest.mark.parametrize("lineinfo", [False, True])
def test_a_short_grid_stride_loop_is_unrolled(device, lineinfo):
    @fc.kernel(lineinfo=lineinfo)
    def total(x, out):
        mine = 0
        for i in range(fc.global_idx(), len(x), fc.global_dim()):
            mine += x[i]
        out[fc.global_idx()] = mine

    run(total, x := np.arange(21), out := np.zeros(4, int), block=4)
    assert out.tolist() == [x[i::4].sum() for i in range(4)]
    assert max(part.count("ld.global") for part in assemble(total, x, out).split("bra")) == 4


def test_fetch_and_to_host_copy_on_the_host_and_do_nothing_in_kernels(device):
    @fc.kernel(ported=True)
    def double(x):
        x[0] = 2 * fc.fetch(x[0]) + fc.to_host(x)[1]

    x = fc.to_device([3, 4])
    first, (whole, other) = fc.to_host(x[0]), fc.to_host([x, "text"])
    double[1, 1](x)
    assert type(first) is np.int64 and type(whole) is np.ndarray
    assert (first, whole.tolist(), other, x.tolist()) == (3, [3, 4], "text", [10, 4])
