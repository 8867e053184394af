"""Tiles beside NumPy: layouts, edges, broadcasting, reductions and scans."""

import contextlib
import itertools
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
from support import assemble, run

import forgec as fc
from forgec.stdlib import tile
from forgec.stdlib.tile import layouts

full = pytest.mark.full


def checked_on_cpu(device):
    return fc.checked() if device.is_host else contextlib.nullcontext()


def threads(device, count):
    return max(count, device.warp_size)


def numbers(shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).integers(-9, 10, shape).astype(dtype)


class Affine(NamedTuple):
    scale: np.uint32
    shift: np.uint32


def compose(f, g):
    return Affine(g.scale * f.scale, g.scale * f.shift + g.shift)


def test_each_element_has_one_owner_and_rows_keep_their_threads():
    for rows, columns, block in itertools.product(2 ** np.arange(9), 2 ** np.arange(9), (16, 32, 128, 512)):
        shape = int(rows), int(columns)
        if rows * columns <= 512 * block:
            layout, column = (layouts.layout_for(each, (block, 1, 1), 16) for each in (shape, (shape[0], 1)))
            steps = [step for step in layout.threads + layout.registers if step != (0, 0)]
            assert len(set(steps)) == len(steps) == np.log2(rows * columns)
            assert 2 ** len(layout.threads) == block and np.sum([(1, 1), *steps], 0).tolist() == [*shape]
            assert layouts.picks(column, layouts.squeezed(layout, column.shape)) is not None


@fc.kernel
def increment(x, out, shape: fc.Const[tuple]):
    i, j = shape[0] * fc.block_idx(0), shape[1] * fc.block_idx(1)
    t = tile.load(x[i:, j:], shape, other=100)
    tile.store(out[i:, j:], t + 1)


