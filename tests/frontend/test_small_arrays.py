"""Small arrays in kernels, beside the same lines in plain Python."""

import re
from typing import Any, NamedTuple

import numpy as np
import pytest
from support import assemble, run

import forgec as fc
from bench.small_arrays import STEPS, step
from forgec import stdlib

RNG = np.random.default_rng(0)


def agree(body, math="default", **arrays):
    """Runs lines as a kernel and as Python, each on its own copies of the arrays, and compares those."""
    text = f"def f({', '.join(arrays)}):\n" + "".join(f"    {line}\n" for line in body.strip().splitlines())
    got, expected = ([np.copy(x) if np.ndim(x) else x for x in arrays.values()] for _ in range(2))
    run(fc.from_source(text, "f", math=math), *got)
    namespace = {"np": np, "fc": type("fc", (), {"unroll": iter})}
    exec(text, namespace)
    namespace["f"](*expected)
    for name, x, y in zip(arrays, got, expected, strict=True):
        np.testing.assert_allclose(x, y, rtol=2e-5, atol=1e-6, err_msg=name)


def floats(*shape):
    return RNG.uniform(0.5, 2, shape).astype(np.float32)


def refusal(body, **arrays):
    text = f"def f({', '.join(arrays)}):\n" + "".join(f"    {line}\n" for line in body.strip().splitlines())
    with pytest.raises(fc.CompileError) as raised:
        fc.from_source(text, "f").compile(*arrays.values(), target="cpu")
    assert "<source" in str(raised.value)
    return str(raised.value)


EXPRESSIONS = {
    "creation": """
        np.array([u[0], 2, 3.5]); np.array([[1, 2], [3, 4]]); np.array((u, v)); np.array(n[0]); np.zeros(3)
        np.ones((2, 2), np.int8); np.full(2, u[0]); np.full((2, 3), u); np.eye(3); np.eye(2, 3, 1)
        np.identity(2, np.float32); np.zeros_like(n); np.ones_like(u, int); np.full_like(n, 7); np.arange(4)
        np.array([[i * u[j] for j in range(3)] for i in range(2)]); np.array([0.5] * 3); np.array(range(3))
        np.diag(u); np.stack([u, n], 1); np.concatenate((u, [1])); u.astype(np.int16)
        np.zeros(len(u) + 1)""",
    "operators": """
        u + v; 2 * u; u / n; n / 2; n // 2; n % 3; -n; ~n; n << 1; u**2; u**0.5; 2**n; u + (1, 2, 3); u < v
        n == 2; n < 2**40; (u < v) + (n > 1); ~(u < v); (u < v) * 2; m * u; m + u[:, None]; abs(u - v)
        n * 0.5; n * u[0]; u * np.float64(2); np.sqrt(n); np.maximum(u, 1); np.arctan2(u, v[0]); np.isnan(u)
        np.where(u > v, u, 0); np.clip(m, 1, v + 1); np.round(u, 1); np.divmod(n, 2)[1]; np.isclose(u, u[0])
        (u + 1j * v).imag; abs(u * 1j); np.logical_and(n, u > 1); sum(row for row in m + 0); u[0] in u + 0""",
    "views": """
        (m + 0).T; (m + 0)[::-1, 1]; (m + 0)[n[0]]; (m + 0)[:, n[1]]; (m + 0)[n[0], -n[1]]; m.flatten()
        (u + 0)[None, 1:]; (m + 0).T.reshape(-1); np.arange(6).reshape(2, 3); (m + 0).T.flat[5]; m.T.copy()
        np.transpose(m[None], (2, 0, 1)); (m + 0).transpose(1, 0); (u + 0, v + 0)[n[0] % 2]
        (u + 0)[3:].sum(); m[1, :2] + 1; m[1:, -2:] * 2; m.reshape(-1)[3 * (k := n[0]) : 3 * (k + 1)] - u
        np.array(tuple(u))""",
    "reductions": """
        m.sum(); m.sum(0); np.sum(m, axis=-1, keepdims=True); n.sum(); (u > 1).sum(); n.prod(); m.min()
        m.max(1); np.min(n); n.mean(); m.mean(0); m.argmax(); m.argmin(1); (u > 1).any(); (m > 1).all(0)
        u.std(); m.var(1, ddof=1); n.cumsum(); np.cumsum(m, 1); np.allclose(u, v); np.sum((1, 2.5))""",
    "ordering": """
        np.sort(big[0]); np.sort(m, 0); np.sort(m, None); np.sort(np.append(np.nan, u))[:3]; np.median(m)
        np.median(m[:2], 0); np.median(n); np.isnan(np.median((1, np.nan, 2))); np.roll(m, 1, axis=0)
        np.diff(m); np.diff(m > 1, axis=0); np.swapaxes(m[None], 0, -1)
        np.column_stack((u, m)); np.count_nonzero(m > 1, 1); np.array_equal(u, u); np.array_equal(u, m)""",
    "products": """
        u @ v; m @ u; u @ m; m @ m.T; n @ n; n @ u; m[:2] @ m; np.stack([m, m.T]) @ u; u.dot(v)
        np.dot(m, n); np.dot(2, u); np.cross(u, v); np.cross(m, [0, 0, 1]); np.outer(u, n); np.trace(m)
        np.vdot(u * 1j, v); m @ np.stack([m, m.T]); (u > 1) @ (v > 1)""",
    "linalg": """
        np.linalg.norm(u); np.linalg.norm(m); np.linalg.norm(n); np.linalg.norm(m, axis=1)
        np.linalg.norm(u, 1); np.linalg.norm(u, np.inf); np.linalg.norm(u * 1j); np.linalg.det(m)
        np.linalg.det(m[:2, :2]); np.linalg.det(big[:4, :4]); np.linalg.det(big); np.linalg.inv(m)
        np.linalg.solve(m, u); np.linalg.solve(m[::-1], np.outer(u, n)); np.linalg.solve(big, big[0])
        np.linalg.inv([[0, 1], [2, 0]]); np.linalg.det(np.zeros((5, 5)))""",
}


