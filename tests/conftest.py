import collections
import contextlib
import os
import random
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Tests neither read nor fill the user's own cache.
os.environ.setdefault("FORGEC_CACHE_DIR", str(Path(__file__).parents[1] / "build" / "test-cache"))
os.environ.setdefault("FORGEC_VERIFY", "1")  # the IR, after every stage

import forgec as fc
from forgec.errors import LimitError, UnsupportedError
from forgec.runtime import launcher

# For `bench`. It comes last, so that the forgec under test is the installed one.
sys.path.append(str(Path(__file__).parents[1]))

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# FORGEC_DEVICE narrows the suite to one device. Otherwise it runs on the CPU, and on a GPU if there is one.
DEVICES = sorted({fc.default_device().name, *([] if os.environ.get("FORGEC_DEVICE") else ["cpu"])})
HAS_GPU = any(name.startswith("cuda") for name in DEVICES)


@pytest.fixture(params=DEVICES)
def device(request, monkeypatch):
    """Each device in turn, as the default one."""
    if request.node.get_closest_marker("unportable") and not request.param.startswith(("cuda", "cpu")):
        pytest.skip("not promised on this device")
    monkeypatch.setenv("FORGEC_DEVICE", request.param)
    yield fc.default_device()
    fc.synchronize()


@pytest.fixture
def warp32_device(device):
    """Each device whose warps have 32 lanes."""
    if device.warp_size != 32:
        pytest.skip("needs warps of 32")
    return device


@pytest.fixture
def tma_device(device):
    """Each device with mbarriers, TMA and clusters."""
    if not device.target.has_tma:
        pytest.skip("needs sm_90 or the CPU")
    return device


@pytest.fixture(params=[False, True], ids=["plain", "checked"])
def either_mode(request):
    with fc.checked() if request.param else contextlib.nullcontext():
        yield


def pytest_addoption(parser):
    text = "run only tests that take a device, and of each one's cases only one in N"
    parser.addoption("--sample", type=int, metavar="N", help=text)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if share := config.getoption("sample"):
        cases = collections.defaultdict(list)
        for item in items:
            if "device" in item.fixturenames:
                cases[item.nodeid.partition("[")[0]].append(item)
        items[:] = [
            item
            for name, each in cases.items()
            for item in random.Random(name).sample(each, -(-len(each) // share))
        ]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs a CUDA device")


@pytest.fixture
def warm(monkeypatch):
    """Repeats a call until it uses a launcher, which it must. Gives a list of later general launches."""
    general, launch = [], fc.Kernel._launch
    monkeypatch.setattr(fc.Kernel, "_launch", lambda self, *args: general.append(self) or launch(self, *args))
    monkeypatch.setattr(launcher._Group, "is_due", lambda self: True)

    def repeat(call):
        for _ in range(3):
            general.clear()
            call()
        assert not general
        return general

    return repeat


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """What a WebGPU device refuses by name is not a failure."""
    try:
        return (yield)
    except (UnsupportedError, LimitError) as error:
        if not getattr(item.funcargs.get("device"), "name", "").startswith("webgpu"):
            raise
        pytest.skip(f"refused: {getattr(error, 'message', error)}")
