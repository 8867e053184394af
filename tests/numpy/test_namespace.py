"""What `forgec.numpy` does beyond agreeing with NumPy: dispatch, devices, files, kernels and refusals."""

import io
import pickle

import numpy as np
import pytest
from folding import close, same

import forgec as fc
import forgec.numpy as xp
from forgec import stdlib
from forgec.backends.cpu.device import CpuDevice
from forgec.backends.registry import find_target

X = np.random.default_rng(4).normal(size=(3, 4))


def test_one_definition_serves_the_namespace_numpy_and_the_method(device):
    a = xp.asarray(X)
    assert a.device is device and a.__array_namespace__(api_version="2024.12") is xp
    for result in (xp.repeat(a, 2, 0), np.repeat(a, 2, 0), a.repeat(2, 0)):
        assert type(result) is xp.ndarray
        same(result, X.repeat(2, 0))
    with pytest.raises(ValueError, match="2024.12, not '2099.12'"):
        a.__array_namespace__(api_version="2099.12")


def test_like_and_device_choose_where_an_array_is_made(device):
    other = CpuDevice(find_target("cpu"))
    a = xp.ones((3, 4), device=other)
    made = np.zeros(2, like=a), np.array([1], like=a), np.ascontiguousarray(a.T, like=a), np.eye(2, like=a)
    assert [each.device for each in (*made, xp.zeros_like(a), xp.asarray(a))] == [other] * 6
    assert xp.zeros(2, like=a).device is xp.arange(2, like=a).device is xp.array([1], like=a).device is other
    assert xp.zeros(2, like=None).device is device
    assert made[2].flags.c_contiguous and a.to_device(other) is a and a.to_device(device).device is device
    assert xp.astype(a, a.dtype, copy=False, device=device).device is device
    with pytest.raises(ValueError, match="copy=False"):
        xp.asarray(a, device=device, copy=False)


def test_an_array_of_the_host_is_written_where_it_is():
    def write(np, a):
        np.nan_to_num(a, copy=False)
        np.copyto(a[0], 1.0)
        np.fill_diagonal(a, 2)
        np.put(a, np.asarray([3]), 3)
        np.putmask(a, a == 0, 4)
        np.place(a[2], a[2] == 4, [5, 6])
        np.put_along_axis(a, np.asarray([[2]]), 7, 0)
        return a

    a = np.full((3, 3), np.nan)
    with xp.cuda.Device():
        fc.use_device(CpuDevice(find_target("cpu")))
        same(write(xp, a.copy()), write(np, a))
        with pytest.raises(ValueError, match="copy it there"):
            np.copyto(a, xp.zeros(3))
    with pytest.raises(TypeError, match="not a list"):
        xp.put([1, 2], 0, 3)


def test_an_elements_value_becomes_an_array_of_its_own(device):
    a = xp.zeros(2)
    first = xp.asarray(a[0])
    first[...] = 1
    assert (first.item(), a.tolist(), a[0].flags.writeable) == (1, [0, 0], False)


def test_files(device, tmp_path):
    np.save(tmp_path / "a.npy", xp.asarray(X))
    same(xp.load(tmp_path / "a.npy"), X)
    xp.savez(memory := io.BytesIO(), xp.zeros(2), x=xp.asarray(X))
    loaded = xp.load(io.BytesIO(memory.getvalue()))
    assert sorted(loaded) == ["arr_0", "x"] and loaded["x"].device is device


def test_what_is_left_to_other_libraries_says_how_to_get_there(device):
    a, advice = xp.ones((2, 2)), r"cupy\.from_dlpack.*torch\.from_dlpack.*fc\.asarray"
    for call in (np.linalg.inv, np.fft.fft, lambda a: np.linalg.norm(a, 2)):
        with pytest.raises(TypeError, match=advice):
            call(a)
    for module, name in [(xp, "fft"), (xp.linalg, "svd")]:
        with pytest.raises(AttributeError, match=advice):
            getattr(module, name)


def test_kernels_take_its_names_for_numpys(device):
    @fc.kernel
    def lengths(points, out):
        i = fc.global_idx()
        out[i] = xp.where(i > 0, xp.linalg.norm(points[i] - xp.array([1.0, 0, 0, 0])), xp.pi)

    lengths[1, 3](xp.asarray(X), out := xp.empty(3))
    close(out, np.append(np.pi, np.linalg.norm(X[1:] - [1, 0, 0, 0], axis=1)))