@pytest.mark.parametrize("family", EXPRESSIONS)
@pytest.mark.unportable
def test_values_shapes_and_types(device, family):
    given = {"u": floats(3), "v": floats(3), "m": floats(3, 3) + 2 * np.eye(3, dtype=np.float32)}
    given |= {"n": np.array([1, 2, 3], np.int32), "big": floats(5, 5) + 3 * np.eye(5, dtype=np.float32)[::-1]}
    expressions = [text.strip() for text in re.split("[;\n]", EXPRESSIONS[family].strip())]
    lines = []
    for at, text in enumerate(expressions):
        value = np.asarray(eval(text, {"np": np} | given))
        lines += [
            f"x = np.asarray({text})",
            f"assert x.shape == {value.shape} and x.dtype == np.{value.dtype}, {text!r}",
            f"out[{at}, :x.size] = x.flatten()",
        ]
    agree("\n".join(lines), **given, out=np.zeros((len(expressions), 18), np.complex128))


PROGRAMS = {
    "in place": "p[1] += 0.5 * v[1]\np[0] *= 2\nrow = v[2]\nrow -= p[0]\nv[:, 0] /= 2",
    "overlap": """
p[0, 1:] += p[0, :-1]
x = v[0].copy()
x[1:] = x[:-1]
x[::-1] -= x
p[1] = x
p[:3] = p[:3].T""",
    "two names": "a = b = np.zeros(3)\nfor k in range(n):\n    a += p[k]\nv[0] = b",
    "a view sees writes": """
m = np.eye(3)
row, t = m[n - 2], m.T
row += 2
t[0, 2] = 7
v[:3] = m
p[0] = row""",
    "rebinding": "x = y = p[0].copy()\nfor k in range(n):\n    x = x + v[k]\np[1], p[2] = x, y",
    "history": """
x = old = p[0] * 1
for k in range(n):
    old, x = x, 2 * x - old + v[k]
p[0], p[1] = x, old""",
    "double buffers": """
a, b = p[0].copy(), p[1].copy()
for _ in range(n):
    for k in range(3):
        b[k] = a[k - 1] + a[k]
    a, b = b, a
v[0], v[1] = a, b""",
    "starts as a view": """
x, w, z = p[0], v[0], p[1]
for k in range(n):
    w = w - x
    x = x + 0.5 * w
for k in range(n - 3):
    z = z + 1
p[0] = x
v[0] = w
z += 1
z[0] = p[1, 2]
v[1] = z""",
    "the nearest row": """
best = p[0]
for k in range(n):
    if p[k] @ v[0] > best @ v[0]:
        best = p[k]
v[1] = (best if n else v[2]) * 2""",
    "helpers": """
def push(x, by):
    if by > 1:
        x[0] += by
        return x
    return -x
a = np.ones(3)
v[0] = push(a, n)
v[1] = a
np.multiply(a, 2, out=a)
a @= p[:3]
np.add(a, 1, v[2])
a.fill(n)
v[3] = a""",
    "iteration": """
x = p[0] + 0
for k, item in enumerate(x):
    x[-1] += item
a, b, c = x
for row in np.eye(3):
    v[0] += row * (a, b, c)
v[1:3] = x, -x""",
    "set in a loop": "for k in range(n):\n    last = p[k] * 2\n    if k == 5:\n        break\nv[0] = last",
    "a test of the extent": "if p.shape[1] == 2:\n    p[0] += (1, 2)\nelse:\n    p[0] += (1, 2, 3)",
    "arrays as indices": """
ids = np.array([n, 0, n])
p[ids[:2]] += v[ids[1:], ::-1]
x = p[0] + 0
x[x > 1] = 0
v[ids, 1] = x[ids - 1]
p[p > 3] = -1
v[:2, :2] = x[np.array([[0, 1], [2, 0]])]""",
    "flat": "a = np.eye(3)\na.flat[1] = 2\ncopy = a.flat[:3]\ncopy += 1\na.flat[4:] += 1\nv[:3] = a",
    "flat in memory": """
before, own = p.flat[1:4], v.flat[:3]
p.flat[2:] += 1
own *= 2
p.flat[:3] = p.flat[1:4]
v[1], v[2] = before, own""",
    "flat as an array": "a = np.asarray(p.flat)[1:4]\np[0] = 9\nv[0] = a",
    "flat that is only read": "v[0, 0] = sum(p.flat[n : 3 * n])",
    "totals that start as numbers": """
def add_up(count):
    total = 0
    for j in range(count):
        if j != 1:
            total += 0.5 * p[j]
    return total, count
for k in range(2):
    total, count = add_up(k * n)
    v[k] = -total / 2 + 1
    v[2, k] = np.sum(total + 1) + np.linalg.norm(total) + np.sum(total > 0) + isinstance(total, int)
    v[3] += sum(p[j] * p[j] for j in range(count))
x, y, z = total
p[0] = total[0] + total.max() + z, total @ total, len(total)""",
    "empty slices": "x = p[0] + 0\nfor k in fc.unroll(range(3)):\n    x[k + 1 :] -= x[k]\nv[0] = x",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(device, name):
    agree(PROGRAMS[name], p=floats(4, 3), v=floats(4, 3), n=3)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x[:] = x * 2", "up to 64 elements.*\n(.*\n)*hint: .*loop.*tiles"),
        ("p[0] = np.zeros((9, 9)).sum()", r"up to 64 elements, not on one of shape \(9, 9\)"),
        ("p[0] = np.outer(x[:9], x[:9])[0, 0]", "up to 64 elements"),
        ("p[0] = np.zeros(n).sum()", "shape at compile time(.*\n)*hint: .*fc.Const"),
        ("p[0] = x[:n].sum()", "shape at compile time"),
        ("a = p.flat[:n]\np[0, 0] = a[1]", r"slice of `.flat` is a copy(.*\n)*hint: .*ravel"),
        ("p[0] += np.zeros(2)", r"cannot broadcast the shapes \(3,\) and \(2,\)"),
        ("p[0] += p", r"cannot broadcast an array of shape \(4, 3\) to \(3,\)"),
        ("a = np.arange(3)\na += 0.5", "cannot put a result of float64 into an array of int64"),
        ("a = np.zeros(3)\na[3] = 1", "out of bounds"),
        ("a = np.zeros(3)\na[:n] = 1", "slice of a small array must be known"),
        ("a = np.array([p[0], x[:2]])", "rows of an array must have one shape"),
        ("a = p @ p", r"cannot multiply matrices of shapes \(4, 3\) and \(4, 3\)"),
        ("a = np.linalg.inv(p)", "square matrix"),
        ("a = (p[0] > 0) - (p[1] > 0)", "np.subtract does not apply"),
        ("if p[0] > 0:\n    pass", r"neither true nor false(.*\n)*hint: .*any"),
        ("if (p[0] + 0 if n else 0):\n    pass", r"int or float32\[3\] is neither true nor false"),
        ("fc.vjp(lambda r: r * p[0], 2.0)[1](x[:2])", r"the cotangent must be like float32\[3\]"),
        ("t = (np.zeros(3),)\nt[0] = p[0]", "only arrays can be changed"),
        (
            "a = p[0] + 0\nfor k in range(n):\n    a = a + np.ones(3)",
            r"float32\[3\] on one path and float64\[3\]",
        ),
        (
            "a = np.ones(3)\nb = a if n else a * 2\nb += 1\np[0] = a",
            r"may be the same array(.*\n)*hint: .*copy",
        ),
        ("a = np.eye(3)\na.reshape(9)[0] = 2\np[:3] = a", "may be the same array"),
        ("p[0, 0] = p[p > 1].sum()", r"what a mask selects(.*\n)*hint: .*np.where"),
        ("p[p[0] > 1] = 0", r"a mask of shape \(3,\) does not fit"),
        ("p[0] = np.max(p, initial=0)", " max has no parameter `initial`"),
        ("a = [1, 2]", "cannot use lists"),
        ("p[0] = np.sum(p[[0, 1]])", "cannot use lists"),
        ("p[0] = p.sum(2)", "axis 2 is out of bounds"),
    ],
)
def test_refusals(body, message):
    assert re.search(message, refusal(body, p=floats(4, 3), x=floats(100), n=3))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("p[0, 0] = np.ones(3)[n]", "IndexError"),
        ("p[0, 0] = sum(p[j] for j in range(n - 3))[0]", "TypeError: this needs an array"),
        ("p[0, 0] = sum(p[j] for j in range(n - 3)) @ p[0]", "TypeError: this needs an array"),
        ("p[:2] = p[np.array([0, n + 1])]", "IndexError"),
        ("p[0] = np.linalg.solve(np.ones((3, 3)) * n, p[1])", "LinAlgError: Singular matrix"),
        ("p[0, 0] = p[n : n + 2].sum()", "ValueError: this slice must have all its 2 items, but has 1"),
    ],
)
def test_run_time_errors(device, body, message):
    with pytest.raises(fc.KernelError, match=message):
        run(fc.from_source(f"def f(p, n):\n    {body}", "f"), floats(4, 3), 3)


