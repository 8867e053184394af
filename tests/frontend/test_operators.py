"""Operators, conversions and promotion, on the values at which mistakes show."""

import itertools
import math
import operator

import numpy as np
import pytest
from frontend.oracle import cast, operate
from scalars import (
    COMPLEXES,
    FLOATS,
    INTEGERS,
    assert_agrees,
    bfloat16,
    evaluate,
    every_pairing,
    extremes,
    once,
    same,
)

import forgec as fc

i32, u32, f32 = np.int32, np.uint32, np.float32
REALS = (*INTEGERS, np.float16, np.float32, np.float64, int, float)
USUAL = {(cls, cls) for cls in REALS} | {
    (np.int8, np.uint8), (i32, u32), (np.int64, np.uint64), (np.uint64, np.int8), (np.uint8, int),
    (int, np.uint64), (f32, int), (float, f32),
    (np.float16, float), (i32, f32), (i32, float), (np.float16, np.int16),
}  # fmt: skip
PAIRS = [
    pytest.param(*pair, marks=[] if pair in USUAL else [pytest.mark.full])
    for pair in itertools.product(REALS, REALS)
]


@pytest.mark.parametrize(
    ("function", "operands", "expected"),
    [
        (operator.floordiv, (i32(-11), i32(4)), i32(-3)),
        (operator.mod, (i32(-11), i32(4)), i32(1)),
        (operator.mod, (i32(11), i32(-4)), i32(-1)),
        (operator.mod, (f32(-7.5), 2), f32(0.5)),
        (operator.floordiv, (i32(-(2**31)), i32(-1)), i32(-(2**31))),
        (operator.floordiv, (i32(5), i32(0)), i32(0)),
        (operator.lt, (i32(-3), u32(2)), True),
        (operator.eq, (np.int64(-1), np.uint64(2**64 - 1)), False),
        (f32, (u32(4_000_000_000),), f32(4e9)),
        (np.int64, (np.uint8(250),), np.int64(250)),
        (int, (np.True_,), 1),
        (operator.lshift, (u32(1), u32(35)), u32(0)),
        (operator.rshift, (i32(-8), i32(40)), i32(-1)),
        (lambda x: (0.0 * x) % 3, (math.inf,), math.nan),
        (lambda x: f32(7) % (abs(x) + 1), (f32(math.nan),), f32(math.nan)),
        (round, (f32(2.5),), 2),
        (int, (f32(-2.9),), -2),
        (math.floor, (f32(-0.5),), -1),
        # Where kernels differ from Python.
        (operator.mul, (2**62, 6), -(2**63)),
        (operator.add, (np.uint8(1), 300), np.uint8(45)),
        (operator.add, (np.True_, np.True_), 2),
        (operator.neg, (np.True_,), -1),
        (lambda x: ~(x > 0), (3,), False),
        (operator.truediv, (1.0, 0.0), math.inf),
        (operator.mod, (7, 0), 0),
        (operator.pow, (i32(2), i32(-1)), i32(0)),
        (i32, (f32(1e20),), i32(2**31 - 1)),
        (np.uint8, (-3.5,), np.uint8(0)),
        (int, (math.nan,), 0),
        (math.sqrt, (f32(4),), f32(2)),
        (math.sqrt, (-1.0,), math.nan),
        (math.log, (0.0,), -math.inf),
    ],
)
def test_known_values(device, function, operands, expected):
    assert same(once(function, *operands, checks=False), expected)


def arithmetic(x, y):
    return x + y, x - y, x * y, x / y, x // y, x % y


def bitwise(x, y):
    return x & y, x | y, x ^ y, x << y, x >> y


def comparisons(x, y):
    return x < y, x <= y, x == y, x != y, x > y, x >= y


@pytest.mark.parametrize(("a", "b"), PAIRS)
def test_binary_operators(device, a, b):
    whole = np.result_type(a(1), b(1)).kind in "iu"
    symbols = "+ - * / // %".split() + "& | ^ << >>".split() * whole

    def everything(x, y):
        return *arithmetic(x, y), *(bitwise(x, y) if whole else ()), *comparisons(x, y)

    def oracle(x, y):
        # An `int` meets a `float` as a float64.
        compared = (float(x), float(y)) if {a, b} == {int, float} else (x, y)
        return *(operate(symbol, x, y) for symbol in symbols), *comparisons(*compared)

    assert_agrees(everything, *every_pairing(a, b), oracle=oracle, checks=False)


