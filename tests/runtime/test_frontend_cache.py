"""A library kernel that is restored from the disk is the one that lowering would give."""

import math
import operator
import os
import subprocess
import sys
import types
from typing import NamedTuple

import numpy as np
import pytest

import forgec as fc
from forgec import stdlib
from forgec.backends.registry import find_target
from forgec.frontend import registry
from forgec.runtime import fingerprints, frontend_cache
from forgec.stdlib.planning.plan import _with_options

X = np.ones(1000, np.float32)
SCALE = 2


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FORGEC_CACHE_DIR", str(tmp_path))
    # Other tests override functions for good.
    own = {
        function: {family: body for family, body in bodies.items() if _is_own(body)}
        for function, bodies in registry.bodies.items()
    }
    monkeypatch.setattr(registry, "bodies", own)


def _is_own(body):
    return getattr(body, "expand", body).__module__.startswith("forgec")


def is_restored(primitive, *args, math="default", **kwargs):
    """Specialises as a new process would for a launch on sm_90, and compares that with a fresh lowering."""
    plan, _ = primitive._plan(args, kwargs, math, True, "sm_90")
    launch, queue = plan.launches[0], fc.devices()[-1].default_queue
    found = []
    for needs_ir in (False, True):
        kernel = launch.kernel.with_options()
        variant, values = kernel._variants.specialize(
            kernel._bind(launch.args, {}), plan.target, block=(launch.block, 1, 1), needs_ir=needs_ir
        )
        code = [(each.llvm_unoptimized, each._shared_bytes) for each in map(variant.compiled, (False, True))]
        arrays = [(slot, buffer.name, buffer.written) for slot, buffer in variant.arrays]
        # A kernel with messages gets a new number each time.
        packed = len(variant.program.messages) or variant.pack(values, queue, 0)
        found.append((code, arrays, packed, variant.job.source is None))
    assert found[0][:3] == found[1][:3]
    return found[0][3]


@pytest.mark.parametrize(
    "call",
    [
        (stdlib.scan, X, lambda a, b: a + b + 1),
        (stdlib.reduce, X, max),
        (stdlib.argmax, X),
        (stdlib.map, np.hypot, X, 2.0),
        (stdlib.copy, np.zeros(9, [("a", "i2"), ("b", "f8")])),
    ],
)
def test_the_second_time_is_restored(call):
    assert [is_restored(*call), is_restored(*call)] == [False, True]


@pytest.mark.full
def test_kernels_with_tiles_are_restored():
    q = np.ones((1, 1, 16, 16), np.float16)
    assert [is_restored(stdlib.attention, q, q, q), is_restored(stdlib.attention, q, q, q)] == [False, True]


def test_an_extent_that_a_small_array_needs_counts(monkeypatch):
    @fc.kernel
    def double(x):
        x[fc.global_idx()] *= 2

    # Only the library's own kernels are kept.
    monkeypatch.setattr(frontend_cache, "_is_kept", lambda *args: True)

    def specialize(*shape):
        kernel = double.with_options()
        variant, _ = kernel._variants.specialize(
            kernel._bind((np.ones(shape, np.float32),), {}), find_target("sm_90")
        )
        return variant.job.source is None, variant.compiled(False).ptx.count("add.rn.f32")

    found = [specialize(*shape) for shape in ((4, 3), (9, 3), (4, 5), (4, 3))]
    assert found == [(False, 3), (True, 3), (False, 5), (True, 3)]


def test_everything_that_shapes_the_code_counts(monkeypatch):
    config, offset = types.ModuleType("config"), 1
    config.bias = 0.5

    def helper(v):
        return math.sqrt(v) * SCALE

    def f(v):
        return helper(v) + offset + config.bias

    def is_new(*args, **kwargs):
        return [is_restored(stdlib.map, *args, **kwargs) for _ in range(2)] == [False, True]

    assert is_new(f, X) and is_new(f, X.astype(float)) and is_new(f, X[::2]) and is_new(f, X, math="strict")
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    assert is_new(f, X)
    offset = 2
    assert is_new(f, X)
    config.bias = -0.5
    assert is_new(f, X)
    helper = lambda v: math.sqrt(v) / SCALE  # noqa: E731, F811
    assert is_new(f, X)
    helper = math.exp
    assert is_new(f, X) and is_new(operator.neg, X) and is_new(operator.pos, X)
    fc.override(math.exp)(lambda v: v)
    assert not is_restored(stdlib.map, f, X)


class Pair(NamedTuple):
    first: np.float32


def _asserting(v):
    assert v > 0
    return v


def test_a_kernel_with_messages_is_restored():
    assert [is_restored(stdlib.map, _asserting, X) for _ in range(2)] == [False, True]


@pytest.mark.parametrize("f", [lambda v: Pair(v).first, lambda v, k=2: v * k, lambda v: v + X[0]])
def test_what_cannot_be_written_down_is_lowered_again(f):
    assert not any(is_restored(stdlib.map, f, X) for _ in range(2))


def test_a_change_to_forgec_counts(monkeypatch):
    is_restored(stdlib.copy, X)
    monkeypatch.setattr(fingerprints, "_own_files", lambda: "others")
    assert not is_restored(stdlib.copy, X)


def test_another_process_restores_it_until_the_text_changes(tmp_path):
    script = tmp_path / "script.py"
    for type_, expected in [("float32", "False"), ("float32", "True"), ("float16", "False")]:
        script.write_text(
            "from test_frontend_cache import X, is_restored, np, stdlib\n"
            f"def f(v):\n    w: np.{type_} = v\n    return v + w\n"
            "print(is_restored(stdlib.map, f, X))"
        )
        paths = os.pathsep.join(filter(None, [os.path.dirname(__file__), os.environ.get("PYTHONPATH")]))
        run = subprocess.run(
            [sys.executable, script], env=os.environ | {"PYTHONPATH": paths}, capture_output=True
        )
        assert run.stdout.decode().strip() == expected, run.stderr.decode()


@pytest.mark.gpu
def test_a_restored_kernel_runs():
    x = fc.ones(100_000, np.int64, "cuda")
    for _ in range(2):
        _with_options.cache_clear()
        assert stdlib.scan(x, lambda a, b: a + b + 1)[-1].item() == 199_999


def test_a_restored_message_quotes_the_current_text():
    def restored_and_quoted(text):
        f = fc.from_source(text, "f").__wrapped__
        plan, _ = stdlib.map._plan((f, X.astype(np.uint8), 3), {}, "default", True, "sm_90")
        kernel = plan.launches[0].kernel.with_options()
        variant, _ = kernel._variants.specialize(
            kernel._bind(plan.launches[0].args, {}), plan.target, needs_ir=False
        )
        place = variant.program.messages[0].trace[0]
        assert place.file == f.__code__.co_filename
        return variant.job.source is None, place.line, place.text

    text = "def f(a, b):\n    return a + b"
    assert restored_and_quoted(text) == (False, 2, "    return a + b")
    assert restored_and_quoted("\n" + text)[1:] == (3, "    return a + b")
    assert restored_and_quoted(text + "  # sum")[1:] == (2, "    return a + b  # sum")
    add = lambda a, b: a + b  # noqa: E731
    assert [is_restored(stdlib.map, add, X.astype(np.uint8), 3) for _ in range(2)] == [False, True]


def test_an_unchecked_function_has_its_own_entry():
    def add(a, b):
        return a + b

    is_restored(stdlib.map, add, X.astype(np.uint8), 3)
    fc.unchecked(add)
    assert [is_restored(stdlib.map, add, X.astype(np.uint8), 3) for _ in range(2)] == [False, True]