def test_derivatives_of_a_total_that_starts_as_a_number(device):
    text = """def f(p, out, n):
    total = sum(p[j] for j in range(n))
    out[0] = fc.grad(lambda r: r @ r)(total)
    out[1] = fc.jvp(lambda s: sum(s * p[j] for j in range(n)), (5.0,), (1.0,))[1]"""
    out = np.zeros((2, 2))
    run(fc.from_source(text, "f"), np.full((3, 2), [1.0, 2.0]), out, 3)
    assert out.tolist() == [[6, 12], [3, 6]]


def test_an_atomic_takes_a_total_that_may_still_be_a_number(device):
    text = "def f(p, out, n):\n    for k in range(n):\n        fc.atomic_add(out, k, sum(p[:k], 1))"
    out = np.zeros((3, 2), np.int32)
    run(fc.from_source(text, "f"), np.full((3, 2), [1, 2], np.int32), out, 3)
    assert out.tolist() == [[1, 1], [2, 3], [3, 5]]


def test_sub_array_fields_compute_as_arrays(device):
    a = np.zeros(3, [("v", np.float32, 3), ("m", np.float32, (2, 3))])
    a["v"], a["m"] = floats(3, 3), floats(3, 2, 3)
    body = """
a[0]["v"] += a[1]["v"] * 2
r = a[n]
v, m = r["v"], r["m"]
best = (0, 0, 0)
for k in range(n):
    best = a[k]["v"]
out[0] = a[0]["v"] + a[n]["v"] - v
out[1] = a[1]["m"][n - 1] + m[0]
out[2] = np.where(best > v, -best, v == 0)
out[3] = np.sum(v[:2] * 2 + 1), a[0] == a[n], a[n] == a[2]
out[4] = a[0]["v"]"""
    text = "def f(a, out, n):" + body.replace("\n", "\n    ")
    got, expected, namespace = np.zeros((5, 3)), np.zeros((5, 3)), {"np": np}
    run(fc.from_source(text, "f"), a.copy(), got, 2)
    exec(text, namespace)
    namespace["f"](a, expected, 2)
    np.testing.assert_allclose(got, expected, rtol=1e-5)
    assert "copy of a sub-array" in refusal('v = a[0]["v"]\nv += 1', a=a)


