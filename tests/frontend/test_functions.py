"""`math`, `cmath`, `operator`, NumPy's ufuncs and the built-ins that compute."""

import cmath
import math
import operator
import re

import numpy as np
import pytest
from scalars import (
    assert_agrees,
    bfloat16,
    compiled,
    evaluate,
    every_pairing,
    extremes,
    is_ieee,
    is_promised,
    once,
    same,
)

import forgec as fc

f32 = np.float32
UFUNCS = sorted(
    {u for u in vars(np).values() if isinstance(u, np.ufunc) and not u.signature and u is not np.isnat},
    key=lambda ufunc: ufunc.__name__,
)
# NumPy's answer for these depends on its version or the processor when both operands are zeros.
EITHER_ZERO = (np.minimum, np.maximum, np.fmin, np.fmax, np.nextafter)


def accepts(ufunc, cls):
    try:
        ufunc.resolve_dtypes((*[np.dtype(cls)] * ufunc.nin, *[None] * ufunc.nout))
    except TypeError:
        return False
    return True


def check_all(functions, columns, oracle=lambda function, *operands: function(*operands), **tolerance):
    """One kernel for several functions. Each is compared wherever Python does not raise."""
    # Some operands make Python raise, and a failed check would end the whole launch.
    rows = evaluate(
        lambda *operands: tuple(f(*operands) for f in functions), *columns, math="strict", checks=False
    )
    wrong = {}
    for row, *operands in zip(rows, *columns, strict=True):
        for function, got in zip(functions, row, strict=True):
            try:
                with np.errstate(all="ignore"):
                    expected = oracle(function, *operands)
            except (ArithmeticError, ValueError):
                continue
            if is_promised(*operands, expected) and not same(got, expected, **tolerance):
                wrong.setdefault(function.__name__, f"{operands} gave {got!r}, not {expected!r}")
    assert not wrong, "\n".join(map(" ".join, wrong.items()))


@pytest.mark.parametrize("arity", [1, 2])
@pytest.mark.parametrize(
    "cls",
    [
        f32,
        np.int32,
        *(pytest.param(c, marks=pytest.mark.full) for c in (np.float16, np.float64, np.uint8, np.int64)),
    ],
)
def test_ufuncs(device, cls, arity):
    ufuncs = [u for u in UFUNCS if u.nin == arity and accepts(u, cls)]
    if np.dtype(cls).kind in "iu" and arity == 1:
        ufuncs.remove(np.reciprocal)
    columns = every_pairing(*[cls] * arity)
    check_all(tuple(u for u in ufuncs if u not in (*EITHER_ZERO, np.power)), columns, ulps=6)
    if arity == 2:
        check_all(EITHER_ZERO, columns, zero_signs=False)
        # The ufunc takes a square root for 0.5, and then differs from `**` at -0.0 and -inf.
        check_all((np.power,), columns, lambda _, x, y: x**y, ulps=6)


@pytest.mark.parametrize("cls", [np.complex64, pytest.param(np.complex128, marks=pytest.mark.full)])
def test_complex_ufuncs(device, cls):
    ufuncs = tuple(u for u in UFUNCS if u.nin == 1 and accepts(u, cls))
    # Near zero, NumPy's own log1p is inexact.
    check_all(ufuncs, [[z for z in extremes(cls) if abs(z) > 1e-9]], ulps=16, zero_signs=False)


def test_mixed_ufuncs_and_their_kin(device):
    def function(x, i):
        return np.ldexp(x, i), np.maximum(x, i), np.hypot(x, 2), np.clip(x, 0, 1), np.round(x, 1), np.sqrt(i)

    assert_agrees(function, [f32(-1.25), f32(0.36)], [np.int32(3), np.int32(2)], ulps=2)
    assert same(once(lambda x: (np.sqrt(x), np.exp(x - x)), bfloat16(4)), (bfloat16(2), bfloat16(1)))
    assert same(once(lambda x: np.where(x > 0, x, 0), f32(-2)), f32(0))


def named(module, names):
    return tuple(getattr(module, name) for name in names.split())


UNARY = named(
    math,
    "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh "
    "atanh erf erfc gamma degrees radians fabs ulp isnan isinf isfinite modf frexp",
)
BINARY = named(math, "atan2 copysign fmod remainder pow hypot nextafter log isclose")


def test_math(device):
    check_all(UNARY, [extremes(float)], ulps=12)
    check_all(BINARY, every_pairing(float, float), ulps=4)
    assert_agrees(math.lgamma, [0.1, 7.5, 300.0], ulps=8)


def test_math_keeps_float32(device):
    def oracle(function, x):
        return f32(function(x))

    check_all(named(math, "sqrt exp log sin tanh erf fabs"), [extremes(f32)], oracle, ulps=4)


def test_math_of_constants_is_what_run_time_gives(device):
    for x in (0.5, -2.0, 0.0):
        folded = once(lambda _: tuple(f(x) for f in UNARY), 0)  # noqa: B023
        assert same(once(lambda v: tuple(f(v) for f in UNARY), x), folded, ulps=12)


