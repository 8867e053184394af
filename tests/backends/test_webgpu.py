"""What the WGSL passes and the WebGPU device have to get right. `make test-webgpu` runs these."""

import math
import operator
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.special
from support import run

import forgec as fc
from forgec import stdlib
from forgec.errors import LimitError, UnsupportedError


@pytest.fixture(autouse=True)
def only_webgpu(device):
    if device.target.family != "wgsl":
        pytest.skip("needs a WebGPU device")
    with np.errstate(all="ignore"):
        yield


@fc.kernel(checks=False)
def apply(functions, columns, outs):
    i = fc.global_idx()
    if i < len(columns[0]):
        for function, out in zip(functions, outs, strict=True):
            out[i] = function(*(column[i] for column in columns))


def results(functions, columns, dtypes):
    outs = tuple(fc.empty(len(columns[0]), dtype) for dtype in dtypes)
    apply.forall(len(columns[0]))(tuple(functions), tuple(map(fc.to_device, columns)), outs)
    return [out.numpy() for out in outs]


def hard_pairs(cls, count=2000):
    """Every pairing of special values, and then numbers of ordinary and of any size."""
    info, rng = np.finfo(cls), np.random.default_rng(0)
    special = np.array(
        [0, 0.5, 1, 1.5, 2, 2.5, 3, 100, info.max, info.tiny, info.tiny / 8, np.inf, np.nan], cls
    )
    special = np.concatenate([special, -special])

    def others():
        any_bits = rng.integers(0, 256, count * info.bits // 8, np.uint8).view(cls)
        return np.concatenate([rng.normal(size=count) * rng.choice([2, 60], count), any_bits], dtype=cls)

    x, y = np.meshgrid(special, special)
    return np.concatenate([x.ravel(), others()]), np.concatenate([y.ravel(), others()])


def is_subnormal(x):
    return (x != 0) & (abs(x) < np.finfo(x.dtype).tiny)


def assert_identical(got, expected, where=True):
    same = (got == expected) & (np.signbit(got) == np.signbit(expected)) | (got != got) & (
        expected != expected
    )
    assert same[where].all(), (got[~same & where], expected[~same & where])


@pytest.mark.parametrize("cls", [np.float32, np.float64])
def test_nans_and_subnormals_compare_rightly(cls):
    functions = operator.eq, operator.ne, operator.lt, operator.le, operator.gt, lambda x, y: x != x
    columns = hard_pairs(cls)
    for function, got in zip(functions, results(functions, columns, [bool] * 6), strict=True):
        assert (got == function(*columns)).all()


@pytest.mark.parametrize("cls", [np.float32, np.float64])
def test_conversions_to_integers_saturate(cls):
    types = np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64
    x = np.concatenate([hard_pairs(cls)[0], 2.0 ** np.arange(66), -(2.0 ** np.arange(66))], dtype=cls)
    for type_, got in zip(types, results(types, [x], types), strict=True):
        low, high = np.iinfo(type_).min, np.iinfo(type_).max
        assert got.tolist() == [0 if v != v else int(max(low, min(high, v))) for v in x.tolist()]


def test_float64_arithmetic_rounds_as_ieee_says(device):
    """In software that holds for subnormals too."""
    binary = operator.add, operator.sub, operator.mul, operator.truediv, np.fmod
    unary = np.sqrt, np.floor, np.ceil, np.trunc, np.rint, operator.neg, np.float32
    x, y = hard_pairs(np.float64, 20000)
    y[-5000:] = -x[-5000:] * (1 + 2.0**-50)
    for functions, columns in ((binary, [x, y]), (unary, [x])):
        for function, got in zip(
            functions, results(functions, columns, [float] * len(functions)), strict=True
        ):
            expected = function(*columns)
            flushed = is_subnormal(x) | is_subnormal(y) | is_subnormal(expected)
            assert_identical(got, expected, ~(flushed & device.target.features.float64))


def test_float32_quotients_and_roots_are_the_nearest():
    x, y = hard_pairs(np.float32, 50000)
    for function, columns in ((operator.truediv, [x, y]), (np.sqrt, [x])):
        expected = function(*columns)
        flushed = np.any([is_subnormal(each) for each in (*columns, expected)], axis=0)
        assert_identical(results([function], columns, [np.float32])[0], expected, ~flushed)


@pytest.mark.parametrize("cls", [np.int64, np.uint64, np.int8, np.float32])
def test_conversions_to_float64(cls):
    x = np.random.default_rng(0).integers(0, 256, 8000, np.uint8).view(cls)
    x = x[~is_subnormal(x)] if cls is np.float32 else x
    assert_identical(results([np.float64], [x], [float])[0], x.astype(float))


def test_sums_are_not_reordered_and_zero_is_no_shortcut():
    functions = (lambda x, y: (x + y) - y), (lambda x, y: y * np.float32(1e30) * 0)
    one, large = np.ones(1, np.float32), np.full(1, 1e30, np.float32)
    lost, undefined = results(functions, [one, large], [np.float32] * 2)
    assert lost[0] == 0 and np.isnan(undefined[0])


def first_step(x, y):
    weight, product = type(x)(0), x
    for _ in range(2):
        weight, product = type(x)(1), product * weight
    return product


FORMULAS = (
    lambda x, y: (x + y) - y,
    lambda x, y: x / y * y,
    lambda x, y: x * y * 0,
    lambda x, y: abs(x) * math.inf,
    lambda x, y: x * (y > 0),
    lambda x, y: x * (1 if y > 0 else 0),
    lambda x, y: x - x,
    lambda x, y: x + -x,
    lambda x, y: x / x,
    lambda x, y: x / 3,
    lambda x, y: max(x / y, 5 / y) if y == y and x / y == x / y else y,
    first_step,
)


@pytest.mark.parametrize("cls", [np.float32, np.float64])
def test_the_driver_rewrites_no_formula(cls):
    x, y = hard_pairs(cls, 200)
    is_normal = ~np.any([is_subnormal(each) for each in (x, y, x / y, x * y, x / 3, 5 / y)], axis=0)
    for formula, got in zip(FORMULAS, results(FORMULAS, [x, y], [cls] * len(FORMULAS)), strict=True):
        assert_identical(got, np.array([*map(formula, x, y)], cls), is_normal)


def test_subnormals_widen_and_round_rightly():
    x = np.array([1e-40, -1e-40, -1e-45, 0, -0.0, 0.5, -0.5], np.float32)
    functions = np.float64, np.floor, np.ceil
    for function, got in zip(functions, results(functions, [x], [float] * 3), strict=True):
        assert_identical(got, function(x))


UFUNCS = (
    *(np.exp, np.exp2, np.expm1, np.log, np.log2, np.log10, np.log1p, np.cbrt, np.sin, np.cos, np.tan),
    *(np.arcsin, np.arccos, np.arctan, np.sinh, np.cosh, np.tanh, np.arcsinh, np.arccosh, np.arctanh),
    *(np.power, np.arctan2, np.hypot),
)
ORACLES = {
    **{ufunc: ufunc for ufunc in UFUNCS},
    math.erf: np.vectorize(math.erf),
    math.erfc: np.vectorize(math.erfc),
    math.gamma: scipy.special.gamma,
    math.lgamma: lambda x: np.where(np.isinf(x), np.inf, scipy.special.gammaln(x)),
}


@pytest.mark.parametrize("cls", [np.float32, np.float64])
@pytest.mark.parametrize("function", ORACLES, ids=lambda function: function.__name__)
def test_mathematical_functions_are_within_a_few_ulps(function, cls):
    columns, info = hard_pairs(cls)[: getattr(function, "nin", 1)], np.finfo(cls)
    columns = [column[~np.any(list(map(is_subnormal, columns)), axis=0)] for column in columns]
    (got,) = results([function], columns, [cls])
    expected = ORACLES[function](*(column.astype(float) for column in columns)).astype(cls)
    # Near its zeros, lgamma has only an absolute error bound.
    slack = 8 * info.eps if function is math.lgamma else info.tiny
    np.testing.assert_allclose(got, expected, rtol=6 * info.eps, atol=slack)


def test_narrow_integers_wrap_and_keep_their_neighbours():
    functions = (
        operator.add,
        operator.mul,
        operator.floordiv,
        lambda x, y: x >> (y & 7),
        lambda x, y: x << (y & 7),
    )
    for cls in (np.int8, np.uint16):
        x, y = np.random.default_rng(0).integers(0, 256, (2, 2002), np.uint8).view(cls)
        for function, got in zip(functions, results(functions, [x, y], [cls] * 5), strict=True):
            assert (got == function(x, y)).all()


@pytest.mark.parametrize("cls", [np.int64, np.uint64])
def test_64_bit_division_of_any_sizes(cls):
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 256, (2, 32000), np.uint8).view(cls) >> rng.integers(0, 64, (2, 4000)).astype(cls)
    x[:50], y[y == 0] = np.iinfo(cls).min or np.iinfo(cls).max, 1
    functions = operator.floordiv, operator.mod, np.fmod
    for function, got in zip(functions, results(functions, [x, y], [cls] * 3), strict=True):
        assert (got == function(x, y)).all()


