"""Parts of forgec are imported on first use. Each test needs a process in which none has been used yet."""

import os
import subprocess
import sys

import pytest


@pytest.fixture
def run(tmp_path):
    def run(text):
        (script := tmp_path / "script.py").write_text(
            "import forgec as fc\nfrom forgec import stdlib\n" + text
        )
        environment = os.environ | {"FORGEC_DEVICE": "cpu"}
        done = subprocess.run([sys.executable, script], capture_output=True, text=True, env=environment)
        assert done.returncode == 0 and not done.stderr, done.stderr

    return run


def test_parts_load_late_and_outdate_no_compiled_code(run):
    run("""
import sys
from forgec.frontend.interface import registry

parts = "array.functions array.fusion array.gradients numpy stdlib.sorting stdlib.tile tuning".split()
assert not [part for part in parts if f"forgec.{part}" in sys.modules]
assert "grad" in dir(fc) and "scan" in dir(stdlib) and not hasattr(stdlib, "scna")

generation = registry.generation
from forgec import *
from forgec.stdlib import *
import forgec.numpy

assert not [part for part in parts if f"forgec.{part}" not in sys.modules]
assert registry.generation == generation
""")


def test_threads_can_be_the_first_to_use_each_part(run):
    run("""
import threading
import numpy as np

x = fc.to_device(np.zeros((2, 3)))
uses = [lambda: x[0], lambda: np.transpose(x), lambda: fc.grad, lambda: stdlib.fuse, lambda: stdlib.sort]
threads = [threading.Thread(target=use) for use in 2 * uses]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
""")


def test_a_function_is_pure_before_the_names_that_it_reads_are_loaded(run):
    run("""
from forgec.array.fusion.purity import Guards

assert "scan" not in vars(stdlib)
assert Guards(lambda x: stdlib.scan(x), lambda value: None).hold()
""")


@pytest.mark.full
def test_torchs_graph_is_joined_without_naming_a_gradient_function(run):
    pytest.importorskip("torch")
    run("""
import torch

x = torch.ones(3, requires_grad=True)
stdlib.cumsum(x).sum().backward()
assert x.grad.tolist() == [3, 2, 1]
""")
