"""`top_k`, `unique` and segmented sorts."""

import numpy as np
import pytest
from folding import TINY, like, matrices, same

import forgec as fc
from forgec import stdlib
from forgec.backends.cpu.device import CpuDevice
from forgec.backends.cpu.target import CpuTarget
from forgec.stdlib.planning import tables
from forgec.stdlib.runs import unique as distinct
from forgec.stdlib.sorting import selecting
from forgec.stdlib.sorting import top_k as planning

RNG = np.random.default_rng(23)


def compare(x, k, axis=-1, largest=True, skip=0):
    keys = x if not largest else ~x if x.dtype.kind in "biu" else -x
    indices = np.argsort(keys, axis, kind="stable").take(range(skip, skip + k), axis or 0)
    result = stdlib.top_k(like(x), k, axis=axis, largest=largest, skip=skip)
    same(result, (np.take_along_axis(x, indices, axis), indices))


def kinds_of_row(n):
    normal = RNG.normal(size=n).astype(np.float32)
    special = RNG.choice(np.float32([np.nan, np.inf, -0.0, 0.0, -np.inf]), n)
    return normal, np.sort(normal), normal.round(), 0 * normal + 1, 1 + normal / 1e5, special


@pytest.fixture
def shared_rows(monkeypatch):
    """With the tiny sizes, a row of a few thousand has several blocks."""
    monkeypatch.setattr(planning, "_SHARED_NETWORKS", 16)


@fc.kernel
def find_sample(positions, stride):
    positions[fc.global_idx()] = selecting._sampled(fc.global_idx(), stride)


