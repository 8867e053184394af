"""The tensor cores' instructions, against the fragments that the PTX manual draws."""

import re

import ml_dtypes
import numpy as np
import pytest
from support import assemble, run

import forgec as fc

pytestmark = pytest.mark.unportable

BF16, E4M3, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
SUMS = {np.float16: np.float32, BF16: np.float32, E4M3: np.float32, E5M2: np.float32, np.float32: np.float32}
SUMS |= {np.float64: np.float64, np.int8: np.int32, np.uint8: np.int32}
LANES = np.arange(32)[:, None]


def small(shape, dtype, seed):
    return np.random.default_rng(seed).integers(0 if dtype is np.uint8 else -4, 5, shape).astype(dtype)


def places(count, per_word, rows):
    """The row and the column of each lane's elements, for a fragment of one or two blocks of 8 rows."""
    word, at = np.divmod(np.arange(count), per_word)
    across, down = np.divmod(word, rows // 8)
    return LANES // 4 + 8 * down, (4 * across + LANES % 4) * per_word + at


@fc.kernel
def one_mma(total, a, b, count: fc.Const[int]):
    lane = fc.lane_idx()
    sums = fc.mma(
        fc.vload(total[lane], 0, 4), fc.vload(a[lane], 0, 4 * count), fc.vload(b[lane], 0, 2 * count)
    )
    fc.vstore(total[lane], 0, sums)


@pytest.mark.parametrize("dtype", SUMS)
def test_mma(device, dtype):
    count = max(4 // np.dtype(dtype).itemsize, 1)
    a, b, c = (
        small((16, 8 * count), dtype, 0),
        small((8, 8 * count), dtype, 1),
        small((16, 8), SUMS[dtype], 2),
    )
    args = c[places(4, 2, 16)], a[places(4 * count, count, 16)], b[places(2 * count, count, 8)], count
    args = [np.ascontiguousarray(arg) for arg in args[:3]] + [count]
    run(one_mma, *args, block=32)
    np.testing.assert_array_equal(args[0], (c + a.astype(float) @ b.astype(float).T)[places(4, 2, 16)])


@pytest.mark.parametrize(
    ("dtype", "target", "instruction", "count"),
    [
        (BF16, "sm_90", "m16n8k16.row.col.f32.bf16.bf16.f32", 1),
        (np.float16, "sm_75", "m16n8k8.row.col.f32.f16.f16.f32", 2),
        (np.int8, "sm_75", "m8n8k16.row.col.s32.s8.s8.s32", 4),
        (np.uint8, "sm_80", "m16n8k32.row.col.s32.u8.u8.s32", 1),
        (np.float32, "sm_120", "m16n8k8.row.col.f32.tf32.tf32.f32", 1),
        (np.float64, "sm_80", "m8n8k4.row.col.f64.f64.f64.f64", 4),
        (np.float64, "sm_90", "m16n8k8.row.col.f64.f64.f64.f64", 1),
        (E4M3, "sm_89", "m16n8k32.row.col.f32.e4m3.e4m3.f32", 1),
        (BF16, "sm_75", "", 0),
    ],
)
def test_mma_assembles(dtype, target, instruction, count):
    operand, words = np.zeros((32, 16), dtype), max(4 // np.dtype(dtype).itemsize, 1)
    ptx = assemble(one_mma, np.zeros((32, 4), SUMS[dtype]), operand, operand, words, target=target)
    assert ptx.count(f"mma.sync.aligned.{instruction}") == count


def test_a_total_that_is_also_an_operand_keeps_its_own_register():
    @fc.kernel
    def square(x):
        t = fc.vload(x[fc.lane_idx()], 0, 4)
        fc.vstore(x[fc.lane_idx()], 0, fc.mma(t, t, t[:2]))

    ptx = square.compile(np.zeros((32, 4)), target="sm_80").ptx
    steps = re.findall(r"mma\S+ {(\S+), (\S+)}, {(\S+)}, {(\S+)}", ptx)
    totals, operands = ({name for step in steps for name in step[part]} for part in np.s_[:2, 2:])
    assert len(totals) == len(operands) == 4 and not totals & operands


def test_tf32_drops_the_low_bits(device):
    total, a = np.zeros((32, 4), np.float32), np.full((32, 4), 1 + 2.0**-10 + 2.0**-12, np.float32)
    run(one_mma, total, a, np.ones((32, 2), np.float32), 1, block=32)
    assert (total == 8 + 2.0**-7).all()


@fc.kernel
def through_matrices(x, loaded, stored, count: fc.Const[int], transposed: fc.Const[bool]):
    lane, memory = fc.lane_idx(), fc.shared_array((2, 32, 8), x.dtype)
    fc.vstore(memory[0, lane], 0, fc.vload(x[lane], 0, 8))
    fc.vstore(memory[1, lane], 0, (0,) * 8)
    fc.warp_barrier()
    values = fc.ldmatrix(memory.reshape(-1), 8 * lane, count, transposed)
    fc.vstore(loaded[lane], 0, values)
    fc.stmatrix(memory.reshape(-1), 256 + 8 * lane, values, transposed)
    fc.warp_barrier()
    fc.vstore(stored[lane], 0, fc.vload(memory[1, lane], 0, 8))


@pytest.mark.parametrize(("count", "transposed"), [(1, False), (2, True), (4, False), (4, True)])
def test_ldmatrix_and_stmatrix(device, count, transposed):
    x = np.arange(256, dtype=np.int16).reshape(32, 8)
    loaded, stored = np.zeros((32, 2 * count), np.int16), np.zeros_like(x)
    run(through_matrices, x, loaded, stored, count, transposed, block=32)
    for at, matrix in enumerate(x.reshape(4, 8, 8)[:count]):
        np.testing.assert_array_equal(
            loaded[:, 2 * at : 2 * at + 2].reshape(8, 8), matrix.T if transposed else matrix
        )
    np.testing.assert_array_equal(stored, np.where(LANES < 8 * count, x, 0))
    ptx = assemble(through_matrices, x, loaded, stored, count, transposed)
    assert f"stmatrix.sync.aligned.m8n8.x{count}{'.trans' * transposed}.shared.b16" in ptx


@fc.kernel
def one_wgmma(total, a, b, swizzle: fc.Const[int], transposed: fc.Const[bool]):
    """`a` and `b` hold the bytes of shared memory. K is 32, in two steps."""
    i, left, right = (
        fc.thread_idx(),
        fc.shared_array(4096, a.dtype, 1024),
        fc.shared_array(4096, a.dtype, 1024),
    )
    for at in range(i, len(a), 128):
        left[at], right[at] = a[at], b[at]
    fc.async_proxy_fence()
    fc.barrier()
    step = 8 * swizzle if transposed else 16
    xs = tuple(fc.MatrixDescriptor(left, k * step, swizzle, transposed, 32 * swizzle) for k in (0, 1))
    ys = tuple(fc.MatrixDescriptor(right, k * step, swizzle, transposed, 32 * swizzle) for k in (0, 1))
    fc.vstore(total[i], 0, fc.wgmma(fc.vload(total[i], 0, 32), xs, ys))


def as_tma_lays_out(x, swizzle):
    """Panels of `swizzle` bytes, in which bits 7 and up of an offset flip its bits 4 and up."""
    width = swizzle // x.itemsize
    x = np.pad(x, ((0, 0), (0, -x.shape[1] % width)))
    plain = np.concatenate([x[:, at : at + width].ravel() for at in range(0, x.shape[1], width)])
    offsets = np.arange(len(plain)) * x.itemsize
    return plain[(offsets ^ (offsets >> 7) % (swizzle // 16) << 4) // x.itemsize]


@pytest.mark.parametrize(("swizzle", "transposed"), [(128, False), (64, False), (128, True), (32, True)])
def test_wgmma(device, swizzle, transposed):
    if device.target.name not in ("cpu", "sm_90"):
        pytest.skip("only Hopper has wgmma")
    a, b, c = small((64, 32), BF16, 0), small((64, 32), BF16, 1), small((64, 64), np.float32, 2)
    rows, columns = places(32, 2, 16)
    cells = np.concatenate([rows + 16 * warp for warp in range(4)]), np.tile(columns, (4, 1))
    args = (
        np.ascontiguousarray(c[cells]),
        *(as_tma_lays_out(x.T if transposed else x, swizzle) for x in (a, b)),
    )
    run(one_wgmma, *args, swizzle, transposed, block=128)
    np.testing.assert_array_equal(args[0], (c + a.astype(float) @ b.astype(float).T)[cells])
    compiled = one_wgmma.with_options(checks=False).compile(*args, swizzle, transposed, target="sm_90")
    assert compiled.ptx.count("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16") == 2
    assert ".target sm_90a" in compiled.ptx and not compiled.resources.warnings


def test_mistakes_are_named(device):
    floats, halves = np.zeros((32, 4), np.float32), np.zeros((32, 8), np.float16)
    with pytest.raises(fc.CompileError, match="`a` must be a tuple of 8 float16s"):
        one_mma.compile(floats, halves, halves, 1)
    with pytest.raises(fc.CompileError, match="mma cannot multiply int16"):
        one_mma.compile(floats, halves.view(np.int16), halves.view(np.int16), 2)
    with pytest.raises(fc.CompileError, match="only sm_90 has wgmma"):
        one_wgmma.compile(floats, halves[0], halves[0], 128, False, target="sm_120")

    @fc.kernel
    def spaced(out, step):
        out[0] = fc.ldmatrix(fc.shared_array(512, np.float16), step * fc.lane_idx(), 4)[0]

    for step, complaint in ((4, "row 4 of ldmatrix is misaligned"), (24, "528"), (-8, "such as -8")):
        with pytest.raises(fc.KernelError, match=complaint):
            run(spaced, halves[0], step, block=32)


def test_a_fragment_keeps_its_registers_until_the_wait():
    @fc.kernel(max_threads=128, checks=False)
    def powers(x, steps):
        b = fc.MatrixDescriptor(fc.shared_array(256, np.float32, 1024), 0, 128)
        total = a = fc.vload(x[fc.thread_idx()], 0, 4)
        for _ in range(steps):
            total, a = fc.wgmma(total, (a,), (b,)), tuple(3 * value for value in a)
        fc.vstore(x[fc.thread_idx()], 0, total)

    ptx = powers.compile(np.zeros((128, 4), np.float32), 2, target="sm_90").ptx
    fragment, meanwhile = re.search(r"mma_async\S+ {.*?}, {(.*?)}(.*?)wait_group", ptx, re.DOTALL).groups()
    written = re.findall(r"mul\S+\s+(%\w+),", meanwhile)
    assert len(written) == 4 and set(written).isdisjoint(fragment.split(", "))
