"""Functions that may raise, in primitives whose threads rely on each other's counts."""

import numpy as np
import pytest
from folding import same

import forgec as fc
from forgec import stdlib
from forgec.stdlib.runs.kernel import reduce_runs_in_tiles

RNG = np.random.default_rng(24)
SCORES, X = RNG.integers(-9, 9, 50), RNG.integers(0, 50, (2, 4200))

pytestmark = pytest.mark.full


def positive(i, *rest):
    assert i > 0
    return i


def test_a_key_orders_as_any_other(device):
    table, moved = fc.to_device(SCORES), fc.to_device(X)
    key, order = lambda i: (table[i], i % 2), np.lexsort((X % 2, SCORES[X]))
    ordered = np.take_along_axis(X, order, 1)
    same(stdlib.top_k(moved, 9, key=key, largest=False, skip=1), (ordered[:, 1:10], order[:, 1:10]))
    same(stdlib.sort_pairs(moved, moved, key=key), (ordered, ordered))
    same(stdlib.argsort(moved[0, :9], key=key), np.lexsort((X[0, :9] % 2, SCORES[X[0, :9]])))
    _, first = np.unique(SCORES[X], return_index=True)
    same(stdlib.unique(moved, key=lambda i: table[i], return_index=True), (X.flat[first], first))
    with pytest.raises(fc.KernelError, match="index 50 is out of bounds"):
        stdlib.sort(fc.to_device([1, 50]), key=key).numpy()


def test_select_and_reduce_by_key(sizes):
    table, moved, keys = fc.to_device(SCORES), fc.to_device(X), np.sort(X[1])
    same(stdlib.select(moved, lambda i: table[i] / 16), X[SCORES[X] != 0])
    totals = np.bincount(keys, SCORES[X[0]]).astype(int)
    same(stdlib.reduce_by_key(fc.to_device(keys), moved[0], map=lambda i: table[i]), (np.arange(50), totals))


@pytest.mark.parametrize("function", [lambda i: SCORES[i], positive])
def test_no_kernel_that_counts_can_fail(function):
    calls = [(stdlib.top_k, (X, 3)), (stdlib.sort, (X,)), (stdlib.argsort, (X[:, :9],))]
    kernels = [primitive.compile(*args, key=function, target="sm_90") for primitive, args in calls]
    for compiled in [*kernels, stdlib.select.compile(X, function, target="sm_90")]:
        assert all(place.in_library for message in compiled._program.messages for place in message.trace)


def test_runs_are_counted_in_one_pass_unless_the_fold_may_fail():
    def is_one_pass(**options):
        plan, _ = stdlib.reduce_by_key._plan((X[0], X[1]), options, "default", True, "sm_90")
        return any(each.kernel.__name__ == reduce_runs_in_tiles.__name__ for each in plan.launches)

    assert is_one_pass() and is_one_pass(op=max, map=abs)
    assert not is_one_pass(op=positive) and not is_one_pass(map=positive)


def test_kernels_that_count_never_give_up_a_wait():
    """The rest of a block would then index by a count that nobody had written."""
    x = np.zeros(2**20, np.float32)

    def watches_for_failures(primitive, *args, **options):
        compiled = primitive.compile(*args, target="sm_90", **options)
        return any(each.part == "flag" for each in compiled._program.parameters)

    assert not watches_for_failures(stdlib.select, x, x > 0) and not watches_for_failures(stdlib.sort, x)
    assert not watches_for_failures(stdlib.reduce_by_key, x, x) and not watches_for_failures(stdlib.scan, x)
    assert watches_for_failures(stdlib.scan, x, map=positive)


@pytest.mark.gpu
@pytest.mark.parametrize("call", [stdlib.sort, stdlib.unique, lambda x: stdlib.select(x, lambda i: i > 9)])
def test_calls_queued_behind_a_failure_leave_the_device_usable(call):
    x = fc.to_device(RNG.integers(0, 5000, 2**20))
    stdlib.scan(x + 1, map=positive)
    expected = call(x).numpy()
    with pytest.raises(fc.KernelError):
        stdlib.scan(x, map=positive)
        call(x).numpy()
    same(call(x), expected)
