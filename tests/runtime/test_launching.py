"""Launch sizes, options, compiling without running, and scratch memory."""

import inspect
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import forgec as fc
from bench.beginner import saxpy
from forgec import stdlib


@fc.kernel
def sizes(out):
    for axis in fc.unroll(range(3)):
        out[0, axis], out[1, axis] = fc.grid_dim(axis), fc.block_dim(axis)


@fc.kernel
def visit(counts):
    at = fc.global_idx(0), fc.global_idx(1), fc.global_idx(2)
    if at[0] < counts.shape[0] and at[1] < counts.shape[1] and at[2] < counts.shape[2]:
        fc.atomic_add(counts, at, 1)


X = np.ones(8, np.float32)


@pytest.mark.parametrize(
    ("grid", "block", "expected"),
    [
        (3, 5, [[3, 1, 1], [5, 1, 1]]),
        ((2, 3), (4,), [[2, 3, 1], [4, 1, 1]]),
        ([1, 2, 3], (4, 5, 6), [[1, 2, 3], [4, 5, 6]]),
        (np.int32(2), np.uint64(1024), [[2, 1, 1], [1024, 1, 1]]),
        (0, 32, [[0] * 3] * 2),
        ((4, 0), 32, [[0] * 3] * 2),
    ],
)
def test_sizes_reach_the_kernel(device, grid, block, expected):
    out = fc.zeros((2, 3), np.int64)
    sizes[grid, block](out)
    assert out.numpy().tolist() == expected


@pytest.mark.parametrize("shape", [(0,), (1,), (255,), (257,), (33, 9), (1, 70_000), (5, 3, 70), (3, 0, 2)])
def test_forall_visits_each_point_once(device, shape):
    counts = fc.zeros((*shape, 1, 1)[:3], np.int32)
    visit.forall(shape)(counts)
    assert (counts.numpy() == 1).all()


def test_forall_keeps_to_max_threads(device):
    out = fc.zeros((2, 3), np.int64)
    sizes.with_options(max_threads=48).forall(1000)(out)
    (blocks, _, _), (threads, _, _) = out.numpy()
    assert threads <= 48 and blocks == math.ceil(1000 / threads)


def test_keywords_defaults_and_varargs(device):
    @fc.kernel
    def total(out, first=1, *rest, scale=10):
        out[0] = scale * (first + sum(rest))

    out = fc.zeros(1, np.int64)
    for args, keywords, expected in [((), {}, 10), ((2, 3, 4), {}, 90), ((), {"first": 5, "scale": 2}, 10)]:
        total[1, 1](out, *args, **keywords)
        assert out.item() == expected


def test_dynamic_shared_memory_past_48_kib(device):
    @fc.kernel
    def last(out):
        shared = fc.dynamic_shared(np.int32)
        shared[-1] = len(shared)
        out[0] = shared[-1]

    out = fc.zeros(1, np.int32)
    for size in (64, 60_000, 128):
        last[1, 1, None, size](out)
        assert out.item() == size // 4


def test_work_runs_where_its_arrays_live(device):
    y = X.copy()
    saxpy[1, 8](2.0, X, y)
    assert (y == 3).all()


def test_options_reach_the_ptx():
    ptx = (
        saxpy.with_options(max_threads=128, min_blocks=2, lineinfo=True)
        .compile(2.0, X, X, target="sm_90")
        .ptx
    )
    plain = saxpy.compile(2.0, X, X, target="sm_90").ptx
    for text in (".maxntid 128", ".minnctapersm 2", ".loc\t"):
        assert text in ptx and text not in plain
    assert "fma." in plain
    assert "fma." not in saxpy.with_options(math="strict").compile(2.0, X, X, target="sm_90").ptx


def test_compiled_shows_each_stage(tmp_path):
    compiled = saxpy.compile(2.0, X, X, target="sm_75")
    assert compiled.target == "sm_75" and ".target sm_75" in compiled.ptx and compiled.asm == compiled.ptx
    assert "define ptx_kernel" in compiled.llvm and compiled.llvm != compiled.llvm_unoptimized
    assert compiled.resources.registers > 0 and compiled.resources.spill_bytes == 0
    for name, text in (("k.ptx", compiled.ptx), ("k.ll", compiled.llvm)):
        compiled.save(tmp_path / name)
        assert (tmp_path / name).read_text() == text
    with pytest.raises(ValueError, match="has no PTX"):
        _ = saxpy.compile(2.0, X, X, target="cpu").ptx


