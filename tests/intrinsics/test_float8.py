"""The 8-bit floats against ml_dtypes, bit for bit."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from support import assemble

import forgec as fc
from forgec import stdlib

E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
both = pytest.mark.parametrize("cls", [E4M3, E5M2])
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def every(cls):
    return np.arange(256, dtype=np.uint8).view(cls)


def mapped(function, *arrays):
    return stdlib.map(function, *map(fc.to_device, arrays))


def assert_bits(got, expected, nan_bits=True):
    """The sign of a NaN that arithmetic makes depends on the processor."""
    got = got.numpy()
    assert got.dtype == expected.dtype
    differs = got.view(f"u{got.itemsize}") != expected.view(f"u{got.itemsize}")
    if not nan_bits:
        differs &= (got == got) | (expected == expected)
    assert not differs.any(), (np.flatnonzero(differs)[:4], got[differs][:4], expected[differs][:4])


def boundaries(cls, wide):
    """Every value, every tie, the tie with the first number too large, and their neighbours."""
    values = every(cls)[:128].astype(wide)
    values = values[np.isfinite(values)]
    values = np.append(values, 2 * values[-1] - values[-2])
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2, [np.finfo(wide).max, np.inf, np.nan]])
    points = points.astype(wide)
    points = np.concatenate([points, np.nextafter(points, wide(0)), np.nextafter(points, wide(np.inf))])
    return np.concatenate([points, -points])


@both
def test_widening(device, cls):
    assert_bits(mapped(np.float32, every(cls)), every(cls).astype(np.float32))
    for other in (E4M3, E5M2, np.float16):
        assert_bits(mapped(other, every(cls)), every(cls).astype(np.float32).astype(other), nan_bits=False)


@both
def test_rounding(device, cls):
    sampled = np.random.default_rng(0).integers(0, 2**32, 2**16, np.uint32).view(np.float32)
    singles = np.concatenate([boundaries(cls, np.float32), sampled])
    assert_bits(mapped(cls, singles), singles.astype(cls))
    integers = np.arange(-70000, 70000, dtype=np.int32)
    assert_bits(mapped(cls, integers), integers.astype(cls))


@both
def test_float64_is_rounded_once(device, cls):
    # A float64 next to a boundary rounds as the float32 next to it does.
    expected = boundaries(cls, np.float32).astype(cls)
    assert_bits(mapped(cls, boundaries(cls, np.float64)), expected, nan_bits=False)


def _operators(x, y):
    return x + y, x - y, x * y, x / y, -x, abs(x), x < y, x == y, np.copysign(x, y)


def _functions(x, y):
    steps = np.nextafter(x, y), np.spacing(x)
    tests = np.isnan(x), np.isinf(x), np.isfinite(x), np.signbit(x)
    return *steps, *tests, np.sqrt(x), np.floor(x), np.rint(x), np.fmod(x, y), x % y, x * 2.5, x + 1


@both
@pytest.mark.parametrize("function", [_operators, _functions])
def test_every_pair(device, cls, function):
    x, y = np.repeat(every(cls), 256), np.tile(every(cls), 256)
    # Older releases of ml_dtypes let a Python number widen the result.
    wanted = [each if each.dtype == bool else each.astype(cls) for each in function(x, y)]
    results = tuple(fc.zeros(len(x), each.dtype) for each in wanted)

    @fc.kernel
    def each_pair(x, y, results):
        i = fc.global_idx()
        for out, value in zip(results, function(x[i], y[i]), strict=True):
            assert fc.typeof(value) == out.dtype
            out[i] = value

    each_pair[256, 256](fc.to_device(x), fc.to_device(y), results)
    for got, expected in zip(results, wanted, strict=True):
        assert_bits(got, expected, nan_bits=False)


@pytest.mark.parametrize("other", [E5M2, ml_dtypes.bfloat16, np.float16, np.int8, np.int16])
def test_promotion(device, other):
    x, y = every(E4M3), np.arange(256).astype(other)
    assert_bits(fc.to_device(x) * fc.to_device(y), x * y, nan_bits=False)


def test_a_bound_past_the_range_clips_nothing(device):
    expected = np.clip(every(E4M3), -2, 1000)
    assert_bits(np.clip(fc.to_device(every(E4M3)), -2, 1000), expected, nan_bits=False)
    assert_bits(mapped(lambda x: np.clip(x, -2, 1000), every(E4M3)), expected, nan_bits=False)


@both
def test_arguments_and_constants(device, cls, warm):
    @fc.kernel
    def store(out, narrow, wide):
        out[0], out[1], out[2], out[3] = narrow, wide, 1e6, fc.fma(narrow, narrow, narrow)

    out = fc.zeros(4, cls.__name__)
    warm(lambda: store[1, 1](out, cls(1), 1.0))
    store[1, 1](out, cls(-3), 0.3)
    assert_bits(out, np.array([-3, 0.3, 1e6, 6]).astype(cls))


@pytest.mark.parametrize("cls", [E4M3, pytest.param(E5M2, marks=pytest.mark.full)])
def test_library(device, cls):
    host = np.random.default_rng(0).integers(-4, 5, 1000).astype(cls)
    x, wide = fc.to_device(host), host.astype(np.float32)
    assert_bits(stdlib.scan(x), wide.cumsum().astype(cls))
    assert (x.sum().item(), x.max().item(), x.argmin().item()) == (cls(wide.sum()), 4, wide.argmin())
    assert fc.ones(1000, cls).mean().item() == 1
    order = np.argsort(every(cls).astype(np.float32), kind="stable")
    assert_bits(stdlib.sort(fc.to_device(every(cls))), every(cls)[order])


@both
def test_arrays_print_pickle_and_pass_through_dlpack(device, cls):
    x = fc.to_device(every(cls))
    assert_bits(pickle.loads(pickle.dumps(x)), every(cls))
    assert cls.__name__ in repr(x) and str(x[56:59]) == str(every(cls)[56:59])
    if device.is_host or device.name.startswith("cuda"):

        class Foreign:
            __dlpack__, __dlpack_device__ = x.__dlpack__, x.__dlpack_device__

        assert_bits(fc.asarray(Foreign()), every(cls))


@pytest.mark.full
def test_isclose(device):
    x = fc.to_device(every(E4M3))
    assert_bits(np.isclose(x, x), every(E4M3) == every(E4M3))


def test_kernels_print(device, capsys):
    @fc.kernel
    def show(x):
        print(x[0], f"{x[1]:.2f}")

    show[1, 1](fc.to_device(np.array([-1.5, 448], E4M3)))
    fc.synchronize()
    assert capsys.readouterr().out == "-1.5 448.00\n"


def test_atomics_are_refused(device):
    with pytest.raises(fc.CompileError, match="not float8_e5m2"):
        fc.kernel(lambda x: fc.atomic_add(x, 0, 1))[1, 1](fc.zeros(4, E5M2))


@both
@pytest.mark.parametrize("target", ["sm_75", "sm_89", "sm_90"])
def test_cuda_rounds_in_one_instruction_where_it_can(cls, target):
    @fc.kernel
    def scale(x, factor):
        x[fc.global_idx()] *= factor

    assert ("satfinite" in assemble(scale, every(cls), cls(2), target=target)) == (target == "sm_90")


@pytest.mark.full
@both
def test_torch(device, cls):
    torch = pytest.importorskip("torch")
    tensor = torch.arange(256, dtype=torch.uint8).view(getattr(torch, cls.__name__))
    assert_bits(fc.asarray(tensor), every(cls))
    for back in (torch.from_dlpack(fc.asarray(tensor)), stdlib.map(lambda v: v, tensor)):
        assert back.dtype == tensor.dtype and torch.equal(back.view(torch.uint8), tensor.view(torch.uint8))
