"""Copies, pickles, forks and the end of a process."""

import copy
import gc
import linecache
import os
import pickle
import subprocess
import sys
import weakref
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from stand_in import StandInDevice

import forgec as fc
from forgec import stdlib
from forgec.backends import mailbox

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


@fc.kernel
def add(x, step):
    x[fc.global_idx()] += step


def test_a_launch_can_be_pickled(device, warm):
    def closure(x, step, n: fc.Const[int] = 1):
        add(x, step * n)

    x, local = fc.zeros(32, np.int64), fc.kernel(closure)
    tuned = fc.autotune([{"n": 1}], quiet=True)(local)
    for is_warm in (False, True):
        for kernel in (add, local, tuned):
            for launch in (lambda k: k[1, 32], lambda k: k.forall(32)):
                if is_warm and kernel is not tuned:
                    warm(lambda: launch(kernel)(x, 0))  # noqa: B023
                ForkingPickler.loads(ForkingPickler.dumps(launch(kernel)))(x, 1)
    assert x.numpy().tolist() == [12] * 32


@pytest.mark.parametrize(
    ("target", "suffix", "start"),
    [("sm_90", ".PTX", b"//"), ("cpu", ".o", (b"\x7fELF", b"\xcf\xfa")), ("cpu", ".ll", b"; ModuleID")],
)
def test_a_saved_file_holds_what_its_suffix_says(tmp_path, target, suffix, start):
    compiled = add.compile(np.zeros(1), 1, target=target)
    compiled.save(path := tmp_path / f"add{suffix}")
    assert path.read_bytes().startswith(start)
    for other in (".cubin", ".spv", ".bc", ".ptx" if target == "cpu" else ".o"):
        with pytest.raises(ValueError, match=f"cannot be saved as {other}"):
            compiled.save(tmp_path / f"add{other}")
    assert list(tmp_path.iterdir()) == [path]


def checking(n):
    return fc.from_source(f"def check(x):\n    assert x[0], 'check {n}'", "check")


def test_a_dropped_kernel_leaves_nothing_behind(device, warm, monkeypatch):
    monkeypatch.setattr(mailbox, "_MOST_DROPPED", 0)
    x, kernel = fc.ones(1), checking(1)
    warm(lambda: kernel[1, 1](x))  # noqa: F821
    ((variant,),) = kernel._variants.by_key.values()
    number, file = variant._sender.number, kernel._function.__code__.co_filename
    parts = list(map(weakref.ref, (kernel, kernel._function.__code__, variant)))
    del kernel, variant
    fc.synchronize()
    gc.collect()
    gc.collect()
    checking(2)[1, 1](x)
    assert [part() for part in parts] == [None] * 3
    assert number not in mailbox._messages and file not in linecache.cache


def test_unread_mail_keeps_the_messages_of_its_own_device_only(monkeypatch):
    monkeypatch.setattr(mailbox, "_MOST_DROPPED", 0)
    devices = unread, idle = StandInDevice(), StandInDevice()
    unread.mailbox._words[mailbox.LOG] = 1
    numbers = {}
    for each in devices:
        sender = mailbox.Sender([])
        sender.outlive(set(), each)
        numbers[each] = sender.number
        del sender
    mailbox.Sender([])
    assert numbers[unread] in mailbox._messages and numbers[idle] not in mailbox._messages
    unread.mailbox._words[mailbox.LOG] = 0
    mailbox.Sender([])
    assert numbers[unread] not in mailbox._messages


def test_a_graph_keeps_the_messages_of_a_dropped_kernel(device, monkeypatch):
    monkeypatch.setattr(mailbox, "_MOST_DROPPED", 0)
    x, kernel = fc.ones(1), checking(3)
    kernel[1, 1](x)
    with fc.Graph() as graph:
        kernel[1, 1](x)
    del kernel
    gc.collect()
    checking(4)[1, 1](x)
    x[0] = 0
    with pytest.raises(fc.KernelError, match="check 3"):
        graph.replay()
        fc.synchronize()


@pytest.mark.full
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_stays_flat(tmp_path):
    ending = """
import gc
from forgec.backends import mailbox
os.environ["FORGEC_CACHE_BYTES"], mailbox._MOST_DROPPED = "0", 8
for n in range(300):
    text = f"def k(x):\\n    assert x[0] >= 0\\n    x[0] += {n}"
    fc.from_source(text, "k")[1, 1](np.zeros(1))
    if n % 10 == 9:
        gc.collect()
        print(int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE"))
"""
    sizes = list(map(int, run_script(tmp_path, ending)))
    assert (sizes[-1] - sizes[-21]) / 200 < 8_000


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_while_other_threads_compile(tmp_path):
    ending = """
import itertools, signal
os.environ["FORGEC_CACHE_BYTES"] = "0"
numbers, begun, done = itertools.count(), threading.Semaphore(0), threading.Event()

def compile_one():
    kernel = fc.from_source(f"def k(x):\\n    x[0] = {(n := next(numbers))}", "k")
    begun.release()
    kernel[1, 1](x := np.zeros(1))
    assert x[0] == n and kernel.compile(x, target="sm_90").ptx

def keep_compiling():
    while not done.is_set():
        compile_one()

threads = [threading.Thread(target=keep_compiling) for _ in range(2)]
for thread in threads:
    thread.start()
for _ in range(5):
    begun.acquire()
    if os.fork() == 0:
        signal.alarm(60)
        begun = threading.Semaphore(0)
        compile_one()
        os._exit(0)
    print(os.wait()[1], flush=True)
done.set()
"""
    assert run_script(tmp_path, ending) == ["0"] * 5


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_renews_the_locks_that_its_fork_held(tmp_path):
    ending = """
from unittest import mock
from forgec import forks

forks.postponed.also_hold(lock := mock.Mock())
report(1)
if child := os.fork():
    os.wait()
print(*(call[0] for call in lock.method_calls), flush=True)
(thread := threading.Thread(target=report, args=(2.0,))).start()
thread.join()
if not child:
    os._exit(0)
"""
    assert run_script(tmp_path, ending) == ["1", "acquire", "_at_fork_reinit", "2", "acquire", "release", "2"]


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


def test_an_unread_failure_fails_the_process(tmp_path):
    # It leaves in the mailbox what a GPU's thread would, after the last wait.
    ending = """
from forgec.backends import mailbox
from forgec.ir.messages import Message
sender = mailbox.Sender([Message(("the last words",), ())])
fc.devices()[-1].mailbox._words[mailbox.FAILURE] = sender.number << 32
"""
    (path := tmp_path / "script.py").write_text(
        "import atexit\natexit.register(print, 'later handlers run')\n" + SCRIPT + ending
    )
    done = subprocess.run([sys.executable, path], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "later handlers run\n")
    assert "unread KernelError: the last words" in done.stderr