def test_a_block_that_the_device_would_skip_is_refused(device, monkeypatch):
    if device.target.features.runs_any_block:
        pytest.skip("needs Metal, or its limits")

    @fc.kernel
    def count(x):
        x[fc.thread_idx()] += 1

    x = fc.zeros(512, np.int32)
    count[1, 512](x)
    monkeypatch.setattr(device.commands, "launch", lambda *args: None)
    with pytest.raises(LimitError, match="too many registers for blocks of 500 threads"):
        count[1, 500](x)
    assert (x.numpy() == 1).all()


def test_integers_widen_by_their_own_sign():
    signed, unsigned = np.array([-5], np.int32), np.array([2**32 - 5], np.uint32)
    functions = (lambda x, y: np.uint64(x)), (lambda x, y: np.int64(y))
    assert [*map(np.ndarray.item, results(functions, [signed, unsigned], [np.uint64, np.int64]))] == [
        2**64 - 5,
        2**32 - 5,
    ]


def test_packed_fields_straddle_words():
    @fc.kernel
    def bump(x):
        i = fc.thread_idx()
        x["wide"][i] += x["byte"][i]
        x["half"][i] = -x["half"][i]

    x = np.zeros(9, [("byte", "u1"), ("wide", "i8"), ("half", "i2")])
    x["byte"], x["wide"], x["half"] = range(9), -(2**40), 300
    run(bump, x, block=9)
    assert x.tolist() == [(i, i - 2**40, -300) for i in range(9)]