def test_it_fuses(device):
    @stdlib.fuse
    def total(a):
        return xp.nansum(xp.nan_to_num(xp.sinc(a)) * xp.clip(a, 0, 1))

    assert len(total.kernels(xp.asarray(X))) == 1
    close(total(xp.asarray(X)), (np.sinc(X) * X.clip(0, 1)).sum())


@pytest.mark.full
def test_it_differentiates(device):
    def loss(np, a):
        np.add.at(totals := np.zeros(2), [1, 0, 1], np.median(np.pad(a, (0, 1), "wrap")[:3], 1))
        return np.einsum("i,i", totals, totals)

    steps = 1e-6 * np.eye(12).reshape(12, 3, 4)
    slopes = [(loss(np, X + step) - loss(np, X - step)) / 2e-6 for step in steps]
    close(fc.grad(loss, 1)(xp, fc.to_device(X)), np.reshape(slopes, (3, 4)))


@pytest.mark.full
def test_random_numbers(device):
    xp.random.seed(5)
    first = xp.random.rand(2, 3)
    same(first, xp.random.default_rng(5).random((2, 3)).numpy())
    rng = pickle.loads(pickle.dumps(xp.random.default_rng(1)))
    counts = xp.bincount(rng.choice(4, 4000, p=[0.25, 0, 0.75, 0]), minlength=4).numpy()
    assert abs(counts[0] - 1000) < 150 and counts[1] == counts[3] == 0
    assert sorted(rng.choice([7, 8, 9], 2, replace=False, p=[0.5, 0, 0.5]).tolist()) == [7, 9]
    with pytest.raises(ValueError, match="too few"):
        rng.choice(3, 4, replace=False)


@pytest.mark.full
def test_distributions_have_their_means_and_variances(device):
    rng, n = xp.random.RandomState(2), 20_000
    cases = [("gamma", (k, 2), 2 * k, 4 * k) for k in (0.5, 9)] + [("poisson", (m,), m, m) for m in (3, 5000)]
    cases += [("binomial", (k, 0.3), 0.3 * k, 0.21 * k) for k in (9, 1000)]
    cases += [("beta", (1e-3, 1e-3), 0.5, 0.25), ("laplace", (1, 2), 1, 8), ("gumbel", (0, 1), 0.5772, 1.645)]
    for name, parameters, mean, variance in cases:
        x = getattr(rng, name)(*parameters, n).numpy()
        assert abs(x.mean() - mean) < 4 * (variance / n) ** 0.5 and abs(x.var() / variance - 1) < 0.1, name
    assert rng.binomial(40, xp.asarray([0.0, 1.0])).tolist() == [0, 40]
    with pytest.raises(ValueError, match="`lam` must be from 0"):
        rng.poisson(np.nan)


def test_cupys_ways_to_choose_a_device_and_to_wait(device):
    with xp.cuda.Device(device.index) as chosen, xp.cuda.Stream(non_blocking=True):
        assert xp.cuda.get_current_stream()._queue is not xp.cuda.Stream.null._queue is device.default_queue
        start = xp.cuda.Event().record()
        a = xp.fuse()(lambda a: a + 1)(xp.zeros(2))
        assert xp.cuda.get_elapsed_time(start, xp.cuda.Event().record()) > 0
    chosen.synchronize()
    xp.get_default_memory_pool().free_all_blocks()
    assert xp.get_default_memory_pool().used_bytes() >= a.nbytes * device.name.startswith("cuda")
    assert a.tolist() == [1, 1]
    assert xp.get_array_module(X, a) is xp and xp.get_array_module(X) is np


def test_torchs_keywords_and_sparse_matrices_are_named(device):
    a, sparse = xp.ones((2, 2)), type("csr_array", (), {"__module__": "scipy.sparse._csr"})()
    for call in (lambda: xp.sum(a, dim=0), lambda: xp.concatenate([a, a], dim=0)):
        with pytest.raises(TypeError, match="write `axis=`"):
            call()
    for call in (lambda: xp.asarray(sparse), lambda: a @ sparse, lambda: a * sparse):
        with pytest.raises(TypeError, match="is a sparse matrix"):
            call()
