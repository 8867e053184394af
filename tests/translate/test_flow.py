"""Device arrays, followed through host code."""

import numpy as np
import pytest

HEAD = """
import dataclasses, functools, types
import numpy as np
from numba import cuda

def new():
    return cuda.to_device(np.arange(2.0))
"""
ROUTES = {
    "generator": "def each():\n    yield new()\nfor a in each(): pass",
    "yield from": "def each():\n    yield from [new()]\na = next(each())",
    "dict": "a = dict(x=new())['x']",
    "items": "for _, a in {'x': new()}.items(): pass",
    "values": "a, = {'x': new()}.values()",
    "extend": "items = []\nitems.extend([new()] * 2)\na = items[1]",
    "map": "a, b = map(cuda.to_device, np.zeros((2, 2)))",
    "dataclass": "@dataclasses.dataclass\nclass State:\n    n: int\n    x: object\na = State(1, new()).x",
    "namespace": "a = types.SimpleNamespace(x=new()).x",
    "property": "class State:\n    @property\n    def x(self): return new()\na = State().x",
    "lambda": "same = lambda x: x\na = same(new())",
    "rest": "def first(*arrays): return arrays[0]\na = first(new())",
    "spread": "def second(x, y): return y\na = second(*(0, new()))",
    "default": "def given(x=new()): return x\na = given()",
    "setattr": "class State: pass\ns = State()\nfor name in 'x': setattr(s, name, new())\na = s.x",
    "getattr": "class State: pass\ns = State()\ns.x = new()\nfor name in 'x': a = getattr(s, name)",
    "partial": "def same(x): return x\nfunctools.partial(same, new())\na = same(eval('new()'))",
}


@pytest.mark.parametrize("route", ROUTES)
def test_an_element_is_read_at_once(execute, route):
    assert execute(f"{HEAD}{ROUTES[route]}\nbefore = a[0]\na[0] = 7\n")["before"] == 0


def test_unpacking_reads_at_once(execute):
    assert execute(f"{HEAD}a = new()\nlow, high = a\na[1] = 7\n")["high"] == 1


def test_to_device_shares_a_device_array(execute):
    text = (
        "def fill(x):\n    x = cuda.to_device(x)\n    x[0] = 7\na, b = new(), np.zeros(1)\nfill(a)\nfill(b)\n"
    )
    found = execute(HEAD + text)
    assert (found["a"].tolist(), found["b"].tolist()) == ([7, 1], [0])


def test_to_device_of_a_host_array_stays_plain(port):
    assert "\nx = fc.to_device(x)\n" in port(f"{HEAD}x = np.zeros(1)\nx = cuda.to_device(x)\n")[1]


def test_order_and_configure(execute):
    text = "@cuda.jit\ndef k(a):\n    a[0, cuda.grid(1)] = 3\n"
    text += "a = new().reshape(1, 2, order='C')\nk.configure(1, 2)(a)\n"
    assert execute(HEAD + text)["a"].tolist() == [[3, 3]]


@pytest.mark.parametrize("use", ["split(1)", "flags", "ravel('F')", "reshape(1, 2, order='F')"])
def test_what_an_array_lacks_is_reported(port, use):
    status, _, report = port(f"{HEAD}new().{use}\n")
    assert status == 1
    assert "main.py:7: " in report


@pytest.mark.parametrize(
    "items", ["[*a]", "sorted(a, key=abs)", "[x for _, x in enumerate(a, 1)]", "(lambda *x: x)(*a)"]
)
def test_iterating_reads_at_once(execute, items):
    assert list(execute(f"{HEAD}a = new()\nitems = {items}\na[1] = 7\n")["items"]) == [0, 1]


def test_an_updated_index_is_evaluated_once(execute):
    assert execute(f"{HEAD}a, places = new(), iter([0, 1])\na[next(places)] += 5\n")["a"].tolist() == [5, 1]


def test_mapped_arrays_have_the_copying_methods(execute):
    text = "a = cuda.managed_array(2)\na.copy_to_device(new())\nb = a.copy_to_host()\na[0] = 7\n"
    assert execute(HEAD + text)["b"].tolist() == [0, 1]


@pytest.mark.parametrize(
    "use", ["np.asarray(a)", "np.copy(a)", "np.unique(a)", "np.concatenate([a[:1], a[1:]])", "ravel(a=a)"]
)
def test_numpy_gets_a_copy_on_the_host(execute, use):
    found = execute(f"{HEAD}from numpy import ravel\na = new()\nb = {use}\na[1] = 7\n")["b"]
    assert type(found) is np.ndarray and found.tolist() == [0, 1]


def test_new_device_arrays_are_clear(execute):
    text = "for _ in range(3):\n    a, b = cuda.device_array(2), cuda.device_array_like(new())\n"
    text += "    seen = a[1], b[1]\n    a[1] = b[1] = 7\n    del a, b\n"
    assert execute(HEAD + text)["seen"] == (0, 0)


def test_a_devices_name_is_text_and_its_counts_divide(execute, device):
    text = "gpu = cuda.get_current_device()\nname = gpu.name\n"
    text += "found = name.decode(), str(name, 'utf-8'), 0 % gpu.ASYNC_ENGINE_COUNT\n"
    assert execute(HEAD + text)["found"] == (device.model, device.model, 0)


def test_an_external_stream_is_a_stream(execute):
    text = "@cuda.jit\ndef k(a):\n    a[0] = 7\na, owner = new(), cuda.stream()\n"
    text += "stream = cuda.external_stream(owner.handle.value)\nk[1, 1, stream](a)\nstream.synchronize()\n"
    found = execute(HEAD + text)
    assert found["a"].tolist() == [7, 1] and found["stream"].handle == found["owner"].handle


def test_a_name_that_is_decoded_only_if_need_be_stays(port):
    line = "name = name.decode() if isinstance(name, bytes) else name\n"
    assert line in port(f"{HEAD}name = cuda.get_current_device().name\n{line}")[1]
