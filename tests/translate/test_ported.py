"""`ported=True`. The expected types and values are numba's."""

import enum
import math

import numpy as np
import pytest
from support import assemble

import forgec as fc

f32, u8, i32, u32 = np.float32, np.uint8, np.int32, np.uint32
TENTH = float(f32(0.1))


def accumulate(x, y):
    total = 0.0
    for _ in range(3):
        total += x
    return total


def sign(x):
    if x > 0:
        return 1
    elif x < 0:
        return -1


@pytest.mark.parametrize(
    ("function", "x", "y", "expected"),
    [
        (lambda x, y: x + y, u8(200), u8(100), 300),
        (lambda x, y: x - y, u8(1), u8(2), 2.0**64),
        (lambda x, y: x - y, u8(1), np.int8(2), -1),
        (lambda x, y: x * y, i32(2**20), i32(2**20), 2**40),
        (lambda x, y: x << y, u32(1), i32(40), 2**40),
        (lambda x, y: x * 1000 % y, u8(255), 7, 255000 % 7),
        (lambda x, y: x & 0xFFFFFFFFFFFFFFFF, -5, 0, -5),
        (lambda x, y: u32(-1) + i32(0x80000000), 0, 0, 2**31 - 1),
        (lambda x, y: u8(x), 300.5, 0, 44),
        (lambda x, y: np.sqrt(x), u8(2), 0, np.sqrt(f32(2))),
        (lambda x, y: np.add(x, 1), f32(0.1), 0, f32(0.1) + f32(1)),
        (lambda x, y: x * 0.3, f32(0.1), 0, TENTH * 0.3),
        (lambda x, y: x * y, f32(0.1), 3, TENTH * 3),
        (lambda x, y: x * y, f32(0.1), u8(3), f32(0.1) * f32(3)),
        (lambda x, y: x * x + y, f32(0.1), 0.0, f32(0.1) * f32(0.1)),
        (lambda x, y: x**2, f32(0.1), 0, f32(0.1) * f32(0.1)),
        (lambda x, y: x > 0.1, f32(0.1), 0, True),
        (lambda x, y: float(x) * x, f32(0.1), 0, f32(0.1) * f32(0.1)),
        (lambda x, y: x if y else 0.1, f32(1), 0, 0.1),
        (lambda x, y: max(x, 0.2), f32(0.1), 0, 0.2),
        (lambda x, y: min(x, y), math.nan, 1.0, 1),
        (lambda x, y: math.floor(x) * 2**40 * 2**40, 1.5, 0, 2.0**80),
        (lambda x, y: math.hypot(x, 0), f32(0.1), 0, TENTH),
        (lambda x, y: len(range(math.ceil(x / y))), 7, 2, 4),
        (lambda x, y: x * 10**-3, 1, 0, 0.001),
        (lambda x, y: sign(x), -4, 0, -1),
        (accumulate, f32(0.1), 0, TENTH * 3),
    ],
)
def test_numbers_have_numbas_types(device, function, x, y, expected):
    @fc.kernel(ported=True)
    def compute(out, x, y):
        out[0] = function(x, y)

    compute[1, 1](out := np.zeros(1), x, y)
    assert out[0] == float(expected)


def test_a_function_that_ends_without_its_result_fails(device):
    @fc.kernel(ported=True)
    def compute(out):
        out[0] = sign(out[0])

    with pytest.raises(fc.KernelError, match="is None"):
        compute[1, 1](np.zeros(1))


def test_numpy_arguments_are_copied_there_and_back(device):
    @fc.kernel(ported=True)
    def reverse(source, targets):
        for i in range(len(source)):
            for target in targets:
                target[i, 0] = source[-1 - i, 0]

    for _ in range(20):  # past the launch that would get a launcher
        same, columns, wide = np.arange(6).reshape(3, 2), np.zeros((3, 2), int, "F"), np.zeros((3, 4), int)
        reverse[1, 1](same, (same, columns, wide[:, ::2]))
        assert same[:, 0].tolist() == columns[:, 0].tolist() == wide[:, 0].tolist() == [4, 2, 0]


def test_captured_values_are_frozen_but_for_device_arrays(device):
    class Mode(enum.IntEnum):
        ON = 100

    scale, table, live = 2, np.array([1, 2]), fc.zeros(1, np.int64)

    @fc.kernel(ported=True)
    def read(out):
        out[0] = scale * table[out[0] % 2] + live[0] + Mode.ON

    read[1, 1](first := np.ones(1, int))
    scale, table[1], live[0] = 5, 7, 10
    for _ in range(20):
        read[1, 1](later := fc.ones(1, np.int64))
    assert (first[0], later.item()) == (104, 114)


def test_records_are_references(device):
    def push(body):
        body.speed += 1
        body["place"][1] = body.speed

    @fc.kernel(ported=True)
    def step(bodies, single):
        for i in range(2):
            body = bodies[i]
            push(body)
        bodies[2] = bodies[0]
        bodies.speed[2] = 9
        push(single)

    bodies = np.zeros(4, np.dtype([("speed", f32), ("place", f32, 2)], align=True))
    step[1, 1](bodies[:3], bodies[3])
    assert bodies["speed"].tolist() == [1, 1, 9, 1] and bodies["place"][:, 1].tolist() == [1] * 4


