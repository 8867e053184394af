import os
import subprocess
import sys
import textwrap
import threading
from typing import NamedTuple

import numpy as np
import pytest
from support import run

import forgec as fc
from forgec.codegen.llvm import library
from forgec.compiler import cache

pytestmark = pytest.mark.unportable  # The cache holds what LLVM builds.

FLOATS = np.zeros(8, np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    # What a process compiles only once, and what earlier tests' launchers still compile, stays out of it.
    affine_result()
    for thread in threading.enumerate():
        if thread.name == "forgec launcher":
            thread.join()
    monkeypatch.setenv("FORGEC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("FORGEC_CACHE_BYTES", raising=False)
    return tmp_path / "cache"


@pytest.fixture
def builds(monkeypatch):
    """A list that grows whenever LLVM optimises a module."""
    calls, optimize = [], library.optimize
    monkeypatch.setattr(library, "optimize", lambda *args, **kwargs: calls.append(optimize(*args, **kwargs)))
    return calls


def entries(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def affine(x):
    x[fc.thread_idx()] = x[fc.thread_idx()] * x[7] + 3


def affine_result():
    x = np.full(8, 2, np.float32)
    run(fc.kernel(affine), x, block=4)
    return x.tolist()


AFFINE = [7] * 4 + [2] * 4


def test_a_warm_cache_spares_llvm(device, builds):
    assert affine_result() == AFFINE
    assert builds
    builds.clear()
    assert affine_result() == AFFINE
    assert not builds


def test_options_targets_checks_and_versions_have_their_own_entries(folder, monkeypatch):
    def promising(x):
        # Entries are named by their code, and only checked mode tests a promise.
        fc.assume(len(x) % 4 == 0)
        affine(x)

    def ptx(target="sm_90", **options):
        return fc.kernel(**options)(promising).compile(FLOATS, target=target).ptx

    texts = [ptx(), ptx("sm_75"), ptx(math="strict"), ptx(max_threads=64), ptx(lineinfo=True)]
    texts.append(ptx(checks=False))
    with fc.checked():
        texts.append(ptx())
    assert len(set(texts)) == len(entries(folder)) == 7
    monkeypatch.setattr(cache, "_versions", lambda: ("another",))
    assert ptx() == texts[0]
    assert len(entries(folder)) == 8


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: data[:30],
        lambda data: data + b"\0",
        lambda data: data[:-99] + bytes([data[-99] ^ 1]) + data[-98:],
        lambda data: bytes(len(data)),
    ],
)
def test_a_damaged_entry_is_rebuilt(device, folder, damage):
    affine_result()
    whole = {path: path.read_bytes() for path in entries(folder)}
    for path, data in whole.items():
        path.write_bytes(damage(data))
    assert affine_result() == AFFINE
    assert {path: path.read_bytes() for path in entries(folder)} == whole


def test_an_entry_under_another_name_is_not_used(folder):
    cache.fetch(["a"], lambda: b"first")
    cache.fetch(["b"], lambda: b"second")
    one, other = entries(folder)
    data = one.read_bytes()
    one.write_bytes(other.read_bytes())
    other.write_bytes(data)
    assert cache.fetch(["a"], lambda: b"first") == b"first"
    assert cache.fetch(["b"], lambda: b"second") == b"second"


def test_keys_do_not_run_together():
    assert cache.fetch(["ab", "c"], lambda: b"1") == b"1"
    assert cache.fetch(["a", "bc"], lambda: b"2") == b"2"
    assert cache.fetch(["ab", "c"], lambda: b"3") == b"1"


def test_a_folder_that_cannot_be_made(device, folder):
    folder.write_text("a file is in the way")
    assert affine_result() == AFFINE
    assert cache.info().entries == 0


def test_a_read_only_folder_is_still_read(device, folder, builds):
    affine_result()
    folders = [folder, *(path for path in folder.rglob("*") if path.is_dir())]
    for path in folders:
        path.chmod(0o555)
    builds.clear()
    assert affine_result() == AFFINE
    assert not builds
    assert cache.fetch(["new"], lambda: b"code") == b"code"
    for path in folders:
        path.chmod(0o755)


def test_a_full_disk_leaves_nothing_behind(folder):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, before[1]))
    try:
        payload = cache.fetch(["large"], lambda: bytes(5000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert payload == bytes(5000)
    assert entries(folder) == []


def test_the_size_is_bounded_and_what_is_in_use_stays(monkeypatch):
    monkeypatch.setenv("FORGEC_CACHE_BYTES", "160000")
    cache.fetch(["favourite"], lambda: b"kept")
    for number in range(400):
        cache.fetch([str(number)], lambda: bytes(1000))
        assert cache.fetch(["favourite"], lambda: b"built again") == b"kept"
    assert 80_000 < cache.info().size <= 160_000


def test_a_limit_of_zero_turns_it_off(folder, monkeypatch):
    monkeypatch.setenv("FORGEC_CACHE_BYTES", "0")
    assert cache.fetch(["a"], lambda: b"code") == b"code"
    assert not folder.exists()
    monkeypatch.setenv("FORGEC_CACHE_BYTES", "lots")
    with pytest.raises(ValueError, match="FORGEC_CACHE_BYTES"):
        cache.fetch(["a"], lambda: b"code")


def test_clearing_spares_other_files(folder):
    cache.fetch(["a"], lambda: b"code")
    (entry,) = entries(folder)
    notes = entry.with_name("notes.txt")
    notes.write_text("mine")
    assert cache.info()[:3] == (folder, 1, entry.stat().st_size)
    assert cache.clear() == 1
    assert entries(folder) == [notes]


class Left(NamedTuple):
    v: int


class Right(NamedTuple):
    v: int


def test_equal_constants_that_differ_compile_separately(device):
    def describe(out, c: fc.Const[object]):
        if isinstance(c, bool):
            out[0] = 7
        elif isinstance(c, Left):
            out[0] = 8
        elif isinstance(c, Right):
            out[0] = 9
        else:
            out[0] = 1 / (c * out[1])

    cases = (1, 1), (True, 7), (0.0, np.inf), (-0.0, -np.inf), (Left(1), 8), (Right(1), 9)
    for kernel in (fc.kernel(describe), fc.kernel(describe)):
        for constant, expected in cases * 3:
            out = np.ones(2)
            run(kernel, out, constant)
            assert out[0] == expected


PROGRAM = """
    import sys
    import numpy as np
    import forgec as fc

    SCALE = int(sys.argv[1])

    def helper(v):
        return v * SCALE

    @fc.kernel
    def scale(x):
        x[0] = helper(x[0])

    x = fc.to_device(np.array([10]))
    scale[1, 1](x)
    print(x.item())
"""


def start(tmp_path, scale):
    script = tmp_path / "program.py"
    if not script.exists():
        script.write_text(textwrap.dedent(PROGRAM))
    return subprocess.Popen([sys.executable, script, str(scale)], stdout=subprocess.PIPE, env=os.environ)


def test_a_global_that_changes_between_processes(device, tmp_path):
    assert [int(start(tmp_path, scale).communicate()[0]) for scale in (3, 4)] == [30, 40]


@pytest.mark.full
def test_eight_processes_on_one_cold_cache(device, tmp_path, folder):
    processes = [start(tmp_path, 3) for _ in range(8)]
    assert [int(process.communicate()[0]) for process in processes] == [30] * 8
    assert {path.suffix for path in entries(folder)} == {".entry"}
