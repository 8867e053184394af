"""Each rule of the library against central differences."""

import operator
from typing import NamedTuple

import numpy as np
import pytest
from differences import require_derivatives

import forgec as fc
from forgec import stdlib


class Affine(NamedTuple):
    slope: np.float64
    offset: np.float64


class Tagged(NamedTuple):
    value: np.float64
    tag: np.int32


def compose(a, b):
    return Affine(b.slope * a.slope, b.slope * a.offset + b.offset)


def softly(a, b):
    return np.logaddexp(a, b)


def ints(*values):
    return fc.to_device(np.array(values))


def offsets():
    return ints(0, 2, 2, 5, 6)


def assigned(x, key, value):
    x[key] = value
    return x


# These are restated in the other cases' primitives, so one mode checks them.
DECOMPOSED = (
    *("prod", "var", "reduce", "reduce of structs", "scan with all", "any segments", "scan of any segments"),
    *("gemv", "dot", "min-plus", "semiring", "distances", "scatter_reduce by any", "sort", "sorted segments"),
    *("top_k", "select", "reduce_by_key", "complex scan"),
)


def case(name, f, *shapes, full=True):
    """A shape of None is a Python float, and one in a list is that of complex numbers."""
    return pytest.param(f, shapes, name not in DECOMPOSED, id=name, marks=[pytest.mark.full] if full else [])


