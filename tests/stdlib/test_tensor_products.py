"""`matmul` on tensor cores. Small integers make every type's sums exact."""

import contextlib

import ml_dtypes
import numpy as np
import pytest

import forgec as fc
from forgec import stdlib
from forgec.stdlib.multiplication import pipeline_policy, tensor_policy
from forgec.stdlib.multiplication.pipeline_policy import Pipeline
from forgec.stdlib.planning import plan
from forgec.stdlib.planning.primitive import Primitive

BF16, E4M3 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
RNG = np.random.default_rng(19)
full = pytest.mark.full
pytestmark = pytest.mark.unportable


def whole(shape, dtype, order="C"):
    """On the device, and in double precision on the host."""
    x = RNG.integers(-3, 4, shape) + (1j * RNG.integers(-3, 4, shape) if dtype is np.complex64 else 0.0)
    if order == "C":
        return fc.to_device(x.astype(dtype)), x
    return fc.to_device(np.ascontiguousarray(x.mT).astype(dtype)).mT, x


def kernel_of(*args, target=None, math="default", **options):
    """From the plan alone, which compiles nothing."""
    return repr([each.kernel for each in stdlib.matmul._plan(args, options, math, True, target)[0].launches])


@pytest.mark.parametrize(
    ("instructions", "dtype", "orders", "shape"),
    [
        ("wgmma", BF16, "CC", (70, 40, 104)),
        pytest.param("mma", np.int8, "CF", (9, 66, 272), marks=full),
        pytest.param("wgmma", np.float16, "FF", (67, 9, 33), marks=full),
        pytest.param("mma", np.float64, "FC", (20, 10, 40), marks=full),
        pytest.param("wgmma", np.float32, "CF", (40, 30, 1024), marks=full),
    ],
)
def test_any_operands(device, tensor_cores, instructions, dtype, orders, shape):
    tensor_cores(instructions)
    (A, a), (B, b) = whole((shape[0], shape[2]), dtype, orders[0]), whole(shape[:0:-1], dtype, orders[1])
    options = {"precision": "tf32", "dtype": np.int32 if dtype is np.int8 else None}
    assert "multiply_streamed" in kernel_of(A, B, **options)
    result = stdlib.matmul(A, B, **options)
    np.testing.assert_array_equal(result.numpy(), (a @ b).astype(options["dtype"] or dtype))


@pytest.fixture
def pipeline(device, tensor_cores, monkeypatch):
    """Sends products of any size to the pipeline. It gives a function that forces a policy."""
    if device.target.name not in ("cpu", "sm_90"):
        pytest.skip("only Hopper has wgmma")
    tensor_cores("wgmma")
    monkeypatch.setattr(plan, "_USUAL_SM_COUNT", 2)
    for name in ("_LEAST_PIPELINED", "_LEAST_PACKED", "_LEAST_PACKED_SIDE"):
        monkeypatch.setattr(tensor_policy, name, 0)

    def multiply(policy, A, B, **options):
        policy = pipeline_policy.with_stages(device.target, policy, A.dtype.itemsize)
        monkeypatch.setattr(pipeline_policy, "select_pipeline", lambda *_: policy)
        assert "multiply_pipelined" in kernel_of(A, B, precision="tf32", **options)
        # A new primitive has no launcher for another policy.
        return Primitive(stdlib.matmul.planner)(A, B, precision="tf32", **options).numpy()

    return multiply


@pytest.mark.parametrize(
    ("dtype", "orders", "policy", "shape"),
    [
        pytest.param(BF16, "CF", Pipeline(64, 192, 64), (72, 200, 72), marks=full),
        pytest.param(np.float16, "FC", Pipeline(128, 64, 64), (2, 72, 72, 72), marks=full),
        (BF16, "FC", Pipeline(64, 32, 128, splits=3), (40, 40, 400)),
    ],
)
def test_the_pipeline_has_no_race_in_a_fused_epilogue(device, pipeline, dtype, orders, policy, shape):
    *batch, rows, columns, length = shape
    (A, a), (B, b) = (
        whole((*batch, rows, length), dtype, orders[0]),
        whole((length, columns), dtype, orders[1]),
    )
    bias, expected = whole(columns, np.float32)
    with fc.checked() if device.is_host else contextlib.nullcontext():
        result = pipeline(policy, A, B, init=bias, finish=abs)
    np.testing.assert_array_equal(result, abs(a @ b + expected).astype(dtype))


@full
@pytest.mark.parametrize(
    ("dtype", "orders", "policy", "shape"),
    [
        (E4M3, "CC", Pipeline(64, 192, 128), (40, 203, 141)),
        (np.float32, "CF", Pipeline(64, 128, 64), (72, 264, 72)),
        (np.float64, "FF", Pipeline(64, 32, 16, splits=4), (40, 38, 40)),
        (np.complex64, "CC", Pipeline(64, 16, 16), (40, 22, 40)),
    ],
)
def test_the_pipeline_takes_each_type(pipeline, dtype, orders, policy, shape):
    (A, a), (B, b) = whole((shape[0], shape[2]), dtype, orders[0]), whole(shape[:0:-1], dtype, orders[1])
    np.testing.assert_array_equal(pipeline(policy, A, B), (a @ b).astype(BF16 if dtype is E4M3 else dtype))