@fc.kernel
def drift(p, v, dt):
    i = fc.global_idx()
    if i < len(p):
        p[i] += dt * v[i]


def test_only_the_needed_extent_is_guarded(device, warm):
    kernel = drift.with_options()

    def check(n, d):
        p, v = floats(n, d), floats(n, d)
        moved = fc.to_device(p), fc.to_device(v)
        kernel.forall(n)(*moved, 0.5)
        np.testing.assert_allclose(moved[0].numpy(), p + 0.5 * v, rtol=1e-6)

    general = warm(lambda: check(5, 3))
    check(1000, 3)
    assert kernel not in general
    # Rows of 5 have the same signature as rows of 3, so only the extent's guard tells them apart.
    for d in (5, 3, 7, 5):
        check(9, d)
    assert sum(map(len, kernel._variants.by_key.values())) == 3
    with pytest.raises(fc.CompileError, match="up to 64 elements"):
        check(2, 65)


def test_a_captured_array_in_the_library(device, warm, tmp_path, monkeypatch):
    monkeypatch.setenv("FORGEC_CACHE_DIR", str(tmp_path))
    x = fc.to_device(floats(10))

    def check(count):
        weights = fc.to_device(np.arange(count, dtype=np.float32))
        got = stdlib.map(lambda v: (v * weights).sum(), x).numpy()
        np.testing.assert_allclose(got, x.numpy() * sum(range(count)), rtol=1e-5)

    for count in (3, 3, 3, 5, 3, 7):
        check(count)


