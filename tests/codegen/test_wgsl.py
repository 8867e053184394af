"""Compiling to WGSL, which needs no device. `tests/backends/test_webgpu.py` runs the shaders."""

import math
import re

import numpy as np
import pytest
import samples
from support import place

import forgec as fc
from forgec.codegen.wgsl import grid
from forgec.errors import UnsupportedError

X = np.zeros(8, np.float32)


def shader(kernel, *args):
    return kernel.compile(*args, target="wgsl").asm


def test_a_shader_names_its_arrays_and_lines(tmp_path):
    @fc.kernel
    def scale(a, größe):
        größe[fc.global_idx()] *= a

    compiled = scale.compile(2.0, X, target="wgsl")
    assert compiled.asm.isascii() and "fn scale_kernel(" in compiled.asm
    assert "var<storage, read_write> gr_e_" in compiled.asm and "// test_wgsl.py:" in compiled.asm
    assert {"pointers", "floats", "words", "jumps"} <= compiled.stages.keys()
    assert "access(" in compiled.ir(after="memory")
    compiled.save(tmp_path / "scale.wgsl")
    assert (tmp_path / "scale.wgsl").read_text() == compiled.asm


@pytest.mark.parametrize("name", ["places", "lanes", "memory", "bits", "reports"])
def test_the_intrinsics_compile(name):
    kernel, args, _ = samples.KERNELS[name]
    assert "@compute" in shader(kernel, *args)


def test_a_python_float_costs_nothing_until_it_meets_another():
    @fc.kernel
    def step(dt, x, twice: fc.Const[bool]):
        x[0] = 0.5 * dt * x[0] if twice else dt * x[0]

    assert "f64" not in shader(step, 0.1, X, False)
    assert "f64_mul(" in shader(step, 0.1, X, True)


def exponential(x, words):
    x[0] = math.exp(np.float64(x[0]))


def acquiring(x, words):
    x[0] = fc.atomic_load(x, 1)


def fenced(x, words):
    fc.fence()


def waiting(x, words):
    fc.spin()


def timed(x, words):
    x[0] = fc.clock()


def wide(x, words):
    words[1] = fc.atomic_add(words, 0, 1)


@pytest.mark.parametrize(
    ("function", "text", "reason"),
    [
        (exponential, "math.exp", "no float64, so it cannot compute `exp`"),
        (acquiring, "atomic_load", 'order="acquire"'),
        (fenced, "fc.fence", "no fences"),
        (waiting, "fc.spin", "wait for another"),
        (timed, "fc.clock", "no clock"),
        (wide, "atomic_add", "64-bit atomic"),
    ],
)
def test_what_a_device_lacks_is_refused_at_its_line(function, text, reason):
    with pytest.raises(UnsupportedError, match=f"{place(function, text)}: .*{reason}"):
        shader(fc.kernel(function), X, np.zeros(2, np.int64))


def test_what_is_never_used_is_not_refused():
    @fc.kernel
    def unused(x):
        x[0], _ = 1, math.exp(np.float64(x[0]))

    assert "f64" not in shader(unused, X)


def test_the_driver_cannot_fuse_what_the_language_has_not():
    @fc.kernel(checks=False)
    def residual(x):
        square = x[0] * x[0]
        x[1] = square - x[1]

    assert re.search(r"f32_opaque\(.* \* .*\)", residual.compile(X, target="wgsl").asm)


def test_lanes_that_talk_through_an_array_access_it_in_order():
    @fc.kernel(checks=False)
    def rotate(x, out):
        x[fc.lane_idx()] = 1
        fc.warp_barrier()
        out[fc.lane_idx()] = x[fc.lane_idx() + 1]

    text = shader(rotate, X, X.copy())
    assert re.search(r"x_\d+: array<atomic", text) and re.search(r"out_\d+: array<u32", text)


def test_strict_mathematics_and_too_many_arrays_are_refused():
    @fc.kernel(checks=False)
    def clear(arrays):
        for x in arrays:
            x[0] = 0

    assert "@binding(29)" in shader(clear, (X,) * 29)
    with pytest.raises(UnsupportedError, match="needs 30 buffers.* allows 29"):
        shader(clear, (X,) * 30)
    with pytest.raises(UnsupportedError, match='no math="strict"'):
        shader(clear.with_options(math="strict"), (X,))


@pytest.mark.parametrize("blocks", [1, 65535, 65536, 131071, 10**7, grid.MOST_BLOCKS])
def test_a_folded_grid_has_every_block_and_few_to_spare(blocks):
    (x, y, z), _ = grid.fold((blocks, 3, 1))
    assert y == 3 and max(x, z) <= grid.MOST_WORKGROUPS and blocks <= x * z < blocks + z
