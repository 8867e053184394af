"""Kernels from wherever Python code can live."""

import importlib.util
import os
import subprocess
import sys

import pytest

import forgec as fc

MODULE = """\
import numpy as np
import forgec as fc

def helper():
    größe: np.int16 = 300  # é
    return größe

@fc.kernel
def kernel(out):
    if len(out):
        out[0] = helper() + len('''a
b''')

@fc.kernel
def broken(out):
    größe = 1; out[0] = größe + missing
"""


def result(kernel, *args):
    out = fc.zeros(1, int)
    kernel[1, 1](out, *args)
    return out.item()


def load(path, data):
    path.write_bytes(data)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize(
    "data",
    [
        MODULE.encode(),
        MODULE.replace("\n", "\r\n").encode(),
        MODULE.replace("\n", "\r").encode(),
        MODULE.replace("    ", "\t").encode(),
        MODULE.encode("utf-8-sig"),
        f"# coding: latin-1\n{MODULE}".encode("latin-1"),
        f"\f\n# \u2028\n{MODULE}".rstrip().encode(),
        f"from __future__ import annotations\n{MODULE}".encode(),
    ],
    ids=["plain", "crlf", "cr", "tabs", "bom", "latin-1", "odd breaks", "postponed annotations"],
)
def test_files(device, tmp_path, data):
    module = load(tmp_path / "módulo.py", data)
    assert result(module.kernel) == 303
    with pytest.raises(fc.CompileError) as caught:
        result(module.broken)
    _, line, caret = str(caught.value).split("\n")[:3]
    assert caret.index("^") == line.index("missing") and caret.strip() == "^" * len("missing")


@pytest.mark.parametrize("text", [MODULE, "\ufeff" + MODULE.replace("\n", "\r\n").replace("    ", "\t")])
def test_from_source(device, text):
    assert result(fc.from_source(text, "kernel")) == 303


def test_from_indented_source_with_no_imports(device):
    assert result(fc.from_source("\n    def 核(out):\n        out[0] = math.sqrt(np.int8(9))", "核")) == 3


def test_an_edit_after_the_import_does_no_harm(device, tmp_path):
    module = load(path := tmp_path / "edited.py", MODULE.encode())
    path.write_text(MODULE.replace("300", "400"), encoding="utf-8")
    assert result(module.kernel) == 303
    assert result(load(path, MODULE.replace("300", "5000").encode()).kernel) == 5003
    assert result(module.kernel.with_options(math="strict")) == 303


@pytest.mark.parametrize(
    ("old", "new"), [("300", "400"), ("+", "-"), ("np.int16", "np.uint8"), ("def", "\ndef")]
)
def test_the_new_text_of_a_helper_never_runs(device, tmp_path, monkeypatch, old, new):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    text = "import numpy as np\ndef helper(n):\n    k: np.int16 = n + 300\n    return k\n"
    helper = load(path := tmp_path / "helpers.py", text.encode()).helper
    path.write_text(text.replace(old, new))
    os.utime(path, (later := path.stat().st_mtime + 5, later))

    @fc.kernel
    def kernel(out, n):
        out[0] = helper(n)

    with pytest.raises(fc.CompileError, match="changed after it was imported"):
        result(kernel, 0)


@fc.kernel
def apply(out, function):
    out[0] = function(10)


def test_lambdas_on_one_line(device):
    functions = lambda x: x + 1, lambda x: x + 2, (lambda k: lambda x: x * k)(3), lambda x, f=lambda: 4: f()
    constants = lambda x: 5, lambda x: 6
    assert [result(apply, function) for function in functions + constants] == [11, 12, 30, 4, 5, 6]


class Model:
    __bias = 2

    def __init__(self, gain):
        self.__gain = gain

    @staticmethod
    @fc.kernel
    def indented(out):
        """A docstring
that is indented less than its function."""  # fmt: skip
        out[0] = 1

    def __call__(self, x):
        __scaled = self.__gain * x
        return __scaled + Model.__bias


def test_classes(device):
    assert result(Model.indented) == 1
    assert [result(apply, f) for f in (Model(2), Model(3).__call__)] == [22, 32]


def test_asserts_that_pytest_rewrote(device):
    @fc.kernel
    def kernel(out, n):
        for i in range(n):
            assert i < 3 and all(k >= 0 for k in range(i)), f"{i} is too many"
            if i:
                assert n
            else:
                continue
            out[0] += 1
        assert (
            n > 0  # over several lines
        )

    assert result(kernel, 3) == 2
    with pytest.raises(fc.KernelError, match="3 is too many"):
        result(kernel, 4)


def test_no_source():
    with pytest.raises(fc.CompileError, match="fc.from_source"):
        fc.kernel(eval("lambda: None")).compile(target="sm_90")


NOTEBOOK = """
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
for cell in (
    "import numpy as np, forgec as fc; import math; out = fc.zeros(1, int)",
    "def helper(): return 1",
    "%time pass\\n@fc.kernel\\ndef k(out):\\n    out[0] = helper() + math.floor(np.sqrt(out.size))",
    "k[1, 1](out); assert out.item() == 2",
    "helper = lambda: 5\\nk[1, 1](out)\\nassert out.item() == 6",
    "import math\\n@fc.kernel\\ndef k(out):\\n    out[0] = math.floor(7.5)\\nk[1, 1](out)",
    "assert out.item() == 7",
    "import asyncio\\nawait asyncio.sleep(0)\\ndef f(out):\\n    out[0] = 8\\nfc.kernel(f)[1, 1](out)",
    "assert out.item() == 8",
):
    shell.run_cell(cell, store_history=True).raise_error()
"""


@pytest.mark.full
def test_notebook_cells(device, tmp_path):
    pytest.importorskip("IPython")
    environment = os.environ | {"IPYTHONDIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", NOTEBOOK], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