@pytest.mark.parametrize("cls", [f32, float, np.int32])
def test_rounding(device, cls):
    values = [cls(v) for v in (0, 0.5, 1.5, 2.5, -0.5, -2.9, 2.675, 1234.5, 1250, -1e9)]
    functions = round, int, math.floor, math.ceil, lambda x: round(x, 2), lambda x: round(x, -2)
    check_all(functions, [values])


def test_integer_math(device):
    small = [0, 1, 2, 5, 12, 20]
    pairs = [x for x in small for _ in small], small * len(small)
    check_all((math.gcd, math.lcm, math.comb, math.perm, divmod, lambda a, b: pow(a, b, 7)), pairs)
    check_all((math.isqrt, lambda n: math.factorial(n % 20)), [extremes(int)])
    assert once(lambda n: (pow(n, -1, 7), pow(-3, n, -7), round(-35, -n + 1)), 2) == (4, -5, -40)
    assert once(pow, 2**62 + 1, 2**40, 2**61 - 1) == pow(2**62 + 1, 2**40, 2**61 - 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ldexp_rounds_once_over_the_whole_range(device, dtype):
    @fc.kernel
    def scale(x, exponents, out):
        i = fc.global_idx()
        if i < len(x):
            out[i] = np.ldexp(x[i], exponents[i])

    rng, span = np.random.default_rng(0), np.finfo(dtype).maxexp
    with np.errstate(over="ignore"):
        x = np.ldexp(rng.uniform(-1, 1, 4000).astype(dtype), rng.integers(-span - 20, span, 4000, np.int32))
        exponents = rng.integers(-5 * span // 2, 5 * span // 2, 4000, np.int32)
        expected = np.ldexp(x, exponents)
    out = fc.zeros(4000, dtype)
    scale.forall(4000)(fc.to_device(x), fc.to_device(exponents), out)
    promised = [is_promised(*pair) for pair in zip(x, expected, strict=True)]
    assert out.numpy()[promised].tobytes() == expected[promised].tobytes()


def test_math_of_tuples(device):
    def function(x, y):
        return math.fsum((x, y, -x)), math.prod((x, y)), math.dist((x, 0), (0, y)), math.ldexp(y, 3)

    assert_agrees(function, [1e100, 3.0], [1.0, 4.0], ulps=1)


def test_cmath(device):
    functions = named(cmath, "sqrt exp log sin cos tanh asin acosh atan phase polar isnan")
    check_all(functions, [extremes(complex)], ulps=16, zero_signs=False)


def test_operator(device):
    binary = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift lt le eq ne ge gt iadd"
    check_all(named(operator, binary), [[np.int32(-11), np.int32(6)], [np.int32(4), np.int32(6)]])
    unary = (*named(operator, "neg pos invert abs not_ truth index"), lambda x: operator.getitem((x, x), 1))
    check_all(unary, [[np.int32(-11), np.int32(0)]])


def test_operator_getters(device):
    second, real = operator.itemgetter(1), operator.attrgetter("real")
    assert_agrees(
        lambda x: (second((x, 2 * x)), real(x), max((x, 1), (0, 2), key=operator.itemgetter(1))), [3]
    )


def test_other_built_ins(device):
    def function(x, i):
        kinds = (
            isinstance(x, np.floating),
            isinstance(i, int | float),
            isinstance((x,), tuple),
            isinstance(x, float),
        )
        return *kinds, ord("a") + i, float(i), complex(i, 2), bool(x), abs(i), float("inf"), len("abc")

    assert_agrees(function, [f32(0), f32(2)], [-3, 4])


def test_float32_code_has_no_float64():
    assert "f64" not in compiled(lambda x: 0.1 * x + math.sqrt(x), [f32(1)]).ptx
    assert (
        "f64"
        not in compiled(lambda x, i: x * i + x**2 + x % 3 + max(x, 0.0) + math.exp(x), [f32(1)], [1]).ptx
    )


NEARLY_ONE = f32(1 + 2**-12)


def in_one_statement(x, y):
    return x * x - y, -y + x * x


def in_two_statements(x, y):
    product = x * x
    return product - y, operator.mul(x, x) - y


def test_default_math_fuses_within_a_statement_only(device):
    operands = NEARLY_ONE, NEARLY_ONE * NEARLY_ONE
    assert once(in_one_statement, *operands) == (2**-24, 2**-24) or not is_ieee()
    assert once(in_two_statements, *operands) == (0, 0)
    assert once(in_one_statement, *operands, math="strict") == (0, 0)


def test_fusing_is_the_same_on_constants(device):
    y = NEARLY_ONE * NEARLY_ONE
    assert once(lambda _: in_one_statement(NEARLY_ONE, y), 0) == once(in_one_statement, NEARLY_ONE, y)


@pytest.mark.parametrize("mode", ["default", "strict"])
def test_division_and_roots_are_exact_with_subnormals(device, mode):
    assert_agrees(lambda x, y: (x / y, np.sqrt(x), x * y, (x + y) - y), *every_pairing(f32, f32), math=mode)


def test_only_fast_math_approximates(device):
    def function(x):
        return math.sin(x) / x

    assert re.search(r"div\.rn", compiled(lambda x: 3 / x, [f32(1)]).ptx)
    assert "sin.approx" in compiled(function, [f32(1)], math="fast").ptx
    assert_agrees(function, [f32(0.5), f32(2)], math="fast", ulps=64)