def test_a_pointer_may_be_into_several_buffers():
    @fc.kernel
    def relay(a, b, steps):
        source, target = a, b
        for _ in range(steps):
            target[0] = 2 * source[0] + 1
            source, target = target, source
        either = b[1:] if steps % 2 else a[1:]
        either[0] = 7
        b[1] = either[0]

    for steps, expected in ((3, [[3, 0], [7, 7]]), (4, [[15, 7], [7, 7]])):
        a, b = np.zeros(2, np.int32), np.zeros(2, np.int32)
        run(relay, a, b, steps)
        assert [a.tolist(), b.tolist()] == expected


def test_overlapping_arguments_see_each_other():
    @fc.kernel
    def chain(x, y):
        for i in range(len(y)):
            y[i] = x[i] + 1

    x = fc.zeros(9, np.int16)
    chain[1, 1](x[:-1], x[1:])
    assert x.numpy().tolist() == list(range(9))


def wander(n):
    total = 0
    for i in range(n):
        j = 0
        while j < i:
            j += 1
            if j % 3 == 0:
                continue
            for k in range(j):
                if i * k == 42:
                    return -total
                if k > 5 and (j % 2 or total % 5 == 0):
                    break
                total, j = total + k, j + (total % 7 == 0)
            else:
                total += 100
        if total > 2000:
            break
    return total


def test_jumps_leave_several_loops_at_once():
    assert results([wander], [np.arange(20)], [int])[0].tolist() == [wander(n) for n in range(20)]


def test_a_long_chain_of_early_exits_keeps_every_test():
    def first_square_above(n):
        for i in fc.unroll(range(150)):
            if i * i > n:
                return i
        return -1

    n = np.arange(0, 23_000, 97, np.int32)
    expected = [math.isqrt(each) + 1 if each < 149**2 else -1 for each in n.tolist()]
    assert results([first_square_above], [n], [int])[0].tolist() == expected


def test_a_long_chain_of_elifs_keeps_every_test():
    def halve(n, tried: fc.Const[int] = 0):
        if tried == 90:
            return 0
        else:
            return tried // 2 if n == tried else halve(n, tried + 1)

    assert results([halve], [np.arange(91)], [int])[0].tolist() == [halve(n) for n in range(91)]


def test_every_block_of_a_folded_grid_runs_once():
    @fc.kernel
    def count(out):
        out[fc.block_idx(2), fc.block_idx(0)] += fc.grid_dim(0) + fc.grid_dim(2)

    out = np.zeros((2, 131_073), np.int32)
    run(count, out, grid=(131_073, 1, 2))
    assert (out == 131_075).all()
    with pytest.raises(LimitError, match="too many blocks"):
        run(count, out, grid=(131_073, 1, 60_000))


