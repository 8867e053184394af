"""bfloat16's shortcuts against ml_dtypes, which computes in float32 and rounds."""

import re

import numpy as np
import pytest
from ml_dtypes import bfloat16
from support import assemble

import forgec as fc
from forgec import stdlib

pytestmark = [pytest.mark.filterwarnings("ignore::RuntimeWarning"), pytest.mark.unportable]

EVERY = np.arange(2**16, dtype=np.uint16).view(bfloat16)
# Zeros, subnormals, both sides of each change of scale, those that make ties, the largest, and no numbers.
_BITS = (
    0,
    0x8000,
    1,
    3,
    0x7F,
    0x80,
    0xD7F,
    0xD80,
    0x3F80,
    0xC040,
    0x40C0,
    0x43FF,
    0x7E80,
    0x7F7F,
    0x7F80,
    0x7FC0,
)
SOME = np.array(_BITS, np.uint16).view(bfloat16)[:, None]


def arithmetic(a, b):
    return a + b, a - b, a * b, a / b, b / a


def test_arithmetic_rounds_as_if_it_were_exact(device):
    results = stdlib.map(arithmetic, fc.to_device(EVERY), fc.to_device(SOME))
    for result, expected in zip(results, arithmetic(EVERY, SOME), strict=True):
        got = result.numpy()
        differs = (got.view(np.uint16) != expected.view(np.uint16)) & ~(np.isnan(got) & np.isnan(expected))
        assert not differs.any(), np.argwhere(differs)[:4]


def test_roundings_that_are_paired_keep_their_places(device):
    def formula(x, y):
        ratio = x / y
        return ratio * ratio + (ratio - x).max(1, keepdims=True)

    x, y = np.random.default_rng(0).uniform(1, 2, (2, 8, 64)).astype(bfloat16)
    found = stdlib.fuse(formula)(fc.to_device(x), fc.to_device(y))
    np.testing.assert_array_equal(found.numpy(), formula(x, y))


def test_exp_is_rounded_correctly_but_for_a_few_near_ties(device):
    numbers = EVERY[~np.isnan(EVERY)]
    got = np.exp(fc.to_device(numbers)).numpy().view(np.int16)
    gaps = got - np.exp(numbers.astype(np.float64)).astype(bfloat16).view(np.int16)
    assert abs(gaps).max() <= 1 and np.count_nonzero(gaps) <= 4


def test_a_gpu_needs_no_exact_division_and_rounds_in_pairs():
    ptx = assemble(stdlib.map, lambda x: x * x / (1 + np.exp(-x)), np.zeros(1024, bfloat16))
    assert "mul.rn.bf16" in ptx and not re.search(r"div\.\w+\.f32|cvt\.rn\.bf16\.f32", ptx)
    assert len(re.findall(r"cvt\.rn\.bf16x2\.f32 %\w+, %\w+, %\w+;\n\t// end", ptx)) >= 4
