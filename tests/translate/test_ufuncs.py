"""`vectorize` with `target="cuda"`."""

import numpy as np
import pytest

import forgec as fc
from forgec import stdlib

PROGRAM = """
import numpy as np
from numba import cuda, float32, float64, uint8, vectorize

@cuda.jit(device=True)
def square(x):
    return x * x

@vectorize([float32(float32, float32), "f8(f8, f8)"], target="cuda")
def raised(x, y):
    return square(x) + float32(y)

@cuda.vectorize(["uint8(uint8, uint8)"])
def mean(x, y):
    return (x + y) // uint8(2)

rows = np.arange(6, dtype=np.float32).reshape(2, 3)
on_host = raised(rows, rows[0])
there = raised(cuda.to_device(rows.astype(float)), 1)
before = there[1, 2]
raised(there, 0.5, out=there)
means = mean(np.uint8([200, 1]), 250)
"""


def test_a_translated_ufunc(execute):
    found = execute(PROGRAM)
    rows = found["rows"]
    assert found["on_host"].dtype == np.float32 and found["on_host"].tolist() == (rows**2 + rows[0]).tolist()
    assert found["before"] == 26 and found["there"].numpy().tolist() == ((rows**2 + 1) ** 2 + 0.5).tolist()
    assert found["means"].tolist() == [225, 125]


def test_outputs_and_refusals(device):
    double = stdlib.ufunc({(np.int32,): np.float32})(lambda x: 2 * x)
    x, host, there = np.arange(3, dtype=np.int32), np.zeros(3, np.float32), fc.zeros(6, np.float32)
    assert double(x, out=host) is host and host.tolist() == [0, 2, 4]
    double(x, out=there[::2], stream=fc.Stream())
    assert there.tolist() == [0, 0, 2, 0, 4, 0]
    with pytest.raises(TypeError, match=r"takes \(int32\), not \(float32\)"):
        double(host)
    with pytest.raises(ValueError, match="`out` must be float32"):
        double(x, out=x)
