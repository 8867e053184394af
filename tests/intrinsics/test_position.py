import numpy as np
import pytest
from support import run

import forgec as fc


@fc.kernel
def positions(out):
    row = out[fc.global_idx(2), fc.global_idx(1), fc.global_idx()]
    for axis in fc.unroll(range(3)):
        row[axis] = fc.thread_idx(axis)
        row[3 + axis] = fc.block_idx(axis)
        row[6 + axis] = fc.block_dim(axis)
        row[9 + axis] = fc.grid_dim(axis)
        row[12 + axis] = fc.global_dim(axis)
    row[15:] = fc.lane_idx(), fc.warp_idx(), fc.thread_rank(), fc.block_size(), fc.warp_size()


@pytest.mark.parametrize("grid, block", [((3, 1, 1), (70, 1, 1)), ((2, 3, 2), (5, 7, 3))])
def test_every_thread_knows_where_it_is(device, grid, block):
    extents = np.multiply(grid, block)
    out = np.full((*extents[::-1], 20), -1)
    run(positions, out, grid=grid, block=block)
    blocks, threads = np.divmod(np.moveaxis(np.indices(extents[::-1])[::-1], 0, -1), block)
    rank = threads @ [1, block[0], block[0] * block[1]]
    assert (out[..., :3] == threads).all() and (out[..., 3:6] == blocks).all()
    assert (out[..., 6:15] == [*block, *grid, *extents]).all()
    assert (out[..., 15:18] == np.stack([rank % device.warp_size, rank // device.warp_size, rank], -1)).all()
    assert (out[..., 18:] == [np.prod(block), device.warp_size]).all()


def test_the_warp_size_is_known_at_compile_time(device):
    @fc.kernel
    def sized_by_warp(out):
        out[0] = len(fc.shared_array(fc.warp_size(), np.int8))

    out = np.zeros(1, int)
    run(sized_by_warp, out)
    assert out[0] == device.warp_size and (out[0] == 32 or device.name.startswith("webgpu"))


@pytest.mark.parametrize("axis", ["3", "-1", "x[0]"])
def test_a_bad_axis_is_refused(axis):
    kernel = fc.from_source(f"def k(x):\n    x[0] = fc.block_idx({axis})", "k")
    with pytest.raises(fc.CompileError, match=":2: the axis must be 0, 1 or 2"):
        kernel.compile(np.zeros(1, int))


def test_an_intrinsic_says_that_it_needs_a_kernel():
    with pytest.raises(RuntimeError, match="^global_idx works only inside a kernel"):
        fc.global_idx()