def test_whole_arrays(device):
    @fc.kernel(ported=True)
    def summarize(x, out):
        out[0, :] = x[1, :]
        np.multiply(x[0], 2, out[1])
        out[2, 0], out[2, 1] = x.sum(), np.max(x) + x[0].mean()

    summarize[1, 1](np.array([[1, 2], [200, 100]], u8), out := np.zeros((3, 2)))
    assert out.tolist() == [[200, 100], [2, 4], [303, 201.5]]


def test_reductions_of_any_size_and_along_axes(device):
    @fc.kernel(ported=True)
    def summarize(x, out):
        out[0, :] = x.min(), x.any(), np.all(x), x.mean()
        out[1, :] = x[:2].sum(axis=0)

    x = np.arange(400, dtype=np.int16).reshape(100, 4)
    summarize[1, 1](x, out := np.zeros((2, 4)))
    assert out.tolist() == [[0, 1, 0, 199.5], [4, 6, 8, 10]]


def test_calls_of_a_function_share_its_shared_array(device):
    def scratch():
        return fc.shared_array(4096, np.float64)

    @fc.kernel(ported=True)
    def twice(out):
        scratch()[0] = 3
        out[0] = scratch()[0]

    twice[1, 1](out := np.zeros(1))
    assert out[0] == 3


def test_values_that_may_be_none(device):
    def find(x, wanted):
        for i in range(len(x)):
            if x[i] == wanted:
                return i, x[i:]

    @fc.kernel(ported=True)
    def search(x, out):
        best = None
        for wanted in range(4):
            found = find(x, wanted)
            out[wanted] = -1 if found is None else len(found[1])
            if found is not None and (best is None or found[0] > best):
                best = found[0]
        out[4] = best

    search[1, 1](np.array([3, 9, 1]), out := np.zeros(5))
    assert out.tolist() == [-1, 1, -1, 3, 2]


def test_a_variable_may_be_in_any_memory(device):
    table = np.array([[8.0]])

    @fc.kernel(ported=True)
    def visit(x, out):
        shared, own = fc.shared_array(1, np.float64), fc.local_array(1, np.float64)
        shared[0], own[0], here = 2, 4, x
        for i in range(4):
            out[i] = here[0]
            here = shared if i == 0 else own if i == 1 else table.ravel()
        target = shared if out[0] > 5 else x
        fc.atomic_add(target, 0, np.float32(1).view(np.int32) >> 23)

    visit[1, 1](x := np.ones(1), out := np.zeros(4))
    assert out.tolist() == [1, 2, 4, 8] and x[0] == 128
    assert "cvta" in assemble(visit, x, out)


def test_annotations_of_parameters_are_ignored(device):
    def helper(v: f32):
        return v

    @fc.kernel(ported=True)
    def store(out, a: f32):
        out[0] = helper(a)

    store[1, 1](out := np.zeros(1), 0.1)
    assert out[0] == 0.1


def test_overlapping_arrays_are_assigned_as_in_numpy(device):
    def assign(a, t, s, turn):
        target, source = a[t[0] : t[1] : t[2], t[3] : t[4] : t[5]], a[s[0] : s[1] : s[2], s[3] : s[4] : s[5]]
        target[:, :] = source.T if turn else source

    def cut(n):
        step = int(random.choice([1, -1, 2, -2] if n < 4 else [1, -1]))
        low = int(random.integers(6 - (n - 1) * abs(step)))
        high = low + (n - 1) * abs(step)
        return (low, high + 1, step) if step > 0 else (high, low - 7, step)

    kernel, random = fc.kernel(ported=True)(assign), np.random.default_rng(0)
    for _ in range(300):
        shape, turn = random.integers(1, 7, 2).tolist(), bool(random.integers(2))
        rows, columns = [n if random.random() < 0.8 else 1 for n in shape][:: -1 if turn else 1]
        args = np.array(cut(shape[0]) + cut(shape[1])), np.array(cut(rows) + cut(columns)), turn
        expected, got = np.arange(36).reshape(6, 6), np.arange(36).reshape(6, 6)
        assign(expected, *args)
        kernel[1, 1](got, *args)
        assert got.tolist() == expected.tolist(), args


def test_whole_arrays_broadcast_shift_and_keep_nan(device):
    def compute(a, b, x):
        x[1:] = x[:-1]
        np.add(x[:-1], x[1:], x[1:])
        a[0] = b[:1]
        np.multiply(b[:1], b[:, :1], a[1:])
        x[0], x[1] = b.max(), np.min(b[1])

    results = []
    for function in (compute, fc.kernel(ported=True)(compute)[1, 1]):
        function(a := np.zeros((3, 3)), np.array([[1, 2, 3], [1, np.nan, 3]]), x := np.arange(6.0))
        results.append([*a.flat, *x])
    np.testing.assert_array_equal(*results)


def test_whole_arrays_that_do_not_fit_are_errors(device):
    @fc.kernel(ported=True)
    def combine(a, b):
        np.add(a[::-1], b, a)

    with pytest.raises(fc.KernelError, match="cannot broadcast an axis of 2 to 4"):
        combine[1, 1](np.zeros(4), np.zeros(2))
    with pytest.raises(fc.KernelError, match="needs a copy"):
        combine[1, 1](np.zeros(4), np.zeros(4))
