import platform
import re

import numpy as np
import pytest
from support import assemble, run

import forgec as fc

IS_ARM = platform.machine() in ("aarch64", "arm64")


def plus(a, b):
    raise NotImplementedError


@fc.override(plus, target="cuda")
def plus_in_ptx(a, b):
    return fc.asm("add.s32 %0, %1, %2;", "=r,r,r", np.int32, a, b, pure=True)


@fc.override(plus, target="cpu")
def plus_on_the_cpu(a, b):
    if IS_ARM:
        return fc.asm("add $0, $1, $2", "=r,r,r", np.int32, a, b, pure=True)
    return fc.asm("movl $1, $0\naddl $2, $0", "=&r,r,r", np.int32, a, b, pure=True)


@fc.kernel
def add(x):
    plus(x[1], x[1])
    x[0] = plus(x[0], x[1])


@pytest.mark.unportable
def test_each_backend_runs_its_own_assembly(device):
    x = np.array([40, 2], np.int32)
    run(add, x)
    assert x[0] == 42


@pytest.mark.skipif(not IS_ARM, reason="the assembly is Arm's")
def test_an_arm_register_is_as_wide_as_its_operand():
    @fc.kernel
    def measure(words, longs, singles, doubles):
        for x in (words, longs):
            x[0] = fc.asm("clz %0, %1\nadd $0, $0, $2", "=r,r,n", x.dtype, x[0], 100)
        for x in (singles, doubles):
            x[0] = fc.asm("fadd $0, $1, $2", "=w,0,w", x.dtype, x[0], x[0])
        words[1] = fc.asm("mov $0, $1.s[0]", "=r,w", np.int32, singles[1])

    arrays = [np.ones(2, dtype) for dtype in (np.int32, np.int64, np.float32, np.float64)]
    measure[1, 1](*arrays)
    assert [x.tolist() for x in arrays] == [[131, 0x3F800000], [163, 1], [2, 1], [2, 1]]


@pytest.mark.skipif(IS_ARM, reason="needs another kind of processor")
def test_assembly_for_another_kind_of_processor_is_refused():
    with pytest.raises(fc.CompileError, match="assembly for macos-arm64 compiles only on an Arm"):
        assert add.compile(np.zeros(2, np.int32), target="macos-arm64").asm


def test_pure_assembly_is_dropped_when_unused():
    assert assemble(add, np.zeros(2, np.int32)).count("add.s32") == 1


def test_assembly_gives_tuples_and_takes_immediates():
    @fc.kernel
    def split(x, out):
        out[:] = fc.asm("mov.b64 {$0, $1}, $2;", "=r,=r,l", (np.uint32, np.uint32), x[0])
        fc.asm("nanosleep.u32 $0;", "n", None, 20)

    ptx = assemble(split, np.zeros(1, np.uint64), np.zeros(2, np.uint32))
    assert "mov.b64 {%r" in ptx and "nanosleep.u32 20;" in ptx


def test_a_tied_argument_shares_its_results_register():
    @fc.kernel
    def count(x):
        x[0] = fc.asm("add.s32 $0, $1, 7;", "=r,0", np.int32, x[0])

    assert re.search(r"add.s32 (%r\d+), \1, 7;", assemble(count, np.zeros(1, np.int32)))


@pytest.mark.parametrize(
    "text, header",
    [
        ("nanosleep.u32 1;", ".version 7.8\n.target sm_90\n"),
        ("fence.proxy.async;", ".version 8.0\n.target sm_90\n"),
        ("wgmma.fence.sync.aligned;", ".version 8.0\n.target sm_90a\n"),
    ],
)
def test_the_ptx_declares_what_its_assembly_needs(text, header):
    assert header in assemble(fc.from_source(f"def wgmma():\n    fc.asm({text!r}, '', None)", "wgmma"))


def test_resources_show_the_assemblers_warnings():
    kernel = fc.from_source("def k():\n    fc.asm('setmaxnreg.dec.sync.aligned.u32 40;', '', None)", "k")
    assert any("'setmaxnreg' ignored" in text for text in kernel.compile(target="sm_90").resources.warnings)
    assert not add.compile(np.zeros(2, np.int32), target="sm_90").resources.warnings


def test_an_override_can_call_the_original_and_applies_at_the_next_launch(device):
    def double(value):
        return 2 * value

    @fc.kernel
    def apply(x):
        x[0] = double(x[0])

    x = np.ones(1, int)
    run(apply, x)
    fc.override(double, target="spirv")(lambda value: 0)
    fc.override(double, target=device.target.family)(lambda value: double(value) + 100)
    run(apply, x)
    assert x[0] == 104


def test_a_bad_override_is_refused():
    with pytest.raises(ValueError, match="unknown target 'gpu'"):
        fc.override(plus, target="gpu")
    with pytest.raises(TypeError, match="only a function"):
        fc.override(3)


@pytest.mark.parametrize(
    "target, arguments, complaint",
    [
        ("sm_90", "'mov.b32 $0, $1;', '=r', np.int32, x[0]", "constraints should be"),
        ("sm_90", "'mov.b32 $0, $2;', '=r,r', np.int32, x[0]", "names no operand"),
        ("sm_90", "'mov.b32 $0, $1;', '=r,l', np.int32, x[0]", "does not fit int32"),
        ("sm_90", "'mov.b32 $0, $1;', '=r,n', np.int32, x[0]", "does not fit"),
        ("sm_90", "'', '=r,1', np.int32, x[0]", "must number a result"),
        ("sm_90", "'', '=r,0,0', np.int32, x[0], x[1]", "no other argument"),
        ("sm_90", "'', '=f,0', np.float32, x[0]", "tied to a float32 result cannot be int32"),
        ("sm_90", "'', 'l', None, x", "integers and floats"),
        ("cpu", "'add.s32 $0, $1, 1;', '=r,r', np.int32, x[0]", "rejects this assembly"),
        ("cpu", "'', ','.join(('r',) * 40), None, *(x[k] for k in range(40))", "rejects this assembly"),
    ],
)
def test_bad_assembly_is_refused_and_the_process_lives(target, arguments, complaint):
    kernel = fc.from_source(f"def k(x):\n    fc.asm({arguments})", "k")
    with pytest.raises(fc.CompileError, match=f":2: .*{complaint}"):
        assert kernel.compile(np.zeros(40, np.int32), target=target).asm
