import re

import ml_dtypes
import numpy as np
import pytest
from support import ARCHITECTURES, assemble, run

import forgec as fc

ARITHMETIC = {fc.atomic_add: np.add, fc.atomic_sub: np.subtract}
EXTREMES = {fc.atomic_min: np.minimum, fc.atomic_max: np.maximum}
BITWISE = {fc.atomic_and: np.bitwise_and, fc.atomic_or: np.bitwise_or, fc.atomic_xor: np.bitwise_xor}
WORDS = [np.int32, np.uint32, np.int64, np.uint64, np.float32, np.float64]
HALVES = [np.float16, ml_dtypes.bfloat16]


def operations(dtype):
    return ARITHMETIC | ({} if dtype in HALVES else EXTREMES) | (BITWISE if dtype in WORDS[:4] else {})


@fc.kernel
def update_all(values, bins, functions, shared: fc.Const[bool]):
    t = fc.global_idx()
    target = fc.shared_array((len(functions), 3), bins.dtype) if shared else bins
    if shared:
        if t < bins.size:
            target[t // 3, t % 3] = bins[t // 3, t % 3]
        fc.barrier()
    for row in fc.unroll(range(len(functions))):
        functions[row](target, (row, t % 3), values[t])
    if shared:
        fc.barrier()
        if t < bins.size:
            bins[t // 3, t % 3] = target[t // 3, t % 3]


@pytest.mark.parametrize("dtype", WORDS + HALVES)
@pytest.mark.parametrize("shared", [False, True])
def test_contended_updates(device, dtype, shared):
    table = operations(dtype)
    values = np.random.default_rng(0).integers(-3, 4, 192).astype(dtype)
    bins = np.full((len(table), 3), 2, dtype)
    expected = bins.copy()
    for row, ufunc in zip(expected, table.values(), strict=True):
        ufunc.at(row, np.arange(192) % 3, values)
    run(update_all, values, bins, tuple(table), shared, grid=1 if shared else 6, block=192 if shared else 32)
    assert (bins == expected).all()


@pytest.mark.parametrize("target", ARCHITECTURES)
@pytest.mark.parametrize("dtype", WORDS + HALVES)
def test_every_update_assembles(target, dtype):
    table = operations(dtype)
    kernel = update_all.with_options(checks=False)  # Reporting a failure takes atomics too.
    ptx = assemble(kernel, np.zeros(3, dtype), np.zeros((7, 3), dtype), tuple(table), False, target=target)
    native = len(table) if dtype in WORDS[:4] else 0 if dtype is HALVES[1] and target == "sm_75" else 2
    assert len(re.findall(r"atom\.relaxed\.gpu\.global\.(?!cas)", ptx)) == native


def test_updates_give_the_old_value(device):
    @fc.kernel
    def tickets(counter, last, out):
        t = fc.global_idx()
        out[:, t] = fc.atomic_add(counter, 0, 1), fc.atomic_exchange(last, -1, t + 1)

    count = 20_000
    counter, last, out = np.zeros(1, np.uint64), np.zeros(2, np.float32), np.zeros((2, count), int)
    run(tickets, counter, last, out, grid=count // 100, block=100)
    assert counter[0] == count and sorted(out[0]) == list(range(count))
    assert sorted([*out[1], last[1]]) == list(range(count + 1))


def test_float_extremes_are_those_of_numpy(device):
    @fc.kernel
    def extremes(low, high, values):
        t = fc.thread_idx()
        fc.atomic_min(low, t, values[t])
        fc.atomic_max(high, t, values[t])

    held, values = np.array([[np.nan, 1, -np.inf, -1], [1, np.nan, 2, -2]], np.float32)
    low, high = held.copy(), held.copy()
    run(extremes, low, high, values, block=4)
    np.testing.assert_array_equal([low, high], [np.minimum(held, values), np.maximum(held, values)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cas_compares_bits(device, dtype):
    @fc.kernel
    def swap(x, expected, old):
        t = fc.thread_idx()
        old[t] = fc.atomic_cas(x, t, expected[t], 7)

    x, old = np.array([np.nan, 0.0, 1, 2], dtype), np.zeros(4, dtype)
    run(swap, x, np.array([np.nan, -0.0, 1, 3], dtype), old, block=4)
    np.testing.assert_array_equal([x, old], [[7, 0, 7, 2], [np.nan, 0, 1, 2]])


def test_values_convert_as_in_a_store(device):
    @fc.kernel
    def convert(x, values):
        fc.atomic_store(x, 0, values[0])
        fc.atomic_add(x, 1, values[0])
        fc.atomic_sub(x, 2, True)
        x[3] = fc.atomic_load(x, 0)

    x = np.zeros(4, np.uint32)
    run(convert, x, np.array([2.9]))
    assert x.tolist() == [2, 2, 2**32 - 1, 2]


@pytest.mark.parametrize(
    "call, instructions",
    [
        ("atomic_load(x, 0)", ["ld.acquire.gpu.global.u32"]),
        ("atomic_load(s, 0, order='relaxed', scope='block')", ["ld.relaxed.cta.shared.u32"]),
        ("atomic_load(x, 0, order='seq_cst')", ["fence.sc.gpu", "ld.acquire.gpu.global.u32"]),
        ("atomic_store(x, 0, 1)", ["st.release.gpu.global.u32"]),
        ("atomic_store(x, 0, 1, order='relaxed', scope='system')", ["st.relaxed.sys.global.u32"]),
        ("atomic_add(x, 0, 1, order='acq_rel', scope='system')", ["atom.acq_rel.sys.global.add.u32"]),
        ("atomic_max(s, 0, 1, order='release', scope='block')", ["atom.release.cta.shared.max.s32"]),
        ("atomic_exchange(x, 0, 1, order='acquire')", ["atom.acquire.gpu.global.exch.b32"]),
        ("atomic_cas(x, 0, 1, 2, order='seq_cst')", ["fence.sc.gpu", "atom.acq_rel.gpu.global.cas.b32"]),
    ],
)
def test_an_atomic_keeps_its_order_and_scope(call, instructions):
    kernel = fc.from_source(f"def k(x):\n    s = fc.shared_array(1, np.int32)\n    fc.{call}", "k")
    x = np.zeros(1, np.int32)
    assert kernel.compile(x, target="cpu").asm
    for target in ARCHITECTURES:
        ptx = assemble(kernel.with_options(checks=False), x, target=target)
        assert re.findall(r"\b(?:atom|fence|ld|st)\.(?!param)[.\w]+", ptx) == instructions


@pytest.mark.parametrize(
    "call, complaint",
    [
        ("atomic_add(x.view(np.int8), 0, 1)", "32- or 64-bit"),
        ("atomic_and(x, 0, 1)", "integers, not float32"),
        ("atomic_max(x.view(np.float16), 0, 1)", "32- or 64-bit"),
        ("atomic_load(x, 0, order='release')", "the order must be"),
        ("atomic_store(x, 0, 1, order='acquire')", "the order must be"),
        ("atomic_add(fc.local_array(1, np.int32), 0, 1)", "one thread"),
        ("atomic_add(x[0], 0, 1)", "expected an array"),
        ("atomic_add(x, (0, 0), 1)", "too many indices"),
    ],
)
def test_a_bad_atomic_is_refused(call, complaint):
    with pytest.raises(fc.CompileError, match=f":2: .*{complaint}"):
        fc.from_source(f"def k(x):\n    fc.{call}", "k").compile(np.zeros(2, np.float32))


@fc.kernel(math="strict")
def add_strictly(x, values, old):
    i, shared = fc.thread_idx(), fc.shared_array(8, x.dtype)
    shared[i] = x[0, i]
    old[i] = fc.atomic_add(x, (0, i), values[i])
    fc.atomic_add(shared, i, values[i])
    x[1, i] = shared[i]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_strict_atomic_add_keeps_subnormals(device, dtype):
    tiny, normal = np.finfo(dtype).smallest_subnormal, np.finfo(dtype).smallest_normal
    start = np.array([0, tiny, tiny, normal + tiny, normal - tiny, tiny - normal], dtype)
    values = np.array([tiny, 0, 1, -normal, 2.0**-100, 2.0**-100], dtype)
    run(add_strictly, x := np.stack([start, start]), values, old := np.zeros_like(start), block=6)
    assert x.tolist() == [(start + values).tolist()] * 2 and old.tolist() == start.tolist()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_only_a_strict_float32_add_needs_a_loop_in_ptx(dtype):
    x = np.zeros((2, 6), dtype)
    assert (".cas." in assemble(add_strictly, x, *x)) == (dtype is np.float32)