@pytest.mark.parametrize(
    ("dtype", "orders"),
    [(BF16, "CF"), (np.float16, "FC"), (np.int8, "CF"), (E4M3, "CF"), (np.float32, "CF")]
    + [(np.float64, "CC"), (np.complex64, "FF")],
)
@pytest.mark.parametrize("third", range(3))
def test_every_policy_of_the_pipeline(device, pipeline, dtype, orders, third):
    if device.is_host:
        pytest.skip("the CPU would take minutes")
    (A, a), (B, b) = whole((2064, 720), dtype, orders[0]), whole((720, 2320), dtype, orders[1])
    expected = a @ b
    for policy in pipeline_policy.candidates(A.dtype)[third::3]:
        result = pipeline(policy, A, B, dtype=np.int32 if dtype is np.int8 else None)
        assert np.array_equal(result, expected.astype(result.dtype)), policy


def test_an_address_changes_no_bits_and_a_product_may_feed_the_next(device):
    if device.target.name != "sm_90":
        pytest.skip("only Hopper copies operands for TMA, and starts products early")
    n = 1024
    A = fc.to_device((RNG.standard_normal((n, n)) / n**0.5).astype(BF16))
    shifted = fc.empty(A.size + 1, BF16)[1:].reshape(A.shape)
    shifted[...] = A

    def power(x, wait):
        y = x
        for _ in range(16):
            y = stdlib.matmul(y, x)
            wait()
        return y.numpy().tobytes()

    assert power(A, fc.synchronize) == power(A, lambda: None) == power(shifted, lambda: None)


@pytest.mark.parametrize(
    ("dtype", "instruction"),
    [
        (BF16, "m64n256k16.f32.bf16.bf16"),
        pytest.param(np.int8, "m64n256k32.s32.s8.s8", marks=full),
        pytest.param(E4M3, "m64n128k32.f32.e4m3.e4m3", marks=full),
        pytest.param(np.float32, "m64n256k8.f32.tf32.tf32", marks=full),
    ],
)
def test_the_pipeline_assembles_as_its_registers_need(tensor_cores, dtype, instruction):
    tensor_cores("wgmma")
    x = np.zeros((4096, 4096), dtype)
    compiled = stdlib.matmul.compile(x, x.T, precision="tf32", target="sm_90")
    assert f"wgmma.mma_async.sync.aligned.{instruction}" in compiled.ptx
    # With fewer than 168 at the start, a warpgroup would wait for ever to grow to 232.
    resources = compiled.resources
    assert (resources.registers, resources.spill_bytes, resources.warnings) == (168, 0, ())


def test_gemm_updates_each_element_once(device, tensor_cores, warm):
    tensor_cores("wgmma")
    (A, a), (B, b), (C, c) = whole((24, 32), BF16), whole((32, 24), BF16), whole((24, 24), np.float32)
    warm(lambda: stdlib.gemm(A, B, C, alpha=2, beta=1))
    np.testing.assert_array_equal(C.numpy(), c + 3 * 2 * a @ b)


def test_which_products_take_tensor_cores(tensor_cores):
    def uses_them(element, **options):
        x = np.zeros((64, 64), element)
        return "multiply_streamed" in kernel_of(x, x, target="sm_90", **options)

    tensor_cores(None)
    assert uses_them(E4M3) and uses_them(np.float32, precision="tf32")
    assert uses_them(BF16) and uses_them(np.float64) and uses_them(np.uint8, dtype=np.int32)
    assert not uses_them(np.float32) and not uses_them(BF16, math="strict") and not uses_them(BF16, add=max)
    assert not uses_them(BF16, dtype=np.float64) and not uses_them(np.int8, dtype=np.int64)
    with pytest.raises(ValueError, match="None or 'tf32'"):
        uses_them(np.float32, precision="high")
    tensor_cores("plain")
    assert not uses_them(BF16)
    tensor_cores("all")
    with pytest.raises(ValueError, match="FORGEC_TENSOR_CORES"):
        uses_them(BF16)


def test_rows_that_straddle_cache_lines_are_copied_where_that_pays():
    def copies(rows, columns, length):
        x, y = np.zeros((rows, length), BF16), np.zeros((columns, length), BF16)
        return kernel_of(x, y.T, target="sm_90").count("map_fragments")

    assert [copies(*sizes) for sizes in ((2048, 2048, 520), (256, 2048, 520), (2048, 2048, 544))] == [2, 1, 0]


def test_few_rows_split_a_long_sum_among_the_multiprocessors():
    x, y = np.zeros((16, 8192), BF16), np.zeros((4096, 8192), BF16)
    (launch,) = stdlib.matmul._plan((x, y.T), {}, "default", True, "sm_90")[0].launches
    assert launch.args[1].splits == 2


def test_float8_gives_bfloat16(device):
    x = fc.full((8, 64), 4, E4M3)
    assert (x @ x.T).dtype == BF16 and ((x @ x.T).numpy() == 1024).all()