def test_bfloat16(device):
    assert_agrees(
        lambda x, y: (*arithmetic(x, y)[:4], *comparisons(x, y)), *every_pairing(bfloat16, bfloat16)
    )
    assert_agrees(arithmetic, *every_pairing(bfloat16, f32))
    assert same(once(lambda x, i: 0.5 * x + i, bfloat16(3), 2), bfloat16(3.5))


@pytest.mark.parametrize("cls", [np.float16, bfloat16])
def test_every_16_bit_float_widens_and_every_tie_rounds(device, cls):
    halves = np.arange(0, 2**15, 7, dtype=np.uint16).view(cls)
    with np.errstate(all="ignore"):
        wide, above = halves.astype(f32), (halves.view(np.uint16) + 1).view(cls).astype(f32)
        ties = wide / 2 + above / 2
        values = np.concatenate([wide, ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf)])
        expected = values.astype(cls).astype(f32)
    np.testing.assert_array_equal(evaluate(lambda x: f32(cls(x)), list(values)), expected)


@pytest.mark.parametrize("source", [np.bool_, *INTEGERS, *FLOATS, int, float])
def test_conversions(device, source):
    assert_agrees(
        lambda x: (bool(x), *(cls(x) for cls in REALS)),
        extremes(source),
        oracle=lambda x: (bool(x), *(cast(cls, x) for cls in REALS)),
    )


@pytest.mark.parametrize("cls", [np.int8, np.uint16, i32, np.uint64, np.float16, f32, np.float64])
def test_constants_fold_to_what_run_time_gives(device, cls):
    few = tuple(extremes(cls)[::3])
    pairs = tuple(itertools.product(few, few))
    with np.errstate(all="ignore"):
        for start in range(0, len(pairs), 16):
            some = pairs[start : start + 16]
            got = once(lambda _: tuple(arithmetic(*pair) for pair in some), 0)  # noqa: B023
            assert same(got, tuple(arithmetic(*pair) for pair in some))


@pytest.mark.parametrize("cls", [np.int8, u32, np.int64])
def test_constant_operands(device, cls):
    def function(x):
        return (
            tuple((x // c, x % c, c // x, x >> c, x << c, x**c) for c in (0, 1, 2, 3, 8, 100)),
            -x,
            ~x,
            abs(x),
        )

    assert_agrees(function, extremes(cls))
    assert_agrees(lambda x: (x < -200, x == 2**70, x >= 2**32, -1 < x), extremes(cls))


@pytest.mark.parametrize("cls", [f32, np.float64])
def test_float_powers(device, cls):
    assert_agrees(
        lambda x, y: (x**y, x**2, x**3, x**-1, x**0.5, x**0, 2**x), *every_pairing(cls, cls), ulps=4
    )


@pytest.mark.parametrize("cls", [*COMPLEXES, complex])
def test_complex_numbers(device, cls):
    def function(z, w):
        return z + w, z - w, z * w, z / w, -z, z == w, z != w, z.conjugate(), z.real, z.imag, abs(z), bool(z)

    columns = [column[::7] for column in every_pairing(cls, cls)]
    assert_agrees(function, *columns, ulps=2, zero_signs=False)
    mixed = lambda z, x: (2 * z, z + 1j, z * x, x - z, z**2, z / 2.0)  # noqa: E731
    assert_agrees(mixed, [cls(1 + 2j), cls(-0.5j)], [f32(3), f32(-1)], ulps=4, zero_signs=False)


def test_each_part_of_a_complex_argument_may_meet_a_narrow_float(device):
    @fc.kernel
    def add_parts(x, c):
        x[0], x[1] = x[0] + c.real, x[1] + c.imag

    x = fc.ones(2, np.float16)
    for _ in range(30):
        add_parts[1, 1](x, 1 + 2j)
    assert x.numpy().tolist() == [31, 61]


def test_python_numbers_are_weak(device):
    assert_agrees(
        lambda x, i: (2.0 * x, x * i, x + 1j, i / 2, np.int8(3) + i, i * 2**31 + i), [f32(1.5)], [3]
    )
