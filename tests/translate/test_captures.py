"""What a function with a signature takes from around it."""

import types

import numpy as np
import pytest

import forgec as fc

HEAD = "import numpy as np\nimport numba\nfrom numba import cuda\nout = np.zeros((2, 1))\nif True:"


def test_a_signature_made_in_a_loop(execute):
    text = """
    def body(a, x):
        a[0] = x
    kernels = [cuda.jit(numba.void(numba.f8[:], t))(body) for t in (numba.f8, numba.i4)]
    for kernel, row in zip(kernels, out):
        kernel[1, 1](row, 2.5)
    """
    assert execute(HEAD + text)["out"].tolist() == [[2.5], [2]]


def test_variables_are_read_at_the_definition(execute):
    text = """
    kernels, offset, i = [], 10, 0
    for t, scale in ((numba.f8, 1), (numba.i4, 3)):
        @cuda.jit("f8(f8)", device=True)
        def scaled(x):
            return x * scale
        @cuda.jit(numba.void(numba.f8[:], t))
        def kernel(a, x):
            i = cuda.grid(1)
            a[i] = scaled(t(x)) + offset
        kernels.append(kernel)
    offset, i = 20, 1
    kernels[0][1, 1](out[0], 2.5)
    kernels[1][1, 1](out[1], 2.5)
    """
    assert execute(HEAD + text)["out"].tolist() == [[12.5], [16]]


def test_an_njit_helper_keeps_its_signature(device):
    int32, uint8 = (types.SimpleNamespace(name=name) for name in ("int32", "uint8"))
    helper = type("CPUDispatcher", (), {"__module__": "numba.core.registry", "_can_compile": False})()
    helper.py_func = lambda n: n + n + 0.5
    helper.nopython_signatures = [types.SimpleNamespace(return_type=int32, args=(uint8,))]

    @fc.kernel(ported=True)
    def kernel(out):
        out[0] = helper(456)

    out = fc.zeros(1, np.float64)
    kernel[1, 1](out)
    assert out.tolist() == [400]


@pytest.mark.parametrize(
    "wrapper",
    [
        "def jit(*args, **options): return cuda.jit(*args, **options)",
        "jit = cuda.jit if True else None",
        "jit = functools.partial(cuda.jit, fastmath=True)",
    ],
)
def test_a_wrapper_of_jit_works_but_its_signatures_are_reported(execute, port, wrapper):
    text = f"import functools\n{HEAD} pass\n{wrapper}\n@jit\ndef k(a, n): a[0] = n\nk[1, 1](out[0], 2.5)\n"
    assert execute(text)["out"][0] == 2.5
    status, _, report = port(text.replace("@jit", "@jit('void(f8[:], i4)')"))
    assert status == 1 and "main.py:8: this signature" in report
