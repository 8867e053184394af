"""A routine computes what Python does, whether it is interpreted or compiled."""

import operator
import sys
import threading

import numpy as np
import pytest
from cuda_stand_in import run
from hypothesis import given
from hypothesis import strategies as st

import forgec as fc
from forgec.backends import spares
from forgec.runtime import integers
from forgec.runtime.launcher import allocation, native, objects
from forgec.runtime.launcher.launches import Submission
from forgec.runtime.launcher.routine import Routine
from forgec.runtime.launcher.values import Number

OPERATIONS = [
    *(getattr(operator, name) for name in "add sub mul floordiv mod and_ or_ xor lt le gt ge".split()),
    integers.minimum,
    integers.maximum,
    integers.equal,
    lambda a, b: integers.select(a & 1, a, b),
    lambda a, b: a << (b & 15),
    lambda a, b: a >> (b & 127),
    lambda a, b: abs(a).bit_length() - (-b).bit_length(),
    lambda a, b: 1000 // b + 1000 % b,
]


def recorded(function, count):
    """A launcher that takes `count` ints, and gives a tuple of ints."""
    r = Routine()
    words, _ = objects.arguments(r, (0,) * count, {})
    return r.finish(objects.new_integers(r, function(*map(objects.integer, words))))


def test_words_mean_what_ints_do():
    def results(a, b):
        return tuple(operation(a, b) for operation in OPERATIONS)

    interpreted, compiled = recorded(results, 2), recorded(results, 2)
    compiled.compile()
    numbers = st.integers(-4, 4) | st.integers(-(2**31), 2**31)

    @given(numbers, numbers)
    def check(a, b):
        expected = results(a, b) if b else NotImplemented
        assert interpreted.attempt(a, b) == compiled.attempt(a, b) == expected

    check()
    assert interpreted.attempt(-(2**63), -1)[3] == -(
        2**63
    )  # It wraps around, where the processor would trap.
    assert interpreted.attempt(1, "2") is interpreted.attempt(1) is NotImplemented


def test_a_hot_launcher_is_compiled_in_another_thread(monkeypatch):
    threads, compile_ = [], native.Launcher.compile
    monkeypatch.setattr(
        native.Launcher, "compile", lambda self: threads.append(threading.current_thread()) or compile_(self)
    )
    launcher = recorded(lambda a: [a + 1], 1)
    code = launcher[:8]
    assert all(launcher.attempt(n) == (n + 1,) for n in range(2 * native.HOT_CALLS))
    (thread,) = threads
    thread.join()
    assert thread is not threading.current_thread() and launcher[:8] != code and launcher.attempt(1) == (2,)


def test_the_launcher_that_fits_moves_to_the_front():
    launchers = [recorded(lambda *words: [sum(words)], count) for count in (1, 2, 3)]
    last, call = launchers[2], native.first_of(launchers, lambda *args: "general")
    assert call(1, 2, 3) == (6,) and launchers[0] is last
    assert [call(1), call(1, 2), call()] == [(1,), (3,), "general"]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_declines_but_an_interrupt_is_raised(error):
    def fail(value):
        raise error

    r, value = Routine(), object()
    (word,), _ = objects.arguments(r, (None,), {})
    launcher = r.finish(objects.call(r, fail, objects.new_tuple(r, [word])))
    count = sys.getrefcount(value)
    try:
        assert launcher.attempt(value) is NotImplemented and error is ValueError
    except KeyboardInterrupt:
        assert error is KeyboardInterrupt
    assert sys.getrefcount(value) == count


def test_stages_with_computed_shapes_and_numbers(device):
    @fc.kernel
    def ramp(out, start, step):
        if (i := fc.global_idx(0)) < len(out):
            out[i] = start + i * step

    @fc.kernel
    def put(count, value):
        count[()] = value

    count, out = fc.zeros((), np.int64), fc.zeros(5, np.float64)
    first, second = put._launch((1, 1), (count, 1), {}), ramp._launch((1, 8), (out, 1, 0.5), {})
    r = Routine()
    words, _ = objects.arguments(r, (0,), {})
    submission = Submission(r, first.queue, fc.frontend.interface.registry.generation)
    counter = submission.new_count(count)
    submission.add(first, {1: counter, 2: Number(2 * objects.integer(words[0]))}, (1, 1, 1))
    submission.submit()
    length = submission.read_count()
    result, array = allocation.new_array(r, first.queue, out, [length])
    step = length.apply("fdiv", r.word(1).to_float(), length.to_float())
    submission.add(second, {1: array, 2: Number(length), 3: Number(step, True)}, (-(-length // 8), 1, 1))
    submission.submit()
    launcher = r.finish(result)
    for n in (1, 4, 64):
        made = launcher.attempt(n)
        assert type(made) is fc.Array and made.array_type == out.array_type
        assert made.tolist() == (2 * n + np.arange(2 * n) / (2 * n)).tolist()
    assert launcher.attempt(0) is launcher.attempt(-1) is NotImplemented


@given(st.integers(1, 2**13) | st.integers(1, 2**24))
def test_a_size_class_is_the_smallest_that_holds_a_size(size):
    index = spares.size_class(size)
    assert (spares.capacity(index - 1) if index else 0) < size <= spares.capacity(index) < 1.25 * size + 512


def test_new_arrays_take_spare_blocks_of_nearby_sizes(tmp_path):
    script = """
        from forgec.runtime.launcher import allocation, objects
        from forgec.runtime.launcher.routine import Routine

        device, example, r = fc.default_device(), fc.empty((2, 4), np.float32), Routine()
        (rows,), _ = objects.arguments(r, (0,), {})
        array, _ = allocation.new_array(r, device.default_queue, example, [objects.integer(rows), 4])
        new, used = r.finish(array).attempt, device.used_bytes()
        pointer = new(330).pointer
        calls()
        for n in range(321, 385):
            x = new(n)
            assert (x.pointer, x.shape, x.strides, x.owner.size) == (pointer, (n, 4), (16, 4), 16 * n)
            del x
            assert fc.empty(4 * n, np.float32).pointer == pointer
        assert not calls() and device.used_bytes() == used
        assert len({x.pointer for x in [new(330) for _ in range(50)]}) == 50

        x, stream = new(330), fc.Stream()
        put[1, 1, stream](x[0], 1)
        pointer = x.pointer
        calls()
        del x
        assert [(call.stream, call.object) for call in calls("cuMemFreeAsync")] == [(stream.handle, pointer)]
    """
    run(tmp_path, script)
