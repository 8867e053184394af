"""The other libraries, imported only by the tests that use them."""

import os

import pytest

# JAX would otherwise take most of the GPU's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture
def sharing_device(device):
    """Each device whose arrays other libraries can share."""
    if not device.name.startswith(("cuda", "cpu")):
        pytest.skip("shares no arrays")
    return device


@pytest.fixture
def torch(device, sharing_device):
    """torch, with `device` as its default."""
    torch = pytest.importorskip("torch")
    if not (device.is_host or torch.cuda.is_available()):
        pytest.skip("needs a CUDA build of torch")
    torch.manual_seed(0)
    torch.set_default_device(None if device.is_host else device.name)
    yield torch
    torch.set_default_device(None)


@pytest.fixture
def jax(device, sharing_device):
    """JAX, with `device` as its default."""
    jax = pytest.importorskip("jax")
    if not device.is_host and jax.default_backend() != "gpu":
        pytest.skip("needs a CUDA build of JAX")
    with jax.default_device(jax.devices("cpu" if device.is_host else "gpu")[0]):
        yield jax


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")