@pytest.mark.parametrize("ported", [False, True])
def test_atomics_on_rows(device, ported):
    @fc.kernel(ported=ported)
    def scatter(force, most, p, pairs):
        k = fc.global_idx()
        if k < len(pairs):
            i, j = pairs[k]
            d = p[j] - p[i]
            fc.atomic_add(force, i, d)
            fc.atomic_sub(force, j, d)
            fc.atomic_max(most, (), np.abs(d))

    p, pairs = floats(5, 3), RNG.integers(0, 5, (40, 2))
    force, most, expected = np.zeros_like(p), np.zeros(3, np.float32), np.zeros_like(p)
    run(scatter, force, most, p, pairs, block=64)
    d = p[pairs[:, 1]] - p[pairs[:, 0]]
    np.add.at(expected, pairs[:, 0], d)
    np.subtract.at(expected, pairs[:, 1], d)
    np.testing.assert_allclose(force, expected, atol=1e-4)
    np.testing.assert_array_equal(most, abs(d).max(0))


class State(NamedTuple):
    x: Any
    v: Any


def test_structs_hold_them(device):
    def fall(out, steps):
        state = State(np.zeros(2), np.ones(2))
        for _ in range(steps):
            state = State(state.x + state.v, state.v - (0, 1))
            state.v[0] *= 2
        out[:] = state.x, state.v

    got, expected = np.zeros((2, 2)), np.zeros((2, 2))
    run(fc.kernel(fall), got, 4)
    fall(expected, 4)
    np.testing.assert_array_equal(got, expected)