def test_lanes_exchange_structs_and_vote(device):
    @fc.kernel
    def exchange(x, out):
        t = fc.thread_rank()
        x[t] = fc.shuffle_xor(x[t], 1)
        out[t] = fc.ballot(t % 3 == 0), fc.match_any(t // 2), fc.thread_idx(0) + 10 * fc.thread_idx(1)

    size, x = device.warp_size, np.zeros(64, np.dtype([("a", "i1"), ("b", "f8"), ("c", "f2")], align=True))
    x["a"] = x["b"] = x["c"] = range(64)
    out = np.zeros((64, 3), np.uint32)
    run(exchange, x, out, block=(4, 16))
    assert x.tolist() == [(t ^ 1,) * 3 for t in range(64)]
    for t, row in enumerate(out.tolist()):
        thirds = sum(1 << lane for lane in range(size) if (t - t % size + lane) % 3 == 0)
        assert row == [thirds, 3 << (t % size & ~1), t % 4 + 10 * (t // 4)]


def test_a_ported_kernel_has_warps_of_32_lanes(device):
    @fc.kernel(ported=True)
    def totals(out, meets: fc.Const[bool]):
        t = total = fc.thread_idx()
        if t >= 70:
            return
        for _ in range(1 + t // 32):
            total += fc.shuffle(total, 5)
        out[t] = total, fc.ballot(t % 2)
        if meets:
            fc.barrier()

    run(totals, out := np.zeros((70, 2), int), False, block=96)
    t = np.arange(70)
    assert (out[:, 0] == t + (t // 32 * 32 + 5) * (2 ** (1 + t // 32) - 1)).all()
    assert (out[:, 1] == np.where(t < 64, 0xAAAAAAAA, 0x2A)).all()
    if device.warp_size < 32:
        with pytest.raises(UnsupportedError, match="no warps of 32 lanes"):
            run(totals, out, True, block=96)


def test_lanes_that_are_absent_do_not_vote_with_stale_shared_memory():
    @fc.kernel(ported=True)
    def vote(out):
        litter, t = fc.shared_array(2048, np.int32), fc.thread_idx()
        litter[t] = t
        if t % 32 < 3:
            out[fc.block_idx(), t // 32] = fc.ballot(litter[t] >= 0)

    @fc.kernel
    def dirty(out):
        litter = fc.shared_array(4096, np.int32)
        for at in range(fc.thread_idx(), 4096, 64):
            litter[at] = -1
        fc.barrier()
        out[0, 0] = litter[out[0, 1]]

    out = fc.zeros((512, 2), np.uint32)
    dirty[512, 64](out)
    vote[512, 40](out)
    assert (out.numpy() == 7).all()


def test_warp_barriers_do_not_count_as_the_blocks():
    @fc.kernel(checks=False)
    def uneven(out):
        shared = fc.shared_array(1, np.int32)
        if fc.warp_idx() == 1:
            for _ in range(len(out)):
                fc.warp_barrier()
            shared[0] = 5
        fc.barrier()
        out[fc.thread_idx()] = shared[0]

    run(uneven, out := np.zeros(64, np.int32), block=64)
    assert (out == 5).all()


def test_a_64_bit_sum_carries():
    @fc.kernel
    def add(total, x):
        fc.atomic_add(total, 0, x[fc.global_idx()])

    x, total = np.random.default_rng(0).integers(-(2**40), 2**40, 1024), np.zeros(1, np.int64)
    run(add, total, x, grid=8, block=128)
    assert total[0] == x.sum()


def test_prints_and_failures_arrive_once(capsys):
    @fc.kernel
    def talk(x, n):
        print("got", x[n], n)

    x = fc.to_device(np.array([1.5, 2.5], np.float32))
    for n in (1, 0):
        talk[1, 1](x, n)
        fc.synchronize()
        with pytest.raises(fc.KernelError, match="index 2 is out of bounds"):
            talk[1, 1](x, 2)
            fc.synchronize()
    assert capsys.readouterr().out == "got 2.5 1\ngot 1.5 0\n"


def test_batched_launches_keep_their_arguments_and_their_order():
    @fc.kernel
    def step(x, n):
        x[0] = x[0] * np.uint32(3) + n

    x, expected = fc.zeros(1, np.uint32), 0
    for n in range(700):
        step[1, 1](x, np.uint32(n))
        expected = (3 * expected + n) % 2**32
        if n % 150 == 149:
            x = fc.to_device(x.numpy()) if n % 300 == 149 else x.copy()
    assert x.item() == expected


def test_launches_start_without_a_wait(device):
    x, deadline = fc.zeros(8), time.monotonic() + 20
    for _ in range(10):
        x += 1
    while device.commands._batch.steps:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_an_exception_before_a_submission_loses_no_earlier_launch(device, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    x = fc.zeros(8, np.int32)
    with device.lock:
        for _ in range(10):
            x += 1
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(device._gpu.queue, "write_buffer", interrupt)
            fc.synchronize()
    assert (x.numpy() == 10).all()


@pytest.mark.parametrize("step", ["write_buffer", "submit"])
def test_ctrl_c_loses_no_earlier_launch(device, monkeypatch, step):
    def interrupt(*args):
        signal.raise_signal(signal.SIGINT)
        proceed(*args)

    x, proceed = fc.zeros(8, np.int32), getattr(device._gpu.queue, step)
    with device.lock:
        for _ in range(10):
            x += 1
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(device._gpu.queue, step, interrupt)
            x += 1
            fc.synchronize()
    assert (x.numpy() == 11).all()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_an_error_and_does_not_hang():
    x = fc.ones(4)
    with ThreadPoolExecutor(1) as other:
        other.submit(x.device.lock.acquire).result()
        if child := os.fork():
            other.submit(x.device.lock.release)
        else:
            try:
                signal.alarm(20)
                fc.synchronize()
                x.numpy()
            except fc.DeviceError as error:
                os._exit("forked process" not in str(error))
            finally:
                os._exit(1)
    assert os.waitpid(child, 0)[1] == 0 and x.numpy().sum() == 4


def test_autotuning_skips_what_does_not_fit_and_takes_effect_once():
    @fc.autotune([{"room": 2**20}, {"room": 1}, {"room": 2}], ("x",))
    @fc.kernel
    def increment(x, room: fc.Const[int]):
        kept = fc.shared_array(room, np.int32)
        kept[0] = 1
        x[0] += kept[0]

    increment[1, 1](x := fc.zeros(1, np.int32))
    assert x.item() == 1 and increment.winner(x)["room"] <= 2


def test_copies_may_start_and_end_within_a_word():
    expected = np.arange(23, dtype=np.uint8)
    x = fc.to_device(expected)
    fc.transfer(np.full(9, 99, np.uint8), x[5:14])
    expected[5:14] = 99
    assert (x.numpy() == expected).all() and (x[3:6].numpy() == expected[3:6]).all()


def test_an_array_that_no_binding_holds_is_refused(device):
    with pytest.raises(LimitError, match=f"allows {device.most_array_bytes:,}"):
        fc.empty(device.most_array_bytes + 1, np.uint8)


def test_the_library_combines_blocks_in_separate_launches():
    x = np.random.default_rng(0).integers(0, 9, 400_000).astype(np.int32)
    moved = fc.to_device(x)
    assert stdlib.reduce(moved).item() == x.sum()
    assert (stdlib.scan(moved).numpy() == x.cumsum()).all()
    assert (stdlib.select(moved, lambda v: v > 6).numpy() == x[x > 6]).all()
    assert stdlib.find_last(moved, lambda v: v == 8).item() == np.flatnonzero(x == 8)[-1]


@pytest.mark.parametrize("length", [300, 20_000])
def test_nans_sort_last(length):
    x = np.random.default_rng(0).integers(0, 256, 4 * length, np.uint8).view(np.float32)
    x[::50] = np.nan
    np.testing.assert_array_equal(stdlib.sort(fc.to_device(x)).numpy(), np.sort(x))


def test_uploads_in_a_row_do_not_pile_up(device, monkeypatch):
    source, target, waits = fc.pinned(2**24, np.uint8), fc.empty(2**24, np.uint8), []
    read = device.commands.read
    monkeypatch.setattr(device.commands, "read", lambda *args: waits.append(args) or read(*args))
    for _ in range(12):
        fc.transfer(source, target)
    assert 2 <= len(waits) <= 3


@pytest.mark.parametrize("shuffle", [fc.shuffle, fc.shuffle_down, fc.shuffle_up, fc.shuffle_xor])
def test_a_shuffle_for_wider_warps_is_refused(device, shuffle):
    if device.warp_size > 16:
        pytest.skip("needs narrow warps")
    with pytest.raises(UnsupportedError, match="warps of 32 lanes"):
        results([lambda x: shuffle(x, 16)], [np.zeros(32, np.int32)], [np.int32])


def test_a_loop_and_a_python_float_have_gradients_without_wide_atomics():
    @fc.kernel
    def power(a, x, y):
        i = fc.global_idx()
        if i < len(y):
            y[i] = x[i]
            while y[i] < 10:
                y[i] *= a

    def loss(a, x):
        power.forall(len(x))(a, x, y := fc.zeros_like(x))
        return stdlib.sum(y) + a

    try:
        gradient = fc.grad(loss)(2.0, fc.full(1000, 3, np.float32))
    except UnsupportedError as error:  # It would count as a skip.
        pytest.fail(str(error))
    assert gradient == 1000 * 3 * 2 * 2 + 1