V, M = (6,), (3, 4)
CASES = [
    case("operators", lambda x, y: np.sin(x) * y / (2 + y**2), M, (4,), full=False),
    case("numbers", lambda k, x: (k**2 - 1 / k) * x + np.exp(k), None, V, full=False),
    case("where", lambda x: np.where(x > 0, np.sqrt(x), x.clip(-0.5, 0)), V),
    case(
        "tuples", lambda x, y: stdlib.map(lambda p, i: (p[0] * p[1] * i, i), (x, y), stdlib.indices(6)), V, V
    ),
    case(
        "structs",
        lambda x: stdlib.map(lambda s: s.value**2 * s.tag, stdlib.map(lambda v: Tagged(v, 3), x)),
        V,
    ),
    case("captured", lambda x, k: stdlib.map(lambda i, v: k * x[i] * v, ints(1, 1, 5, 0, 2, 1), x), V, None),
    case("complex", lambda z, x: abs(z * z.conj() * z + x) + z.imag, [V], V),
    case("copy", lambda x, y: np.concatenate([x.T.reshape(-1), y[::-2], stdlib.copy((y, y))[1]]), M, V),
    case("fill", lambda x, k: assigned(x, np.s_[1:, ::2], k), M, None),
    case("sum", lambda x: (x.sum(0) * x.mean(), x.sum(1, keepdims=True)), M, full=False),
    case("extremes", lambda x: (x.max(1), x.min()), M),
    case("prod", lambda x: assigned(x, (0, 1), 0.0).prod(1), M),
    case("var", lambda x: x.std(0, ddof=1) + np.linalg.norm(x), M),
    case(
        "reduce",
        lambda x, y: stdlib.reduce((x, y), softly, map=operator.mul, finish=np.sin, init=y, axis=0),
        M,
        (4,),
    ),
    case("reduce of structs", lambda a, b: stdlib.reduce((a, b), compose, map=Affine), (5,), (5,)),
    case(
        "scan of tuples",
        lambda a, b: stdlib.scan(
            (a, b, a > 0), lambda p, q: (*compose(Affine(*p[:2]), Affine(*q[:2])), p[2] | q[2])
        ),
        M,
        M,
    ),
    case("complex scan", lambda z: stdlib.scan(z, operator.mul), [V]),
    case("cumsum", lambda x: (x.cumsum(), stdlib.scan(x, axis=0, reverse=True, exclusive=True)), M),
    case("scan", lambda x: stdlib.scan(x, softly, axis=0, reverse=True), M, full=False),
    case(
        "scan with all",
        lambda x, k: stdlib.scan(x, operator.mul, map=np.cos, init=k, exclusive=True, reverse=True),
        M,
        None,
    ),
    case(
        "segments",
        lambda x: (
            stdlib.reduce(x, map=np.sin, segments=ints(1, 3, 3, 5)),
            stdlib.scan(x, segments=offsets()),
        ),
        V,
    ),
    case("any segments", lambda x, s: stdlib.reduce(x, softly, init=s, segments=offsets()), V, (4,)),
    case(
        "scan of any segments",
        lambda x, s: stdlib.scan(x, softly, init=s, segments=offsets(), exclusive=True, reverse=True),
        V,
        (4,),
    ),
    case(
        "recurrence",
        lambda a, b, h: stdlib.linear_recurrence(a, b, init=h, axis=0, reverse=True),
        (3, 1),
        M,
        (4,),
    ),
    case("recurrence of numbers", lambda a, b, h: stdlib.linear_recurrence(a, b, init=h), None, V, None),
    case("matmul", lambda a, b: a @ b, (2, 3, 4), (4, 2), full=False),
    case(
        "vectors",
        lambda a, x, y: (a @ x, y @ a, x.dot(x), stdlib.vecmat(a.T, a), stdlib.matvec(a, a)),
        M,
        (4,),
        (3,),
    ),
    case("complex product", lambda a, b: a @ b, [M], [(4, 2)]),
    case("gemm", lambda a, b, c: stdlib.gemm(a, b, c, alpha=2.0, beta=-0.5), M, (4, 2), (3, 2)),
    case("gemv", lambda a, x, y, k: stdlib.gemv(a, x, y, alpha=k, beta=k * k), M, (4,), (3,), None),
    case("dot", lambda a, b: stdlib.dot(a, b), M, (2, 4, 2)),
    case("min-plus", lambda a, b: stdlib.matmul(a, b, mul=operator.add, add=min), M, (2, 4, 2)),
    case(
        "semiring", lambda a, x, s: stdlib.matvec(a, x, mul=operator.add, add=softly, init=s), M, (4,), (3,)
    ),
    case(
        "distances",
        lambda a, b: stdlib.matmul(a, b, mul=lambda p, q: (p - q) ** 2, finish=np.sqrt),
        M,
        (4, 2),
    ),
    case("gather", lambda x: (x[ints(2, 0, 2)], x[:, ints(1, 1)], x[x > 0], x[1, 2]), M),
    case("scatter", lambda x, y: assigned(assigned(x, ints(1, 4, 1), y[:3]), ints(0, 0), y[5]), V, V),
    case("scatter_reduce", lambda x, y: stdlib.scatter_reduce(x, ints(2, 0, 2), y), M, M),
    case("scatter_reduce by any", lambda x, y: stdlib.scatter_reduce(x, ints(2, 0, 2), y, softly), M, M),
    case("sort", lambda x: (np.sort(x, 0), stdlib.sort_pairs(x, 2 * x, key=abs, axis=None)), M),
    case("sorted segments", lambda x: stdlib.sort(x, segments=offsets()), V),
    case("top_k", lambda x: (stdlib.top_k(x, 2), stdlib.unique(x, return_counts=True), stdlib.unique(x)), M),
    case("select", lambda x: stdlib.select(x, lambda v: v > 0, out=-x, count=fc.zeros((), np.int64)), V),
    case("reduce_by_key", lambda x: stdlib.reduce_by_key(ints(1, 1, 2, 7, 7, 7), x), V),
]


def random(rng, shape):
    if isinstance(shape, list):
        return random(rng, *shape) + 1j * random(rng, *shape)
    return rng.normal(size=shape)


@pytest.mark.full
def test_a_scan_of_tuples_shares_ties_and_takes_a_scan_back(device, monkeypatch):
    def f(x):
        return stdlib.scan((x, x), lambda p, q: (np.maximum(p[0], q[0]), p[1] + q[1]))[0]

    _, pullback = fc.vjp(f, fc.ones(5000))
    names, launch = [], fc.Kernel._launch
    monkeypatch.setattr(fc.Kernel, "_launch", lambda k, *args: names.append(k.__name__) or launch(k, *args))
    assert pullback(fc.ones(5000))[0].sum().item() == pytest.approx(5000)
    assert len(names) < 12 and any("scan" in name for name in names)


@pytest.mark.parametrize(("f", "shapes", "forward"), CASES)
def test_a_rule_matches_differences(device, f, shapes, forward):
    rng = np.random.default_rng(1)
    require_derivatives(f, *(random(rng, shape) for shape in shapes), forward=forward)
