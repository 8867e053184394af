"""Each mistake gets the error that names it, before anything runs, and the process goes on."""

import numpy as np
import pytest

import forgec as fc


@fc.kernel
def add(x, y):
    i = fc.global_idx()
    if i < len(y):
        y[i] += x[i]


MISTAKES = [
    (lambda x: add(x, x), TypeError, r"add\[grid, block\]"),
    (lambda x: add[1](x, x), TypeError, r"kernel\[grid, block\]"),
    (lambda x: add[1, 1, None, 0, 0](x, x), TypeError, r"kernel\[grid, block\]"),
    (lambda x: add[1.0, 1](x, x), TypeError, "the grid must be an int"),
    (lambda x: add[1, "4"](x, x), TypeError, "the block must be an int"),
    (lambda x: add[-1, 1](x, x), ValueError, "negative"),
    (lambda x: add[(1, 1, 1, 1), 1](x, x), ValueError, "one to three dimensions"),
    (lambda x: add[1, 0](x, x), ValueError, "block of 0 threads"),
    (lambda x: add[1, 1025](x, x), ValueError, "block of 1,025 threads"),
    (lambda x: add[1, (1, 1, 128)](x, x), ValueError, "block .* too large"),
    (lambda x: add[2**31, 1](x, x), ValueError, "grid .* too large"),
    (lambda x: add[(1, 65536), 1](x, x), ValueError, "grid .* too large"),
    (lambda x: add[1, 1, None, 2**20](x, x), ValueError, "shared memory"),
    (lambda x: add[1, 1, None, -1](x, x), ValueError, "negative"),
    (lambda x: add[1, 1, None, 1.5](x, x), TypeError, "shared bytes"),
    (lambda x: add[1, 1, 4096](x, x), ValueError, "not a stream"),
    (lambda x: add[1, 1, "fast"](x, x), TypeError, "a stream is"),
    (lambda x: add.forall(-1)(x, x), ValueError, "negative"),
    (lambda x: add.forall(2.5)(x, x), TypeError, "the shape must be an int"),
    (lambda x: add.forall(2**62)(x, x), ValueError, "too large"),
    (lambda x: add.with_options(max_threads=32)[1, 64](x, x), ValueError, "this kernel allows 1 to 32"),
    (lambda x: add[1, 1](x), TypeError, r"add\(x, y\): missing .* 'y'"),
    (lambda x: add[1, 1](x, x, x), TypeError, "too many"),
    (lambda x: add[1, 1](x, x, z=1), TypeError, "'z'"),
    (lambda x: add[1, 1]([1.0], x), TypeError, "argument `x` .* list"),
    (lambda x: add[1, 1](object(), x), TypeError, "argument `x` .* object"),
    (lambda x: add[1, 1](2**64, x), ValueError, "argument `x` .* 64-bit"),
    (lambda x: add[1, 1](np.array(["a"]), x), TypeError, "argument `x`"),
    (lambda x: add[1, 1](np.ones(1, ">f4"), x), TypeError, "argument `x`"),
    (lambda x: add[1, 1](np.ma.ones(1), x), TypeError, "masked"),
    (lambda x: add[1, 1](1.0, x), fc.CompileError, "test_bad_input.py"),
    (lambda x: add[1, 1](np.ones(4), np.broadcast_to(1.0, 4)), ValueError, "`y` is read-only"),
    (lambda x: add.compile(x, x, target="sm_50"), ValueError, "unknown target .* sm_75"),
    (lambda x: add.compile(x, x, target=90), TypeError, "a target is a name"),
    (lambda x: add.occupancy(0, x, x), ValueError, "block of 0 threads"),
    (lambda x: add.occupancy(32, x, x, shared_bytes=2**20), ValueError, "shared memory"),
    (lambda x: add.with_options(unroll=2), TypeError, "unroll"),
    (lambda x: add.with_options(checked=True), TypeError, "checked"),
    (lambda x: fc.kernel(math="quick"), ValueError, "math must be one of"),
    (lambda x: fc.kernel(max_threads=2048), ValueError, "max_threads"),
    (lambda x: fc.kernel(min_blocks=0), ValueError, "min_blocks"),
    (lambda x: fc.kernel(len), TypeError, "Python function"),
    (lambda x: fc.zeros(-1), ValueError, "negative"),
    (lambda x: fc.zeros(4, object), TypeError, "object"),
    (lambda x: fc.zeros(4, device="tpu"), ValueError, "unknown device"),
    (lambda x: fc.zeros(4, device=0), TypeError, "a device is"),
    (lambda x: fc.zeros(4, device="cuda:99"), fc.DeviceError, "cuda:99"),
    (lambda x: fc.empty(2**60, np.uint8), fc.DeviceError, "out of memory"),
    (lambda x: fc.pinned(2**60, np.uint8, "cpu"), fc.DeviceError, "out of memory"),
    (lambda x: setattr(x, "dtype", np.dtype(np.int64)), AttributeError, "dtype"),
    (lambda x: setattr(x, "shape", (2, 2)), AttributeError, "shape"),
    (lambda x: x.numpy(out=[0] * 4), TypeError, "`out` must be a NumPy array"),
    (lambda x: fc.Stream().wait(fc.Event()), ValueError, "not been recorded"),
    (lambda x: fc.Event().elapsed_time(1.0), TypeError, "fc.Event"),
    (lambda x: fc.scratch("a", -1, np.int32), ValueError, "negative"),
    (lambda x: fc.stdlib.copy(x, fc.zeros(5)), ValueError, "shape"),
]


@pytest.mark.parametrize(("mistake", "error", "message"), MISTAKES, ids=[row[2] for row in MISTAKES])
def test_mistake(device, mistake, error, message):
    if message == "block .* too large" and device.target.family == "wgsl":
        pytest.skip("WebGPU limits only a block's count of threads")
    x = fc.ones(4)
    with pytest.raises(error, match=message):
        mistake(x)
    add[1, 4](x, x)
    assert (x.numpy() == 2).all()


@pytest.mark.gpu
def test_mixed_devices():
    there = fc.ones(4, device="cuda")
    with pytest.raises(ValueError, match="`y` is on cpu, but `x` is on cuda:0.*fc.to_device"):
        add[1, 4](there, np.ones(4))
    with pytest.raises(ValueError, match="`out` is on cpu.*fc.to_device"):
        fc.stdlib.scan(there, out=np.ones(4))
    with pytest.raises(ValueError, match="the stream is on cpu"):
        add[1, 4, fc.Stream("cpu")](there, there)


@pytest.mark.gpu
def test_exhausted_memory():
    gpu = fc.default_device()
    first = fc.empty(2**30, np.uint8)
    with pytest.raises(fc.DeviceError, match="out of memory"):
        fc.empty(gpu.memory_bytes - 2**20, np.uint8)
    del first
    assert fc.ones(4).numpy().sum() == 4