def test_resources_name_shared_memory_and_float64_lines():
    @fc.kernel
    def wasteful(x):
        tile = fc.shared_array(100, np.float32)
        tile[0] = x[0]
        x[1] = np.float64(tile[0]) * 0.1

    resources = wasteful.compile(X, target="sm_90").resources
    assert resources.shared_bytes == 400
    assert resources.float64_lines == ((__file__, inspect.getsourcelines(wasteful)[1] + 4),)


def test_compiling_runs_nothing(device):
    y = fc.ones(8, np.float32)
    assert saxpy.compile(2.0, y, y).target == device.target.name
    assert (y.numpy() == 1).all()


def test_from_source(device):
    out = fc.zeros(1)
    for value in (4, 9):
        text = f"""
            def helper():
                return math.sqrt({value})

            def root(out):
                out[0] = helper()
        """
        fc.from_source(text, "root")[1, 1](out)
        assert out.item() == math.sqrt(value)
    with pytest.raises(ValueError, match="defines no `other`"):
        fc.from_source(text, "other")
    with pytest.raises(fc.CompileError, match=":1"):
        fc.from_source("def broken(:", "broken")


@pytest.mark.unportable
def test_occupancy(device):
    x = fc.ones(8, np.float32)
    small, large = (saxpy.occupancy(threads, 2.0, x, x) for threads in (64, 1024))
    crowded = saxpy.occupancy(64, 2.0, x, x, shared_bytes=device.limits.shared_bytes)
    assert (small == large == 1) if device.is_host else (small > large >= 1)
    assert crowded == 1


def test_scratch_keeps_its_contents_until_it_grows_or_a_kernel_fails(device):
    @fc.kernel
    def fail(x):
        assert x[0] == 0

    with fc.Stream():
        assert not fc.scratch("counts", 4, np.int32).numpy().any()
        fc.scratch("counts", 4, np.int32)[...] = 7
        assert fc.scratch("counts", 2, np.int32).numpy().tolist() == [7, 7]
        assert not fc.scratch("other", 2, np.int32).numpy().any()
        with fc.Stream():
            assert not fc.scratch("counts", 2, np.int32).numpy().any()
        with pytest.raises(fc.KernelError):
            fail[1, 1](fc.scratch("counts", 2, np.int32))
            fc.synchronize()
        assert not fc.scratch("counts", 4, np.int32).numpy().any()
        fc.scratch("counts", 4, np.int32)[...] = 7
        assert not fc.scratch("counts", 10_000, np.int32).numpy().any()


@pytest.mark.parametrize("own_streams", [False, True])
def test_eight_threads_compile_and_launch_at_once(device, own_streams):
    fresh = saxpy.with_options()

    def work(number):
        dtype = (np.float32, np.int64)[number % 2]
        with fc.Stream() if own_streams else fc.current_stream():
            x, y = fc.full(300, number, dtype), fc.zeros(300, dtype)
            for _ in range(40):
                fresh.forall(300)(2, x, y)
                totals = stdlib.scan(y)
            return totals.numpy()

    with ThreadPoolExecutor(8) as pool:
        for number, totals in enumerate(pool.map(work, range(8))):
            np.testing.assert_array_equal(totals, 80 * number * np.arange(1, 301))


def test_benchmark(device):
    x, y = fc.ones(1000, np.float32), fc.zeros(1000, np.float32)
    for graph in (False, True):
        result = fc.benchmark(saxpy.forall(1000), 1.0, x, y, bytes=12_000, samples=3, graph=graph)
        assert result.device is device and len(result.samples) == 3 and min(result.samples) > 0
        assert result.bandwidth == 12_000 / result.median and result.throughput is None
    assert y[0].item() >= 8
    with pytest.raises(ValueError, match="samples"):
        fc.benchmark(print, samples=0)


@pytest.mark.full
def test_benchmark_compares_with_the_peaks(device):
    x = fc.ones(1000, np.float32)
    text = str(fc.benchmark(saxpy.forall(1000), 0.0, x, x, bytes=12_000, operations=2000))
    assert "of a copy" in text and "of the float32 peak" in text
