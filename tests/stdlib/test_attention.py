"""`attention`, beside the whole matrix of scores in float64."""

import ml_dtypes
import numpy as np
import pytest

import forgec as fc
from forgec import stdlib

BF16 = ml_dtypes.bfloat16
full = pytest.mark.full


def operands(dtype, queries, keys, depth, value_depth=None, heads=(2, 1), batch=1):
    rng = np.random.default_rng(queries)
    shapes = (heads[0], queries, depth), (heads[1], keys, depth), (heads[1], keys, value_depth or depth)
    return [rng.standard_normal((batch, *shape)).astype(dtype) for shape in shapes]


def expected(q, k, v, causal=False, scale=None, score=None):
    q, k, v = (np.repeat(x.astype(float), q.shape[1] // x.shape[1], 1) for x in (q, k, v))
    scores = q @ k.mT * (q.shape[3] ** -0.5 if scale is None else scale)
    batch, head, i, j = np.indices(scores.shape)
    scores = scores if score is None else np.vectorize(score, [float])(scores, batch, head, i, j)
    scores = np.where(causal & (j > i), -np.inf, scores)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ v


def check(arrays, tolerance=1e-5, **options):
    found = stdlib.attention(*map(fc.to_device, arrays), **options)
    assert found.dtype == arrays[0].dtype
    np.testing.assert_allclose(found.numpy().astype(float), expected(*arrays, **options), atol=tolerance)


@pytest.mark.parametrize("causal", [False, True])
def test_ragged_lengths_and_shared_heads(device, causal):
    for queries, keys in ((37, 70), (70, 37), (1, 1), (32, 32), (5, 0), (0, 5)):
        check(operands(np.float32, queries, keys, 12, 8, (6, 2), 2), causal=causal)


def test_any_strides_and_out(device):
    q, k, v = operands(np.float32, 20, 20, 12, 12)
    views = [fc.to_device(np.ascontiguousarray(x.swapaxes(1, 2))).swapaxes(1, 2) for x in (q, k, v)]
    assert stdlib.attention(*views, scale=0.3, out=views[0]) is views[0]
    np.testing.assert_allclose(views[0].numpy(), expected(q, k, v, scale=0.3), atol=1e-5)


def test_heads_that_lie_together_stay_together(device):
    for length in (20, 20, 21):
        arrays = operands(np.float32, length, length, 12, 12)
        views = [fc.to_device(np.ascontiguousarray(x.swapaxes(1, 2))).swapaxes(1, 2) for x in arrays]
        found = stdlib.attention(*views, scale=0.3)
        assert found.strides == views[0].strides
        np.testing.assert_allclose(found.numpy(), expected(*arrays, scale=0.3), atol=1e-5)


@pytest.mark.parametrize("scale", [-0.5, pytest.param(0, marks=full), pytest.param(1e30, marks=full)])
def test_any_scale(device, scale):
    check(operands(np.float32, 37, 70, 12), causal=True, scale=scale)


def window_with_bias(s, batch, head, i, j):
    return s - 0.25 * (head + batch + 1) * (i - j) if 3 <= i - j < 40 else -np.inf


def test_scores_change_and_a_masked_row_gives_zeros(device):
    arrays = operands(np.float32, 80, 80, 12, batch=2)
    check(arrays, score=window_with_bias)
    assert not expected(*arrays, score=window_with_bias)[:, :, :3].any()


@full
def test_score_is_never_asked_about_a_place_outside(device):
    arrays, table = operands(np.float32, 19, 35, 12), np.random.default_rng(0).random((19, 35), np.float32)
    on_device = fc.to_device(table)
    found = stdlib.attention(*map(fc.to_device, arrays), score=lambda s, b, h, i, j: s + on_device[i, j])
    wanted = expected(*arrays, score=lambda s, b, h, i, j: s + table[i, j])
    np.testing.assert_allclose(found.numpy(), wanted, atol=1e-5)


@pytest.mark.parametrize("causal", [False, pytest.param(True, marks=full)])
def test_few_queries_split_their_keys(device, causal):
    check(operands(np.float32, 2, 1500, 12), causal=causal)


@full
def test_the_lowest_float_is_a_score_like_any_other(device):
    def padded(s, batch, head, i, j):
        return s if i else np.finfo(np.float32).min

    q, k, v = arrays = operands(np.float32, 2, 700, 12, heads=(1, 1))
    check(arrays, score=padded)
    _, pullback = fc.vjp(lambda *qkv: stdlib.attention(*qkv, score=padded), *map(fc.to_device, arrays))
    for_values = pullback(fc.ones(q.shape, np.float32))[2]
    np.testing.assert_allclose(for_values.numpy().sum(2), 2, rtol=1e-5)


@full
@pytest.mark.unportable
@pytest.mark.parametrize(("dtype", "queries"), [(np.float16, 70), (np.float64, 3)])
def test_with_mma(device, tensor_cores, dtype, queries):
    tensor_cores("mma")
    check(operands(dtype, queries, 140, 12, heads=(1, 1)), 0.01, causal=queries > 16)


@pytest.mark.parametrize(
    ("target", "depth"),
    [("sm_90", 128), *(pytest.param(*case, marks=full) for case in [("sm_90", 256), ("sm_120", 128)])],
)
def test_it_assembles_without_spills(target, depth):
    x = np.zeros((4, 16, 1024, depth), BF16)
    compiled = stdlib.attention.compile(x, x, x, causal=True, target=target)
    assert ("wgmma" if target == "sm_90" else "mma.sync") in compiled.ptx
    assert compiled.resources.spill_bytes <= 64 and not compiled.resources.warnings


@pytest.mark.parametrize(
    "options",
    [
        {"causal": True},
        pytest.param({"score": lambda s, b, h, i, j: 3 * np.tanh(s) if (i + j) % 5 else -np.inf}, marks=full),
    ],
)
def test_the_gradient_agrees_with_finite_differences(device, options):
    arrays, rng = operands(np.float64, 21, 37, 6, 4, (4, 2)), np.random.default_rng(1)
    result, pullback = fc.vjp(lambda *qkv: stdlib.attention(*qkv, **options), *map(fc.to_device, arrays))
    cotangent = rng.standard_normal(result.shape)
    gradients = pullback(fc.to_device(cotangent))
    for at, gradient in enumerate(gradients):
        step = 1e-6 * rng.standard_normal(gradient.shape)
        up, down = (
            expected(*arrays[:at], arrays[at] + each, *arrays[at + 1 :], **options) for each in (step, -step)
        )
        np.testing.assert_allclose(
            (gradient.numpy() * step).sum(), ((up - down) * cotangent).sum() / 2, rtol=1e-6
        )


@full
def test_forward_mode_and_a_learned_bias_go_through_the_scores(device):
    arrays, rng = operands(np.float64, 5, 7, 6, 4, (4, 2)), np.random.default_rng(1)
    bias, step = rng.standard_normal((2, 4, 7))

    def biased(attend, table, *qkv):
        return attend(*qkv, causal=True, score=lambda s, b, h, i, j: s + table[h, j] if i else -np.inf)

    up, down = (biased(expected, bias + each, *arrays) for each in (1e-6 * step, -1e-6 * step))

    def f(table):
        return biased(stdlib.attention, table, *map(fc.to_device, arrays))

    _, tangent = fc.jvp(f, (fc.to_device(bias),), (fc.to_device(step),))
    np.testing.assert_allclose(tangent.numpy(), (up - down) / 2e-6, atol=1e-7)
    gradient = fc.grad(lambda table: stdlib.sum(f(table)))(fc.to_device(bias))
    np.testing.assert_allclose((gradient.numpy() * step).sum(), tangent.numpy().sum())


def check_with_gradient(arrays, causal):
    """For one head, and a cotangent of ones."""
    result, pullback = fc.vjp(lambda *qkv: stdlib.attention(*qkv, causal=causal), *map(fc.to_device, arrays))
    q, k, v = (x.astype(float) for x in arrays)
    weights, slopes = expected(q, k, np.eye(k.shape[2])[None, None], causal), v.sum(3)[:, :, None]
    change = weights * (slopes - (weights * slopes).sum(3, keepdims=True)) * q.shape[3] ** -0.5
    wanted = weights @ v, change @ k, change.mT @ q, weights.mT @ np.ones(q.shape)
    for found, exact in zip((result, *pullback(fc.ones_like(result))), wanted, strict=True):
        np.testing.assert_allclose(found.numpy().astype(float), exact, atol=0.02 * abs(exact).max())


@full
@pytest.mark.unportable
def test_with_wgmma_and_its_gradient(device, tensor_cores):
    tensor_cores("wgmma")
    check_with_gradient(operands(BF16, 130, 140, 16, heads=(1, 1)), True)


@full
@pytest.mark.unportable
@pytest.mark.parametrize(
    ("dtype", "depth", "causal"),
    [(BF16, 64, True), (np.float16, 128, False), (BF16, 128, True), (BF16, 256, True)],
)
def test_long_rows_whose_scores_keep_rising(device, dtype, depth, causal):
    if device.is_host:
        pytest.skip("the CPU's tiles are the same at every depth")
    q, k, v = operands(np.float32, 700, 900, depth, heads=(1, 1))
    q[..., 0], k[..., 0] = 8 * depth**0.5, np.linspace(-1.5, 1.5, 900)
    check_with_gradient([x.astype(dtype) for x in (q, k, v)], causal)


@full
def test_a_scaled_loss_does_not_overflow_float16s_gradients(device):
    q, k, v = map(fc.to_device, operands(np.float16, 40, 40, 128))
    _, pullback = fc.vjp(lambda q: stdlib.attention(q, k, 8 * v, causal=True), q)
    cotangent = fc.to_device(np.random.default_rng(0).standard_normal(q.shape).astype(np.float16))
    (small,), (large,) = pullback(cotangent), pullback(512 * cotangent)
    np.testing.assert_allclose(large.numpy() / 512, small.numpy(), atol=0.01)


def test_new_lengths_take_the_same_launcher(device, warm):
    general = warm(lambda: stdlib.attention(*map(fc.to_device, operands(np.float32, 40, 40, 12))))
    check(operands(np.float32, 57, 91, 12))
    assert not general


def test_bad_calls_are_named(device):
    q, k, v = map(fc.to_device, operands(np.float32, 4, 4, 8, heads=(3, 2)))
    for arrays, options, error, message in [
        ((q, k, v), {}, ValueError, "3 heads of `q` are no multiple of the 2"),
        ((k[0], k, v), {}, ValueError, r"`q` must have the axes \(batch"),
        ((k, k, v[:, :, :2]), {}, ValueError, "do not fit"),
        ((k, k, v.astype(BF16)), {}, TypeError, "one type"),
        ((k.astype(np.int32),) * 3, {}, TypeError, "takes floats"),
        ((fc.zeros((1, 1, 1, 257), np.float32),) * 3, {}, ValueError, "depths up to 256"),
        ((k, k, v), {"scale": "1"}, TypeError, "`scale` must be a number"),
        ((k, k, v), {"score": lambda s, b, h, i, j: (s, s)}, TypeError, "must give a real number"),
    ]:
        with pytest.raises(error, match=message):
            stdlib.attention(*arrays, **options)
