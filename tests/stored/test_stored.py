"""What a release wrote still opens, whole. README.md says how the files were made."""

import io
import pickle
import pickletools
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from stored import make, structs

import forgec as fc
from forgec import stdlib
from forgec.runtime import pickling, tuning_file
from forgec.stdlib.planning import tables
from forgec.types.dtypes import from_dtype

FOLDER = Path(__file__).with_name("0.1.0")


def for_this_python(pattern):
    path = FOLDER / pattern.format("python{}.{}".format(*sys.version_info))
    if not path.exists():
        pytest.skip("no release wrote this file under this version of Python")
    return path


@pytest.fixture
def data():
    return pickle.loads((FOLDER / "data.pickle").read_bytes())


@pytest.fixture
def code():
    return pickle.loads(for_this_python("code-{}.pickle").read_bytes())


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FORGEC_CACHE_DIR", str(tmp_path))


def test_arrays(data):
    for name, expected in {
        "floats": np.arange(6, dtype=np.float32).reshape(2, 3).T,
        "flags": np.array([True, False]),
        "empty": np.zeros((0, 2), np.complex64),
        "records": np.array([(1, 2.5)], [("a", "i1"), ("b", "f8")]),
        "tuples": np.array([(1, 2.5)], fc.dtype((np.int8, np.float32))),
    }.items():
        assert isinstance(data[name], fc.Array) and data[name].device.name == "cpu"
        assert_array_equal(data[name].numpy(), expected, strict=True)


@pytest.mark.parametrize("cls", [structs.Span, structs.Particle])
def test_arrays_of_structs(device, data, cls):
    array = fc.to_device(data[cls.__name__], device)
    assert array.numpy().tolist() == [(1, 2), (0, 1)] and from_dtype(array.dtype).cls is cls
    assert stdlib.map(lambda v: v.low + v.high, array).numpy().tolist() == [3, 1]


def test_a_generator_goes_on_where_it_stopped(data):
    assert_array_equal(data["generator"].uniform(size=4).numpy(), data["next uniforms"], strict=True)


def test_a_primitive(data):
    assert data["primitive"] is stdlib.scan


def test_public_names_and_results():
    names, results = pickle.loads((FOLDER / "public.pickle").read_bytes())
    assert len(names) > 100
    assert [key for key, value in names.items() if value != getattr(sys.modules[key[0]], key[1])] == []
    assert results["benchmark"].bandwidth == 5 and results["resources"].checks == ()
    assert results["limits"].max_threads == 1024 and results["indices"] == stdlib.indices(4)


def test_kernels(device, code):
    out, count = fc.zeros(1, np.int64), code["count"]
    with pytest.raises(fc.KernelError, match="300 does not fit uint8"):
        count[1, 1](out, 300)
        fc.synchronize()
    count.with_options(checks=False)[1, 1](out, 300)
    assert out.item() == 300 - 256 + 7 + 3
    assert count._options == count.with_options()._options and count._options[:4] == ("strict", 64, 2, True)
    code["shifted"][1, 1](out, 10)
    assert out.item() == 4


def test_functions_of_arrays(device, code):
    x = fc.arange(-2, 4)
    assert (code["energy"](x).item(), code["extent"](x).item()) == (19, (-2, 3))


def test_arrays_of_structs_that_came_by_value(device, code):
    pair, point = (fc.to_device(code[name], device).sum().item() for name in ("pairs", "points"))
    assert (pair, point) == ((0, 2), (44, 2.5))


@pytest.mark.unportable
def test_winners(device, code, cache, monkeypatch):
    shutil.copy(for_this_python("tuning-{}.jsonl"), tuning_file.path())
    monkeypatch.setattr(device, "model", make.MODEL)
    monkeypatch.setattr(tuning_file, "VERSION", "99.0")
    out, cell = fc.zeros(1, np.int64), make.run_cell()
    assert cell["tuned"].winner(out) == code["tuned"].winner(out) == {"n": 2}
    assert cell["tuned_alone"].winner(out) == {"n": 3, "max_threads": 32}
    code["tuned"][1, 1](out)
    assert out.item() == 2
    cell["waste"] = lambda cycles: None
    assert cell["tuned"].winner(out) is None


@pytest.mark.parametrize("path", sorted(FOLDER.glob("tuning-*")), ids=lambda path: path.name)
def test_a_retuned_table(cache, monkeypatch, path):
    shutil.copy(path, tuning_file.path())
    monkeypatch.setattr(tuning_file, "VERSION", "99.0")
    table = tables.changed(tables.shipped("cpu"), tables.recall("cpu"))
    assert (table.map.thread_bytes, table.sort.network_length) == (32, 256)


def modules_in(data):
    """The names of forgec's modules in a row of pickles, and in the pickles that those hold."""
    found, stream = set(), io.BytesIO(data)
    while stream.tell() < len(data):
        for _, value, _ in pickletools.genops(stream):
            if isinstance(value, bytes) and value.startswith((b"\x80\x04\x95", b"\x80\x05\x95")):
                found |= modules_in(value)
            elif isinstance(value, str) and value.partition(".")[0] == "forgec":
                found.add(value.partition(":")[0])
    return found


def test_new_pickles_name_no_new_module(device):
    released = set().union(*(modules_in(path.read_bytes()) for path in FOLDER.glob("*.pickle")))
    data, code = make.samples()
    launches = code["count"][1, 1], code["count"].forall(1), code["tuned"][1, 1], code["tuned"].forall(1)
    assert modules_in(pickle.dumps((data, code, launches))) <= released | {"forgec", "forgec.stdlib"}


def test_a_public_function_is_found_after_its_file_has_moved():
    assert pickling.loads(b"cforgec.intrinsics.moved\nglobal_idx\n." + pickle.dumps([])) is fc.global_idx