class Body(NamedTuple):
    x: tuple[np.float32, np.float32, np.float32]
    mass: np.float32


def test_a_field_of_numbers_takes_one(device):
    @fc.kernel
    def make(bodies, p):
        bodies[0] = Body(2 * p[0], 1)
        bodies[0].x += p[1]

    bodies, p = np.zeros(1, fc.dtype(Body)), floats(2, 3)
    run(make, bodies, p)
    np.testing.assert_allclose(bodies["x"][0], 2 * p[0] + p[1])


def lennard_jones(r):
    inverse = 1 / np.linalg.norm(r) ** 6
    return inverse * (inverse - 1)


def neo_hookean(f):
    return np.trace(f.T @ f) - np.log(np.linalg.det(f)) + np.linalg.solve(f, np.ones(3)).sum()


def relaxed(r):
    x = r
    for k in range(int(r[0] + 2)):
        x = x + 0.1 * np.sin(np.cross(x, (1, 2, 3)))
        x[k % 3] *= x.max()
    return x @ r


@pytest.mark.parametrize(("potential", "shape"), [(lennard_jones, 3), (neo_hookean, (3, 3)), (relaxed, 3)])
@pytest.mark.unportable
def test_gradients(device, potential, shape):
    @fc.kernel
    def forces(out, r):
        out[0] = -fc.grad(potential)(r[0])
        out[1] = -fc.grad(potential)(r[0] + 0)

    r = RNG.uniform(0.5, 1.5, shape) + (3 * np.eye(3) if shape == (3, 3) else 0)
    out = np.zeros((2, *r.shape))
    run(forces, out, r[None].copy())
    steps = 1e-6 * np.eye(r.size).reshape(-1, *r.shape)
    expected = np.reshape([(potential(r - h) - potential(r + h)) / 2e-6 for h in steps], r.shape)
    np.testing.assert_allclose(out, [expected, expected], rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("name", STEPS)
def test_they_cost_no_more_than_the_arithmetic_by_hand(name):
    *functions, make = STEPS[name]
    ours, theirs = (
        re.findall(r"^\s+(?:@!?%p\d+\s+)?([a-z][\w.]*)\s", assemble(step, f, *make(8), 0.5), re.MULTILINE)
        for f in functions
    )
    work = [sorted(op for op in ops if re.search("f32|f64|global|local", op)) for ops in (ours, theirs)]
    assert work[0] == work[1] and "fma.rn.f32" in ours and len(ours) <= len(theirs)


def test_run_time_indices_and_pivots_need_no_memory():
    @fc.kernel
    def solve(a, x, n):
        m = a[0].copy()
        for k in range(n):
            m[k % 4, k // 4] += x[k % 4]
        x[:] = np.linalg.solve(m, x)

    assert ".local" not in assemble(solve, floats(2, 4, 4), floats(4), 3)
