"""The HIP device, through hip-python, against a stand-in for the runtime."""

import importlib.util
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from tools import need, need_rocm

PRELUDE = """
import ctypes, numpy as np, forgec as fc
libc = ctypes.CDLL(None)
libc.setvbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None, 2, 0)

@fc.kernel(checks=False)  # The stand-in takes the second parameter for the value.
def put(x, value):
    x[0] = value
"""


@pytest.fixture(scope="module")
def on_hip(tmp_path_factory):
    need_rocm()
    need(importlib.util.find_spec("hip") and shutil.which("cc"), "hip-python and a C compiler")
    folder = tmp_path_factory.mktemp("hip")
    source = Path(__file__).with_name("hip_stand_in.c")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", source, "-o", folder / "libamdhip64.so"], check=True
    )

    def run(text, **more):
        (folder / "script.py").write_text(PRELUDE + textwrap.dedent(text))
        variables = os.environ | {"LD_LIBRARY_PATH": str(folder), "FORGEC_DEVICE": "hip"} | more
        done = subprocess.run(
            [sys.executable, "-u", folder / "script.py"], env=variables, capture_output=True, text=True
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()

    return run


def test_it_finds_the_gpu_that_it_supports(on_hip):
    assert on_hip("""
        from hip import hip
        d = fc.default_device()
        print(d, d.model, d.target, d.sm_count, d.warp_size, put.occupancy(256, fc.zeros(1), 1.0))
        print(hip.hipGetDevice()[1])
    """) == ["hip:1 Stand-in gfx942 304 64 8", "0"]


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ("os.environ['STAND_IN_OLD_GPU_ONLY'] = '1'", "forgec needs one of"),
        ("sys.modules['hip'] = None", "hip-python is missing"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_an_error(on_hip, setting, reason):
    script = f"""
        import os, sys
        {setting}
        try:
            fc.default_device()
        except fc.DeviceError as error:
            print(error)
    """
    (message,) = on_hip(script, FORGEC_DEVICE="", CUDA_VISIBLE_DEVICES="")
    assert reason in message and "FORGEC_DEVICE=cpu" in message


def test_launches_streams_and_graphs(on_hip):
    assert on_hip("""
        x = fc.zeros(2, np.float32)
        put[(2, 3), (4, 5, 6), None, 128](x, np.float32(1.5))
        with fc.Stream():
            put[1, 1](x, np.float32(2.5))
            print(x.numpy())
        with fc.Graph() as graph:
            put[7, 1](x, np.float32(3.5))
        print("captured")
        graph.replay()
        start, end = fc.Event().record(), fc.Event().record()
        print(x.numpy(), start.elapsed_time(end), end.query())
        try:
            put[2**30, 4](x, np.float32(0))
        except ValueError as error:
            print(error)
    """) == [
        "forgec_put[(2, 3, 1), (4, 5, 6), 1, 128]",
        "stream 3 waits for 1",  # Stream 2 has cleared the mailbox.
        "forgec_put[(1, 1, 1), (1, 1, 1), 3, 0]",
        "[2.5 0. ]",
        "captured",
        "stream 1 waits for 3",
        "forgec_put[(7, 1, 1), (1, 1, 1), 1, 0]",
        "[3.5 0. ] 2.5 True",
        "the grid is too large: hip:1 allows 4,294,967,295 threads an axis",
    ]


def test_memory_is_reused_and_given_back(on_hip):
    assert on_hip("""
        device, host = fc.default_device(), fc.pinned(3)
        x = fc.to_device(np.arange(3.0))
        fc.transfer(x, host)
        print(host, device.used_bytes(), device.memory().total - device.memory().free)
        pointer = x.pointer
        del x, host
        print(fc.empty(4).pointer == pointer, device.used_bytes())
        device.trim()
        try:
            fc.empty(2**40)
        except fc.DeviceError as error:
            print(str(error).partition(":")[0])
    """) == ["[0. 1. 2.] 256 256", "True 0", "host free", "free", "out of memory"]
