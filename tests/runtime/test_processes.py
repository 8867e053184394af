"""Copies, pickles, forks and the end of a process."""

import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import forgec as fc
from forgec import stdlib

DUPLICATES = [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]

SCRIPT = """
import atexit, os, threading
import numpy as np
import forgec as fc

@fc.kernel
def fill(x, value):
    x[fc.global_idx()] = value

def report(value):
    x = np.zeros(4096, np.int64)
    for _ in range(12):
        fill[64, 64](x, value)
    print(x.sum() // len(x), flush=True)
"""


def run_script(tmp_path, ending):
    (path := tmp_path / "script.py").write_text(SCRIPT + ending)
    return subprocess.run([sys.executable, path], capture_output=True, text=True, check=True).stdout.split()


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_of_a_kernel_reads_the_same_names(device, duplicate):
    out, value = fc.zeros(1, np.int64), 1

    def store(n: fc.Const[int] = 0):
        out[0] = value

    kernels = duplicate(fc.kernel(store)), duplicate(fc.autotune([{"n": 1}], quiet=True)(store))
    fused = duplicate(stdlib.fuse(lambda x: x + value))
    for value, kernel in enumerate(kernels, 2):
        kernel[1, 1]()
        assert out.item() == value and fused(out).item() == 2 * value


@pytest.mark.parametrize("duplicate", DUPLICATES)
def test_what_holds_a_device_or_a_target_can_be_duplicated(device, duplicate):
    assert duplicate(device) is device
    generator = stdlib.random.Generator(7)
    generator.uniform(size=4)
    assert_array_equal(duplicate(generator).uniform(size=4).numpy(), generator.uniform(size=4).numpy())
    compiled = stdlib.copy.compile(np.ones(4), target="sm_90")
    assert duplicate(compiled).ptx == compiled.ptx


@pytest.mark.parametrize("duplicate", DUPLICATES)
@pytest.mark.parametrize("cls", [fc.Stream, fc.Event, fc.Graph])
def test_the_drivers_objects_are_never_duplicated(device, duplicate, cls):
    with pytest.raises(TypeError, match=f"fc.{cls.__name__} cannot be pickled or copied"):
        duplicate(cls())


def test_work_may_start_after_the_main_thread_has_ended(tmp_path):
    ending = """
atexit.register(report, 2)
threading.Thread(target=lambda: (threading.main_thread().join(), report(1))).start()
"""
    assert run_script(tmp_path, ending) == ["1", "2"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_launches_on_the_cpu(tmp_path):
    ending = """
report(1)
if os.fork() == 0:
    report(2)
    report(3.0)
    os._exit(0)
os.wait()
report(4)
"""
    assert run_script(tmp_path, ending) == ["1", "2", "3", "4"]
