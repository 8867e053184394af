"""`scatter_reduce`, and `reduce_by_key` with `map=` and with rows."""

import operator

import numpy as np
import pytest
from folding import TINY, close, extend, like, matrices, running_products, same
from support import assemble

import forgec as fc
from forgec import stdlib
from forgec.stdlib.planning import tables

RNG = np.random.default_rng(22)


def compare(out, index, values, op=np.add):
    index = index if type(index) is tuple else (index,)
    target, moved = like(out), like(values) if isinstance(values, np.ndarray) else values
    assert stdlib.scatter_reduce(target, tuple(map(like, index)), moved, op) is target
    op.at(out, index, values)
    same(target, out)


def test_it_is_add_at(sizes):
    for n, room in [(0, 5), (1, 1), (100, 7), (700, 200), (3000, 3)]:
        compare(np.arange(room), RNG.integers(-room, room, n), RNG.integers(0, 99, n))


@pytest.mark.full
def test_rows_several_indices_broadcasts_and_strides(device):
    compare(np.ones((5, 300, 3)).T[::-1], RNG.integers(0, 3, (4, 9)), RNG.integers(0, 9, (9, 1, 5)))
    index = RNG.integers(0, 300, (40, 1), np.uint16), RNG.integers(-2, 2, 30, np.int8)
    compare(np.zeros((300, 4), np.int32)[:, ::2], index, 3)
    compare(np.zeros(9, np.float32), RNG.integers(0, 9, 50), RNG.random(50, np.float32), np.maximum)


@pytest.mark.full
def test_updates_apply_in_order_after_the_old_value(device):
    out, index, values = matrices(4, 1), RNG.integers(0, 3, 600), matrices(600)
    expected = [running_products(np.append(out[i], values[index == i]))[-1] for i in range(4)]
    same(stdlib.scatter_reduce(*map(fc.to_device, (out, index, values)), operator.matmul), np.array(expected))


@pytest.mark.full
def test_checked_and_with_a_tuple_of_arrays(device):
    starts = np.arange(300) // 3 + 1
    out, values = (fc.zeros(3, int), fc.ones(3, int)), (fc.to_device(starts), fc.to_device(starts + 1))
    with fc.checked(), tables.use(TINY):
        stdlib.scatter_reduce(out, fc.to_device(np.arange(300) % 3), values, extend)
    same(out, (np.zeros(3, int), np.full(3, 101)))


@pytest.mark.full
def test_sixteen_bit_floats_add_in_float32(device):
    out = stdlib.scatter_reduce(fc.zeros(2, np.float16), fc.zeros(5000, int), fc.ones(5000, np.float16))
    same(out, np.float16([5000, 0]))


def test_mistakes_change_nothing(device):
    out, ones = fc.zeros(5, int), fc.ones(3, int)
    with pytest.raises(fc.KernelError, match="index 5 is out of bounds"):
        stdlib.scatter_reduce(out, (fc.to_device([0, 5, 1]),), ones, np.add)
        fc.synchronize()
    with pytest.raises(TypeError, match="must be integers"):
        stdlib.scatter_reduce(out, fc.ones(3), ones)
    with pytest.raises(TypeError, match="holds float64"):
        stdlib.scatter_reduce(out, ones, fc.ones(3))
    with pytest.raises(TypeError, match="holds uint64"):
        stdlib.scatter_reduce(out, ones, ones.view(np.uint64), min)
    with pytest.raises(ValueError, match="broadcast"):
        stdlib.scatter_reduce(out, ones, out)
    with pytest.raises(IndexError, match="too many"):
        stdlib.scatter_reduce(out, (ones, ones), 1)
    same(out, np.zeros(5, int))


@pytest.mark.full
def test_a_launcher_serves_new_lengths(device, warm):
    out = fc.zeros((9, 4), int)
    general = warm(lambda: stdlib.scatter_reduce(out, fc.zeros(5000, int), 1))
    before = out.numpy()
    stdlib.scatter_reduce(out, fc.zeros(5016, int), 1)
    assert not general and (out.numpy() - before)[:, 0].tolist() == [5016] + [0] * 8


@pytest.mark.full
def test_reduce_by_key_takes_rows_and_a_map(device):
    keys, values = np.repeat([4, 2, 4, 9], [1, 300, 2, 70]), RNG.random((3, 2, 373)).T
    starts = [0, 1, 301, 303]
    firsts, totals = stdlib.reduce_by_key(like(keys), like(values), map=lambda v: v * v)
    same(firsts, keys[starts])
    close(totals, np.add.reduceat(values**2, starts))
    pair = like(values[:, 0, 0]), like(values[:, 1, 1])
    _, totals = stdlib.reduce_by_key(like(keys), pair, max, map=operator.mul)
    same(totals, np.maximum.reduceat(values[:, 0, 0] * values[:, 1, 1], starts))


@pytest.mark.full
def test_it_assembles():
    assemble(stdlib.scatter_reduce, np.zeros((99, 8), np.float32), np.zeros(9000, int), 1.0)
