"""`copy`, `map` and `fill`."""

import math
import operator

import ml_dtypes
import numpy as np
import pytest
from folding import Matrix, around, like, matrices, same

import forgec as fc
from forgec import stdlib

RNG = np.random.default_rng(1)


def test_copy_takes_every_length(sizes):
    x = RNG.random(9000, np.float32)
    for n in [0, *around(1, 4, 16, 256, 1024, 8192)]:
        out = fc.full(n + 5, -1, np.float32)
        stdlib.copy(fc.to_device(x[:n]), out=out[:n])
        same(out, np.append(x[:n], np.float32([-1] * 5)))


VIEWS = {
    "shifted": lambda a: a.ravel()[1:],
    "reversed": lambda a: a.ravel()[::-1],
    "strided": lambda a: a.ravel()[::3],
    "transposed": lambda a: a.T,
    "ragged and transposed": lambda a: a[1:, 2:-1].T,
    "mirrored": lambda a: a[::-1, ::-1],
    "broadcast": lambda a: np.broadcast_to(a[3], (5, len(a[3]))),
    "three axes": lambda a: a.reshape(4, -1, a.shape[1]).transpose(2, 0, 1),
    "one element": lambda a: a[2, 3, ...],
    "no rows": lambda a: a[:0],
}


@pytest.mark.parametrize("name", VIEWS)
def test_copy_reads_any_view(sizes, name):
    x = VIEWS[name](RNG.random((72, 140), np.float32))
    same(stdlib.copy(like(x)), x)


@pytest.mark.parametrize("size", [1, 3, 12, 40])
def test_copy_moves_elements_of_any_size(device, size):
    dtype = np.dtype([("v", np.uint8 if size % 4 else np.uint32, size if size % 4 else size // 4)])
    x = RNG.integers(0, 256, 1001 * size, np.uint8).view(dtype)
    for view in (x, x[1:], x[::-1]):
        assert stdlib.copy(like(view)).numpy().tobytes() == view.tobytes()


def test_writing_some_fields_leaves_the_others(device):
    x = RNG.integers(0, 99, (300, 4), np.int32).view([(name, np.int32) for name in "abcd"])[:, 0]
    target = fc.to_device(x)
    some = x[["a", "c"]]
    stdlib.copy(like(some[::-1]), out=target.view(some.dtype))
    expected = x.copy()
    expected[["a", "c"]] = some[::-1]
    same(target, expected)


def test_packed_records_are_copied(device):
    x = np.zeros(100, [("flag", np.uint8), ("value", np.float64)])
    x["flag"], x["value"] = range(100), RNG.random(100)
    same(stdlib.copy(fc.to_device(x)), x)
    same(stdlib.copy(fc.to_device(x)["value"]), x["value"])


@pytest.mark.parametrize(
    "source, target",
    [(np.s_[:-1], np.s_[1:]), (np.s_[1:], np.s_[:-1]), (np.s_[::-1], np.s_[:]), (np.s_[:],) * 2],
)
def test_overlaps_behave_as_numpy_assignment(device, source, target):
    x = np.arange(70_000, dtype=np.int32)
    moved = fc.to_device(x)
    stdlib.copy(moved[source], out=moved[target])
    x[target] = x[source].copy()
    same(moved, x)


def test_map_broadcasts_arrays_numbers_and_indices(sizes):
    a, b = RNG.random((37, 1), np.float32), RNG.random(52, np.float32)
    result = stdlib.map(
        lambda p, q, s, i: p + q if i % 2 else s * p, *map(fc.to_device, (a, b)), 2.0, stdlib.indices(52)
    )
    same(result, np.where(np.arange(52) % 2, a + b, 2 * a))


def test_map_gives_tuples_as_arrays_and_structs_as_one(device):
    x = np.arange(50, dtype=np.uint32)
    same(stdlib.map(lambda v: (v % 2 == 0, v / 2), fc.to_device(x)), (x % 2 == 0, x / 2))
    made = stdlib.map(lambda v: Matrix(v, 0, 1, v), fc.to_device(x))
    same(made["d"], x)
    same(stdlib.map(lambda m: (m @ m).a, made), x * x)


def test_a_tuple_of_arrays_is_one_argument_or_several(device):
    x = fc.arange(9)
    same(stdlib.map(lambda pair: pair[0] * pair[1], (x, x)), np.arange(9) ** 2)
    same(stdlib.map(operator.mul, (x, x)), np.arange(9) ** 2)


def test_map_runs_in_place_and_converts_to_out(device):
    x, small = fc.arange(1000.0), fc.zeros(1000, ml_dtypes.bfloat16)
    assert stdlib.map(math.sqrt, x, out=x) is x
    stdlib.copy(x, out=small)
    same(small, np.sqrt(np.arange(1000.0)).astype(ml_dtypes.bfloat16))


def test_indices_follow_the_default_device(device):
    result = stdlib.map(operator.sub, stdlib.indices(4).reshape(-1, 1), stdlib.indices(3))
    assert result.device is device
    same(result, np.arange(4)[:, None] - np.arange(3))


def test_fill_takes_numbers_tuples_and_structs(device):
    x, m = fc.zeros((6, 7), np.int8), fc.to_device(matrices(9))
    stdlib.fill(x[1::2, 2:], -3)
    assert x.numpy().sum() == -45 and not x.numpy()[::2].any()
    stdlib.fill(m, Matrix(1, 2, 3, 4))
    stdlib.fill(m[:2], (5, 6, 7, 8))
    assert m.numpy().tolist() == [(5, 6, 7, 8)] * 2 + [(1, 2, 3, 4)] * 7
    with pytest.raises(ValueError, match="300, which does not fit int8"):
        stdlib.fill(x, 300)


def test_results_are_the_first_arguments_kind():
    x = np.arange(5.0)
    assert type(stdlib.copy(x)) is type(stdlib.reduce(x)) is type(stdlib.scan([1, 2])) is np.ndarray
    assert type(stdlib.map(operator.add, fc.asarray(x), x)) is fc.Array


@pytest.mark.parametrize("dtype", [np.float16, pytest.param(np.uint8, marks=pytest.mark.full)])
@pytest.mark.parametrize("other", [(5, 1), pytest.param((3, 1, 0), marks=pytest.mark.full)])
def test_fragments_run_on_across_ragged_rows(sizes, dtype, other):
    for length in (3, 2, 7, 9, 57, 16, 131, 3):
        x = RNG.integers(0, 100, (3, 5, length)).astype(dtype)
        y = RNG.integers(0, 100, [n or length for n in other]).astype(dtype)
        out = fc.full(x.size + 16, 255, dtype)
        stdlib.map(operator.sub, fc.to_device(y), fc.to_device(x), out=out[: x.size].reshape(x.shape))
        same(out, np.append(y - x, np.full(16, 255, dtype)))


def test_ragged_rows_beside_a_broadcast_move_as_vectors():
    x, bias = np.zeros((4, 6, 57), np.float16), np.zeros((6, 1), np.float16)
    ptx = stdlib.map.compile(operator.add, fc.to_device(x), fc.to_device(bias), target="sm_90").ptx
    assert "ld.global.nc.v4" in ptx and "st.global.v4" in ptx


def test_a_wide_value_for_each_row_does_not_shorten_the_vectors():
    x, labels = np.zeros((4, 64), np.float16), np.zeros((4, 1), np.int64)
    arrays = fc.to_device(x), fc.to_device(labels)
    ptx = stdlib.map.compile(lambda a, label: a if label else -a, *arrays, target="sm_90").ptx
    assert "ld.global.nc.v4" in ptx and "st.global.v4" in ptx
