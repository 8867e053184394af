"""`matmul` on tensor cores. Small integers make every type's sums exact."""

import contextlib

import ml_dtypes
import numpy as np
import pytest

import forgec as fc
from forgec import stdlib
from forgec.stdlib.planning import plan

BF16, E4M3 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
RNG = np.random.default_rng(19)
full = pytest.mark.full
pytestmark = pytest.mark.unportable


def whole(shape, dtype, order="C"):
    """On the device, and as float64 on the host."""
    x = RNG.integers(-3, 4, shape)
    if order == "C":
        return fc.to_device(x.astype(dtype)), x.astype(float)
    return fc.to_device(np.ascontiguousarray(x.mT).astype(dtype)).mT, x.astype(float)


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


@pytest.mark.parametrize(
    ("dtype", "orders", "batch"),
    [
        (BF16, "CF", ()),
        pytest.param(np.float16, "FC", (2,), marks=full),
        pytest.param(E4M3, "CF", (), marks=full),
    ],
)
def test_the_pipeline_takes_several_tiles_in_turn(device, tensor_cores, monkeypatch, dtype, orders, batch):
    if device.target.name not in ("cpu", "sm_90"):
        pytest.skip("only Hopper has wgmma")
    tensor_cores("wgmma")
    monkeypatch.setattr(plan, "_USUAL_SM_COUNT", 1)
    rows, columns, length = (136, 144, 208) if device.is_host else (2056, 4112, 336)
    (A, a), (B, b) = (
        whole((*batch, rows, length), dtype, orders[0]),
        whole((length, columns), dtype, orders[1]),
    )
    bias, expected = whole(columns, np.float32)
    with fc.checked() if device.is_host else contextlib.nullcontext():
        result = stdlib.matmul(A, B, init=bias, finish=abs)
    assert "multiply_pipelined" in kernel_of(A, B, target=device.target.name)
    np.testing.assert_array_equal(
        result.numpy(), abs(a @ b + expected).astype(BF16 if dtype is E4M3 else dtype)
    )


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
    assert compiled.ptx.count(f"wgmma.mma_async.sync.aligned.{instruction}") == 4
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


def test_float8_gives_bfloat16(device):
    x = fc.full((8, 64), 4, E4M3)
    assert (x @ x.T).dtype == BF16 and ((x @ x.T).numpy() == 1024).all()