def test_it_is_the_start_of_the_stable_argsort(sizes, shared_rows):
    n = 5003
    for x in kinds_of_row(n):
        for k, skip in [(1, 1), (20, 3), (2, n // 2), (7, n - 7)]:
            compare(x, k, skip=skip)


def test_a_misleading_sample_changes_nothing(sizes, shared_rows):
    """The guess misses, or holds so much that the buffers overflow."""
    n = 5003
    positions = fc.empty(n // planning._stride(n, True), int)
    find_sample[len(positions), 1](positions, planning._stride(n, True))
    for shift in (-100, 100):
        x = RNG.normal(size=n).astype(np.float32)
        x[positions.numpy()] += shift
        for skip in (1, n // 2):
            compare(x, 30, skip=skip)


@pytest.mark.full
def test_more_than_a_block_puts_in_order_itself(device):
    compare(RNG.normal(size=(2, 9600)).round(2), 300)


@pytest.mark.full
def test_the_first_few_of_a_row_that_blocks_share(device):
    compare(RNG.normal(size=2**19 + 1).astype(np.float32), 100)


@pytest.mark.full
def test_short_rows_and_long_results_are_sorted(device):
    for k, skip in [(0, 0), (3, 2), (40, 0)]:
        compare(RNG.integers(0, 9, (40, 3)), k, 0, False, skip)


@pytest.mark.full
def test_wide_and_narrow_keys_with_any_strides(device):
    compare(RNG.integers(-(2**40), 2**40, (4900, 3))[::-1], 9, 0, largest=False)
    compare(RNG.normal(size=(90, 50)).astype(np.float16).T, 5, None)


@pytest.mark.full
def test_structs_and_keys(device):
    x = matrices(4200)
    indices = np.lexsort((x["b"], x["a"] % 4))[:6]
    same(stdlib.top_k(fc.to_device(x), 6, key=lambda m: (m.a % 4, m.b), largest=False), (x[indices], indices))


@pytest.mark.full
def test_checked(device):
    with fc.checked(), tables.use(TINY):
        compare(kinds_of_row(1100)[2], 3, skip=40)


@pytest.mark.full
def test_a_launcher_serves_new_lengths_and_counts(device, warm):
    x = RNG.random(5000, np.float32)
    whole = fc.to_device(x)
    general = warm(lambda: stdlib.top_k(whole, 4))
    result = stdlib.top_k(whole[:4900], 4)
    assert not general
    same(result[0], -np.sort(-x[:4900])[:4])


def test_a_count_that_the_row_lacks_is_refused(device):
    for k, skip in [(-1, 0), (4, 0), (2, 2)]:
        with pytest.raises(ValueError, match=f"cannot take {k} of 3"):
            stdlib.top_k(fc.ones(3), k, skip=skip)


@pytest.mark.full
def test_selection_keeps_to_its_registers():
    resources = stdlib.top_k.compile(np.zeros((256, 8192), np.float32), 50, target="sm_90").resources
    assert resources.registers <= 64 and resources.local_bytes <= 32


ALL = {"return_index": True, "return_inverse": True, "return_counts": True}


def test_unique(device):
    for shape in [(0, 2), (1, 1), (20, 21)]:
        x = RNG.choice([np.nan, 1, -2, 0.0, np.inf, 7], shape)
        same(stdlib.unique(fc.to_device(x), **ALL), np.unique(x, **ALL))


@pytest.mark.full
def test_unique_of_long_arrays_by_hashing(device, monkeypatch):
    monkeypatch.setattr(distinct, "_LEAST_NETWORKS", 8)
    few = RNG.choice(np.float32([0, -0.0, np.nan, -np.nan, *RNG.normal(size=40)]), (61, 43))
    options = {"return_inverse": True, "return_counts": True}
    with tables.use(TINY):
        # The second has too many values for the set, and NaNs that all differ do not fit one either.
        for x in (few, RNG.random(few.shape, np.float32)):
            same(stdlib.unique(like(x), **options), np.unique(x, **options))
        same(stdlib.unique(like(few), equal_nan=False), np.unique(few, equal_nan=False))
        x = RNG.integers(-30, 30, 2001) << 40
        with fc.checked():
            same(stdlib.unique(like(x)), np.unique(x))


@pytest.mark.full
def test_launchers_serve_unique_by_hashing(device, warm):
    x = RNG.integers(-100, 100, 2**21 + 3, np.int8)
    moved = fc.to_device(x)
    general = warm(lambda: stdlib.unique(moved, return_counts=True))
    result = stdlib.unique(moved, return_counts=True)
    assert not general
    same(result, np.unique(x, return_counts=True))


@pytest.mark.full
def test_unique_of_tuples_with_keys_and_with_unequal_nans(device):
    a, b = fc.to_device([3, 1, 3, 1, 3]), fc.to_device([0.5, np.nan, 0.5, np.nan, 0])
    same(stdlib.unique((a, b)), (np.array([1, 3, 3]), np.array([np.nan, 0, 0.5])))
    same(stdlib.unique(b, equal_nan=False), np.array([0, 0.5, np.nan, np.nan]))
    same(stdlib.unique(a, key=lambda v: v % 2, return_counts=True), (np.array([3]), np.array([5])))


@pytest.mark.full
def test_segments_are_sorted_apart(device):
    n = 5000
    x, offsets = RNG.integers(0, 50, n, np.int16), np.sort([0, 0, n, n, *RNG.integers(0, n, n // 15)])
    expected = np.lexsort((-x, np.searchsorted(offsets, np.arange(n), "right")))
    options = {"segments": fc.to_device(offsets), "descending": True}
    same(stdlib.sort_pairs(fc.to_device(x), stdlib.indices(n), **options), (x[expected], expected))


@pytest.mark.full
def test_segments_must_cover_the_array(device):
    with pytest.raises(fc.KernelError, match="must cover all 9"):
        stdlib.sort(fc.ones(9), segments=fc.to_device([0, 4]))
        fc.synchronize()


@pytest.mark.full
def test_no_block_waits_for_another(shared_rows):
    target = CpuTarget(16)
    target.forward_progress = False
    x = RNG.integers(0, 200, 2500, np.uint8)
    moved = fc.to_device(x, CpuDevice(target))
    with fc.checked(), tables.use(TINY):
        indices = np.argsort(x, kind="stable")[40:43]
        same(stdlib.top_k(moved, 3, largest=False, skip=40), (x[indices], indices))
        same(stdlib.unique(moved, **ALL), np.unique(x, **ALL))
        totals = stdlib.scatter_reduce(fc.zeros(200, int, moved.device), moved, moved)
        same(totals, np.bincount(x, x).astype(int))
