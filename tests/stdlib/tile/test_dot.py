"""Products of tiles, by each kind of instruction. Small integers make every type's sums exact."""

import contextlib
import itertools
import operator
import re
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
from support import run

import forgec as fc
from forgec import stdlib
from forgec.stdlib import tile

BF16, E4M3 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
full = pytest.mark.full


def small(shape, dtype, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


@fc.kernel
def product(A, B, C, sizes: fc.Const[tuple], flips: fc.Const[tuple], instructions: fc.Const[str]):
    m, n, k = sizes
    A, B = A.T if flips[0] else A, B.T if flips[1] else B
    i, j = m * fc.block_idx(0), n * fc.block_idx(1)
    total = tile.zeros((m, n), C.dtype)
    for a, b in tile.stream((A[i:], B[j:]), ((m, k), (n, k)), axis=1):
        total = tile.dot(a, b.T, total, precision="tf32", instructions=instructions)
    tile.store(C[i:, j:], total)


def sums_of(dtype):
    return np.int32 if dtype is np.int8 else np.float64 if dtype is np.float64 else np.float32


def with_aligned_rows(x):
    """So whole tiles move in runs, and those at a ragged edge by elements."""
    return fc.to_device(np.pad(x, ((0, 0), (0, -x.shape[1] % 16))))[:, : x.shape[1]]


CASES = [
    ("wgmma", BF16, (64, 16, 64), 128, (False, False)),
    ("mma", BF16, (32, 16, 32), 64, (False, True)),
    *(
        pytest.param(*case, marks=full)
        for case in [
            ("wgmma", np.float16, (64, 64, 32), 256, (True, True)),
            ("wgmma", BF16, (128, 16, 16), 128, (True, True)),
            ("wgmma", BF16, (64, 128, 16), 128, (False, True)),
            ("wgmma", BF16, (64, 16, 16), 512, (True, False)),
            ("wgmma", np.int8, (64, 16, 128), 128, (False, False)),
            ("wgmma", np.int8, (64, 16, 32), 128, (True, True)),
            ("wgmma", E4M3, (64, 16, 64), 128, (False, False)),
            ("wgmma", np.float32, (64, 16, 64), 128, (False, True)),
            ("mma", np.float16, (32, 16, 16), 32, (True, False)),
            ("mma", BF16, (16, 16, 32), 128, (False, False)),
            ("mma", np.int8, (16, 32, 64), 64, (False, True)),
            ("mma", E4M3, (16, 16, 32), 32, (False, False)),
            ("mma", np.float32, (16, 16, 16), 64, (False, False)),
            ("mma", np.float64, (16, 16, 16), 64, (True, False)),
            ("plain", np.int8, (16, 32, 16), 64, (True, False)),
        ]
    ),
]


@pytest.mark.parametrize(("instructions", "dtype", "sizes", "block", "flips"), CASES)
def test_streamed_products(device, instructions, dtype, sizes, block, flips):
    m, n, k = sizes
    kernel = product[(2, 2), max(block, device.warp_size)]
    a, b = small((m + 3, 2 * k + 1), dtype), small((n + 5, 2 * k + 1), dtype, 1)
    A, B = (with_aligned_rows(x.T if flip else x) for x, flip in zip((a, b), flips, strict=True))
    C = with_aligned_rows(np.zeros((len(a), len(b)), sums_of(dtype)))
    with fc.checked() if device.is_host else contextlib.nullcontext():
        kernel(A, B, C, sizes, flips, instructions)
    np.testing.assert_array_equal(C.numpy(), a.astype(float) @ b.astype(float).T)
    compiled = kernel.compile(A, B, C, sizes, flips, instructions, target="sm_90")
    assert ("wgmma.mma" in compiled.ptx, "mma.sync" in compiled.ptx) == (
        instructions == "wgmma",
        instructions == "mma",
    )
    assert compiled.resources.registers and not compiled.resources.warnings


@fc.kernel
def chained(X, W, out, instructions: fc.Const[str]):
    """The first product's operands are in registers, and the second's are its result and in shared memory."""
    x, w = tile.load(X, (64, 32)), tile.load(W, (32, 32))
    hidden = np.maximum(tile.dot(x, w, instructions=instructions), 0).astype(X.dtype)
    bias = tile.indices(32, 0).astype(np.float32)
    tile.store(out, tile.dot(hidden, tile.load(W, (32, 32), shared=True).T, bias, instructions=instructions))


@pytest.mark.parametrize(
    ("instructions", "block"),
    [("wgmma", 128), *(pytest.param(*case, marks=full) for case in [("mma", 64), ("wgmma", 256)])],
)
def test_operands_from_registers(device, instructions, block):
    x, w, out = small((64, 32), BF16), small((32, 32), BF16, 1), np.zeros((64, 32), np.float32)
    with fc.checked() if device.is_host else contextlib.nullcontext():
        run(chained, x, w, out, instructions, block=block)
    hidden = np.maximum(x.astype(float) @ w.astype(float), 0)
    np.testing.assert_array_equal(out, hidden @ w.astype(float).T + np.arange(32))


def test_a_tile_from_an_earlier_step_is_not_read_from_its_old_stage(device):
    @fc.kernel
    def neighbours(X, out):
        previous = total = tile.zeros((16, 16), np.float32)
        for (t,) in tile.stream((X,), ((16, 16),), axis=0, stages=1):
            total, previous = tile.dot(previous, t, total), t
        tile.store(out, total)

    x, out = small((64, 16), np.float32), np.zeros((16, 16), np.float32)
    run(neighbours, x, out, block=64)
    steps = x.reshape(4, 16, 16)
    np.testing.assert_array_equal(out, (steps[:-1] @ steps[1:]).sum(0))


def test_float32_keeps_its_bits_and_strict_math_uses_no_tensor_cores(device):
    @fc.kernel
    def square(x, out):
        t = tile.load(x, (64, 64))
        tile.store(out, t @ t)

    x, out = np.eye(64, dtype=np.float32) * (1 + 2.0**-20), np.zeros((64, 64), np.float32)
    run(square, x, out, block=128)
    np.testing.assert_array_equal(out, x * x)
    assert "mma" not in square[1, 128].compile(x, out, target="sm_90").ptx
    strict = square.with_options(math="strict")[1, 128]
    assert "mma" not in strict.compile(x.astype(BF16), out, target="sm_90").ptx


class Route(NamedTuple):
    length: np.int32
    hops: np.int16


def test_any_semiring(device):
    @fc.kernel
    def shortest(D, R, lengths, routes):
        d, r = tile.load(D, (16, 16)), tile.load(R, (16, 16))
        tile.store(lengths, tile.dot(d, d, d, mul=operator.add, add=min))
        tile.store(
            routes, tile.dot(r, r, mul=lambda p, q: Route(p.length + q.length, p.hops + q.hops), add=min)
        )

    d, r = small((16, 16), np.int32), np.zeros((16, 16), fc.dtype(Route))
    r["length"], r["hops"] = d, small((16, 16), np.int16, 1)
    lengths, routes = np.zeros_like(d), np.zeros_like(r)
    run(shortest, d, r, lengths, routes, block=64)
    np.testing.assert_array_equal(lengths, np.minimum(d, (d[:, :, None] + d).min(1)))
    keys = 100 * r["length"] + r["hops"]
    np.testing.assert_array_equal(100 * routes["length"] + routes["hops"], (keys[:, :, None] + keys).min(1))


@pytest.mark.parametrize(
    ("target", "instruction", "stages"),
    [
        ("sm_90", "wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16", 4),
        pytest.param("sm_80", "mma.sync.aligned.m16n8k16", 3, marks=full),
        pytest.param("sm_120", "mma.sync.aligned.m16n8k16", 1, marks=full),
    ],
)
def test_a_large_product_fills_shared_memory_and_does_not_spill(target, instruction, stages):
    x, out = np.zeros((256, 256), BF16), np.zeros((256, 256), np.float32)
    compiled = product[1, 256].compile(x, x, out, (128, 256, 64), (False, False), None, target=target)
    fetch = "cp.async.bulk.tensor" if target != "sm_80" and stages > 1 else "cp.async.cg"
    assert instruction in compiled.ptx and fetch in compiled.ptx and "ld.shared" not in compiled.ptx
    resources = compiled.resources
    assert (resources.shared_bytes // 1024, resources.spill_bytes, resources.warnings) == (stages * 48, 0, ())


@fc.kernel
def two_products(X, W, out):
    x, w = tile.load(X, (64, 32), shared=True), tile.load(W, (32, 32), shared=True)
    first, second = x @ w, x @ w.T
    tile.store(out, (first - first.max(axis=1, keepdims=True)) * second)


def test_a_product_runs_beside_the_work_that_does_not_need_it(device):
    x, w, out = small((64, 32), BF16), small((32, 32), BF16, 1), np.zeros((64, 32), np.float32)
    run(two_products, x, w, out, block=128)
    first, second = x.astype(float) @ w.astype(float), x.astype(float) @ w.astype(float).T
    np.testing.assert_array_equal(out, (first - first.max(axis=1, keepdims=True)) * second)
    compiled = two_products[1, 128].compile(x, w, out, target="sm_90")
    steps = re.findall(r"wgmma.commit_group|wait_group.sync.aligned \d|shfl", compiled.ptx)
    assert [step[-1] for step, _ in itertools.groupby(steps)] == ["p", "1", "l", "0"]
    assert not compiled.resources.warnings


@pytest.mark.parametrize("columns", [64, 37])
def test_narrow_results_are_stored_in_long_runs(device, columns):
    @fc.kernel
    def narrow(x, out):
        tile.store(out, tile.load(x, (32, 64)))

    x, out = small((32, 64), np.float32), with_aligned_rows(np.zeros((30, columns), BF16))
    narrow[1, 64](fc.to_device(x), out)
    np.testing.assert_array_equal(out.numpy(), x[:30, :columns].astype(BF16))
    assert "st.global.v4.b32" in narrow[1, 64].compile(x, out, target="sm_90").ptx


@pytest.mark.unportable
def test_reserved_and_dynamic_shared_memory_lie_apart(device, warm):
    @fc.kernel
    def both(out):
        own, given = fc.shared_array(16384, np.int32), fc.dynamic_shared(np.int32)
        own[-1], given[0], given[-1] = fc.block_shape()[0], 2, 3
        out[0], out[1], out[2], out[3] = own[-1], given[0], given[-1], len(given)

    out = fc.zeros(4, np.int32)
    warm(lambda: both[1, 1, None, 4096](out))
    assert out.numpy().tolist() == [1, 2, 3, 1024]


@full
def test_a_kernel_of_tiles_has_a_gradient(device):
    @fc.kernel
    def mix(A, B, C):
        total = tile.zeros((16, 16), A.dtype)
        for a, b in tile.stream((A, B), ((16, 16), (16, 16)), axis=1):
            total = tile.dot(a, b.T, total)
        weights = np.exp(total - total.max(axis=1, keepdims=True))
        tile.store(C, tile.scan(weights / weights.sum(axis=0), operator.add, 1))

    def f(A, B):
        C = fc.zeros((12, 16), A.dtype)
        mix[1, 64](A, B, C)
        return stdlib.sum(C * C)

    rng = np.random.default_rng(0)
    points, steps = (
        [fc.to_device(rng.standard_normal((n, 24)) * scale) for n in (12, 16)] for scale in (0.3, 1e-6)
    )
    found = sum(
        (gradient * step).sum().item()
        for gradient, step in zip(fc.grad(f, (0, 1))(*points), steps, strict=True)
    )
    up, down = (
        f(*(x + sign * step for x, step in zip(points, steps, strict=True))).item() for sign in (1, -1)
    )
    assert found == pytest.approx((up - down) / 2, rel=1e-6)


@fc.kernel
def shifted_product(A, table, ids, C, survivors, reduces: fc.Const[bool]):
    a, i = tile.load(A, (64, 16)), tile.load(ids, (64, 1))
    shift = tile.reduce(i, lambda x, y: table[x] + y, 0) if reduces else tile.map(lambda at: table[at], i)
    tile.store(C, tile.dot(a, a.T) + shift)
    survivors[fc.thread_idx()] = 1


@pytest.mark.parametrize("reduces", [False, pytest.param(True, marks=full)])
def test_a_failed_lookup_leaves_the_product_all_its_threads(device, reduces):
    A, table, ids = small((64, 16), np.float16), np.zeros(8, np.int64), np.zeros((64, 1), np.int64)
    arrays = [
        fc.to_device(x) for x in (A, table, ids, np.zeros((64, 64), np.float32), np.zeros(128, np.int32))
    ]
    shifted_product[1, 128](*arrays, reduces)
    np.testing.assert_array_equal(arrays[3].numpy(), A @ A.T)
    arrays[2][20], arrays[4][...] = 8, 0
    with pytest.raises(fc.KernelError, match="index 8 is out of bounds"):
        shifted_product[1, 128](*arrays, reduces)
        fc.synchronize()
    assert arrays[4].numpy().all()