@pytest.mark.parametrize(("shape", "block"), [((16, 16), 64), ((2, 256), 64), ((4, 2), 128)])
def test_ragged_edges_and_any_strides(device, shape, block):
    whole = numbers((44, 76))
    for view in (np.s_[:19, :30], np.s_[1:20, 1:32], np.s_[::-2, ::3]):
        x, out = fc.to_device(whole)[view], fc.zeros((48, 80), np.float32)
        grid = -(-40 // shape[0]), -(-70 // shape[1])
        increment[grid, threads(device, block)](x, out[:40, :70], shape)
        expected = np.zeros((48, 80), np.float32)
        expected[:40, :70] = 101
        expected[: x.shape[0], : x.shape[1]] = whole[view] + 1
        np.testing.assert_array_equal(out.numpy(), expected)


def test_a_small_tile_updates_in_place_without_a_race(device):
    x = fc.to_device(numbers((4, 2)))
    with checked_on_cpu(device):
        increment[1, 128](x, x, (4, 2))
    np.testing.assert_array_equal(x.numpy(), numbers((4, 2)) + 1)


def formula(t, row, column, flags):
    picked = np.where(flags & (t > column), np.float32(2) * t - row, -abs(t) / 4)
    return np.maximum(picked, np.sqrt(1 + column**2)) + np.divmod(row, 3)[1] + (t.T.astype(np.int8) % 5).T


@fc.kernel
def apply_formula(x, row, column, out, shape: fc.Const[tuple]):
    flags = (tile.indices(shape, 0) + tile.indices(shape, -1)) % 3 != 0
    operands = tile.load(x, shape), tile.load(row, shape[1]), tile.load(column, shape[0])[:, None]
    result = formula(*operands, flags)
    fc.static_assert(result.dtype == np.float32 and result.shape == shape)
    tile.store(out, result)


@pytest.mark.parametrize("shape", [(32, 16), pytest.param((4, 64), marks=full)])
def test_operators_ufuncs_and_broadcasting(device, shape):
    x, row, column, out = numbers(shape), numbers(shape[1], seed=1), numbers(shape[0], seed=2), numbers(shape)
    with checked_on_cpu(device):
        run(apply_formula, x, row, column, out, shape, block=threads(device, 64))
    flags = np.indices(shape).sum(0) % 3 != 0
    np.testing.assert_allclose(out, formula(x, row, column[:, None], flags), rtol=1e-6)


@fc.kernel
def statistics(x, rows, columns, whole, centred, shape: fc.Const[tuple]):
    t = tile.load(x, shape)
    tile.store(rows, t.sum(axis=1))
    tile.store(columns, t.max(axis=0))
    whole[fc.thread_idx()] = t.sum() + t.min()
    tile.store(centred, t - t.max(axis=1, keepdims=True) + t.min(axis=0, keepdims=True))


SHAPES = [((32, 32), 128)]
SHAPES += [
    pytest.param(*case, marks=full)
    for case in [((2, 512), 128), ((128, 4), 64), ((1, 4), 64), ((16, 1), 256), ((4, 64), 32)]
]


@pytest.mark.parametrize(("shape", "block"), SHAPES)
def test_reductions(device, shape, block):
    x, block = numbers(shape, np.int8), threads(device, block)
    found = [np.zeros(each, np.int64) for each in (shape[0], shape[1], block, shape)]
    with checked_on_cpu(device):
        run(statistics, x, *found, shape, block=block)
    centred = x - x.max(1, keepdims=True) + x.min(0, keepdims=True)
    for got, expected in zip(found, (x.sum(1), x.max(0), x.sum() + x.min(), centred), strict=True):
        np.testing.assert_array_equal(got, np.broadcast_to(expected, got.shape))


@fc.kernel
def in_order(x, along, down, totals, whole, shape: fc.Const[tuple]):
    t = tile.load(x, shape)
    tile.store(along, tile.scan(t, compose, 1))
    tile.store(down, tile.scan(t, compose, axis=0))
    tile.store(totals, tile.reduce(t, compose, axis=0))
    whole[fc.thread_idx()] = tile.reduce(t, compose)


@pytest.mark.parametrize(("shape", "block"), SHAPES)
def test_structs_fold_in_order(device, shape, block):
    dtype, block = fc.dtype(Affine), threads(device, block)
    x = (np.random.default_rng(0).integers(0, 2**32, (*shape, 2), np.uint32) | 1).view(dtype)[..., 0]
    along, down, totals, whole = (np.zeros(each, dtype) for each in (shape, shape, shape[1], block))
    run(in_order, x, along, down, totals, whole, shape, block=block)

    def scanned(line):
        with np.errstate(over="ignore"):
            return list(itertools.accumulate((Affine(*each) for each in line), compose))

    assert along.tolist() == [scanned(line) for line in x]
    assert down.T.tolist() == [scanned(line) for line in x.T]
    assert totals.tolist() == down[-1].tolist() and set(whole.tolist()) == {scanned(x.ravel())[-1]}


def test_threads_mix_with_tiles_through_values_and_shared_arrays(device):
    @fc.kernel
    def mixed(x, out, counts):
        t, memory = tile.load(x, (16, 32)), fc.shared_array((16, 32), np.float32)
        pairs = zip(t.values, tile.positions(t), strict=True)
        tile.store(memory, tile.Tile(tuple(v * np.float32(i - j) for v, (i, j) in pairs), t.shape))
        tile.store(out, tile.load(memory.T, (32, 16)))
        tile.atomic_add(counts, tile.full(4, 1, np.int32))

    x, out, counts = numbers((16, 32)), np.zeros((32, 16), np.float32), np.zeros(3, np.int32)
    run(mixed, x, out, counts, grid=1, block=128)
    np.testing.assert_array_equal(out.T, x * np.subtract(*np.indices(x.shape)))
    assert counts.tolist() == [1, 1, 1]


def test_narrow_floats_are_summed_in_float32_and_rounded_in_pairs(device):
    @fc.kernel
    def total(x, out):
        tile.store(out, tile.load(x, (16, 32)).astype(out.dtype).sum(axis=1))

    x, out = np.ones((16, 32), np.float32), np.zeros(16, ml_dtypes.bfloat16)
    x[:, 0] = 512
    run(total, x, out, block=128)
    assert (out == 544).all()
    assert "cvt.rn.bf16x2.f32" in assemble(total[1, 128], x, out)


def test_complex_tiles_have_parts_and_a_product(device):
    @fc.kernel
    def parts(x, out):
        t = tile.load(x, (16, 16))
        tile.store(out, np.matmul(t, t).real + t.imag / t.size)

    x, out = numbers((16, 32)).view(np.complex64), np.zeros((16, 16), np.float32)
    run(parts, x, out, block=64)
    np.testing.assert_array_equal(out, (x @ x).real + x.imag / 256)


def test_a_tuner_skips_tiles_that_do_not_fit(device):
    configs = [{"length": 2**20, "stages": 1}, {"length": 1024, "stages": 1024}, {"length": 64, "stages": 1}]

    @fc.autotune(configs=configs, key=[], quiet=True)
    @fc.kernel
    def copy(x, out, length: fc.Const[int], stages: fc.Const[int]):
        for step, (t,) in enumerate(tile.stream((x,), (length,), 0, stages=stages)):
            tile.store(out[step * length :], t)

    x, out = fc.to_device(numbers(100)), fc.zeros(100, np.float32)
    copy[1, 64](x, out)
    assert copy.winner(x, out) == configs[2] and (out.numpy() == x.numpy()).all()


def test_each_block_size_gets_its_own_code(device, warm):
    x, out = fc.to_device(numbers((16, 16))), fc.zeros((16, 16), np.float32)
    for block in (64, 128, 64):
        warm(lambda block=block: increment[1, block](x, out, (16, 16)))
        np.testing.assert_array_equal(out.numpy(), x.numpy() + 1)
        out[...] = 0
    assert ".maxntid 128" in increment[1, 128].compile(x, out, (16, 16), target="sm_80").ptx


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tile.load(x, (16, 24))", r"powers of two, not \(16, 24\)[\s\S]*use \(16, 32\)"),
        ("tile.zeros((2, 2, 2))", "one or two positive ints"),
        ("tile.zeros((len(x), 2))", "known at compile time"),
        ("tile.zeros((512, 512))", "does not fit a block's registers[\\s\\S]*up to 32,768 elements"),
        ("tile.load(x, 16)", r"a 1-D tile needs a 1-D array, not float32\[:, :\]"),
        ("tile.zeros((4, 8)) + tile.zeros(4)", "do not broadcast"),
        ("tile.zeros(4).sum(axis=1)", "has no axis 1"),
        ("tile.zeros((4, 8)).reshape(32)", "cannot reshape"),
        ("tile.zeros((4, 8))[:, :2]", "may only add axes"),
        ("tile.indices((4, 8), None)", "has no axis None"),
        ("1 if tile.zeros(4) > 0 else 2", "neither true nor false"),
        ("np.sum(tile.zeros(4))", "sum"),
        ("tile.store(x, 1.0)", "expected a tile"),
        ("tile.zeros((16, 32)) @ tile.zeros((16, 32))", "transpose the second"),
        ("tile.zeros((8, 16)) @ tile.zeros((16, 16))", "extents of 16 and more"),
        ("tile.stream((x,), ((128, 128),), 0, stages=4)", "4 × 65,536 bytes[\\s\\S]*use `stages=3`"),
        ("tile.stream(x, (16, 16), 0)", "a tuple of views"),
    ],
)
def test_mistakes_are_named_at_the_users_line(line, message):
    kernel = fc.from_source(f"from forgec.stdlib import tile\ndef k(x):\n    {line}", "k")
    with pytest.raises(fc.CompileError, match=message) as caught:
        kernel[1, 64].compile(numbers((16, 16)), target="sm_90")
    assert ":3: " in str(caught.value)


def test_the_block_must_be_known_and_suit(device):
    x = fc.zeros((16, 16), np.float32)
    for block in (96, (32, 2), 1024):
        with pytest.raises(fc.CompileError, match="one-dimensional block of a power of two"):
            increment[1, block](x, x, (16, 16))
    for call in (increment.forall(64), increment.compile):
        with pytest.raises(fc.CompileError, match=r"kernel\[grid, block\]"):
            call(x, x, (16, 16))


def test_a_structs_own_numpy_protocols_answer(device):
    class Twice(NamedTuple):
        value: float

        def __array_ufunc__(self, ufunc, method, x, y):
            return 2 * ufunc(x, self.value) if ufunc is np.add else NotImplemented

    @fc.kernel
    def k(out, op):
        out[0] = op(1.0, Twice(3.0))

    out = np.zeros(1)
    run(k, out, np.add)
    assert out[0] == 8
    with pytest.raises(fc.CompileError, match="np.subtract does not apply to Twice"):
        run(k, out, np.subtract)
