import re

import numpy as np
import pytest
from support import ARCHITECTURES, assemble, run

import forgec as fc

PADDED = np.dtype([("a", "u1"), ("b", "f8"), ("c", "i2")], align=True)
PACKED = np.dtype([("a", "u1"), ("b", "i2")])


def numbered(shape, dtype):
    counts = np.arange(1, 1 + np.prod(shape)).reshape(shape) % 127
    return counts % 3 == 0 if dtype is np.bool_ else counts.astype(dtype)


@fc.kernel
def move(x, y, source, target, n: fc.Const[int], cache):
    row = fc.thread_idx()
    fc.vstore(y, (row, target), fc.vload(x, (row, source), n, cache=cache), cache=cache)


@pytest.mark.parametrize(
    "dtype, n, cache",
    [
        (np.float32, 4, None),
        (np.float32, 3, None),
        (np.float32, 8, "streaming"),
        (np.float64, 4, "streaming"),
        (np.uint8, 16, "streaming"),
        (np.bool_, 6, None),
        (np.float16, 8, None),
        (np.complex64, 2, "streaming"),
        (PADDED, 2, None),
        (PACKED, 16, None),
    ],
)
def test_runs_move_at_every_alignment(device, dtype, n, cache):
    x = numbered((3, 48), dtype)
    for source, target in [(0, 0), (16, 1), (1, 16), (2, 6), (-n, -n - 1)]:
        y, expected = np.zeros_like(x), np.zeros_like(x)
        run(move, x, y, source % 48 if source >= 0 else np.int64(source), target, n, cache, block=3)
        expected[:, target % 48 :][:, :n] = x[:, source % 48 :][:, :n]
        assert (y == expected).all()


def test_runs_follow_strides(device):
    x, y = numbered((3, 24), np.int32), fc.zeros((8, 3), np.float64)
    move[1, 3](fc.to_device(x)[:, ::-2], y.T, 4, 4, 4, None)
    assert (y.numpy().T[:, 4:] == x[:, ::-2][:, 4:8]).all() and not y.numpy()[:4].any()


@fc.kernel
def move_aligned(x, y, n: fc.Const[int], cache=None):
    i = n * fc.global_idx()
    fc.vstore(y, i, fc.vload(x, i, n, aligned=True, cache=cache), aligned=True, cache=cache)


@pytest.mark.parametrize("target", ARCHITECTURES)
@pytest.mark.parametrize("dtype, n", [(np.float32, 4), (np.float32, 8), (np.uint8, 16), (np.float16, 16)])
def test_sixteen_bytes_take_one_access(target, dtype, n):
    x = np.zeros(64, dtype)
    ptx = assemble(move_aligned, x, x.copy(), n, target=target)
    for access in ("ld", "st"):
        found = re.findall(rf"{access}\.global\S*", ptx)
        assert len(found) == n * x.itemsize // 16 and all(re.search(r"v4\.\w32|v2\.b64", a) for a in found)


def test_a_run_that_is_known_to_be_aligned_needs_no_promise():
    @fc.kernel
    def unpromised(x, y):
        fc.vstore(y, 4 * fc.global_idx(), fc.vload(x, 4 * fc.global_idx(), 4))

    x = fc.zeros(64, np.float32, device="cpu")
    found = re.findall(
        r"(?:ld|st)\.global\S*", assemble(unpromised, x, fc.zeros(64, np.float32, device="cpu"))
    )
    assert len(found) == 2 and all(".v4." in access for access in found)


def test_streaming_is_a_cache_operator():
    x = np.zeros(64, np.float32)
    ptx = assemble(move_aligned, x, x.copy(), 4, "streaming")
    assert "ld.global.cs.v4" in ptx and "st.global.cs.v4" in ptx


@fc.kernel
def pipeline(x, out, start, rounds, n: fc.Const[int]):
    """Each round reads what the next thread fetched. Rounds past `rounds` fetch zeros."""
    t = fc.thread_idx()
    stages = fc.shared_array((2, 32 * n), x.dtype)
    for step in range(len(out) + 1):
        fc.async_copy(stages, (step % 2, t * n), x, start + (step * 32 + t) * n, n, step < rounds)
        fc.async_commit()
        fc.async_wait(1)
        fc.barrier()
        if step > 0:
            fc.vstore(out, (step - 1, t * n), fc.vload(stages, ((step - 1) % 2, (t + 1) % 32 * n), n))
        fc.barrier()
    fc.async_wait()


@pytest.mark.parametrize("dtype, n", [(np.float32, 8), (np.float32, 1), (np.float64, 3), (np.uint8, 3)])
@pytest.mark.parametrize("checked", [False, True])
def test_asynchronous_copies_arrive(device, dtype, n, checked):
    for start in (0, 1):
        x, out = numbered(start + 3 * 32 * n, dtype), np.ones((4, 32 * n), dtype)
        with fc.checked(checked):
            run(pipeline, x, out, start, 3, n, block=32)
        assert (out[:3] == np.roll(x[start:].reshape(3, -1), -n, 1)).all() and not out[3].any()


@pytest.mark.parametrize("target", ARCHITECTURES)
def test_asynchronous_copies_use_cp_async_where_it_exists(target):
    ptx = assemble(pipeline, np.zeros(8, np.float32), np.zeros((4, 4), np.float32), 0, 3, 4, target=target)
    for instruction in ("cp.async.cg.shared.global", "cp.async.commit_group", "cp.async.wait_group 1"):
        assert (instruction in ptx) == (target != "sm_75")


@pytest.mark.parametrize(
    "call, complaint",
    [
        ("fc.vload(x, 0, len(x))", "known at compile time"),
        ("fc.vload(x, (0, 0), 4)", "takes 1 indices"),
        ("fc.vload(x, 0, 4, cache='none')", "streaming"),
        ("fc.vload(x, 0.0, 4)", "integer"),
        ("fc.vload(x, 0, 2.0)", "length of a run"),
        ("fc.vload((1, 2), 0, 2)", "array"),
        ("fc.vstore(x, 0, 1.0)", "tuple"),
        ("fc.vstore(x, 0, x)", "tuple"),
        ("fc.async_wait(len(x))", "known at compile time"),
    ],
)
@pytest.mark.parametrize("target", ["cpu", "sm_90"])
def test_a_bad_run_is_refused(call, complaint, target):
    with pytest.raises(fc.CompileError, match=f":2: .*{complaint}"):
        fc.from_source(f"def k(x):\n    {call}", "k").compile(np.zeros(8), target=target)
