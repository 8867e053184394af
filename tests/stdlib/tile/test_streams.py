"""`tile.stream`, by TMA and by copies. Checked mode runs TMA on the CPU."""

import contextlib

import cuda_stand_in
import numpy as np
import pytest
from support import run

import forgec as fc
from forgec.stdlib import tile


def checked_on_cpu(device):
    return fc.checked() if device.is_host else contextlib.nullcontext()


def numbers(shape, dtype=np.float32):
    return np.random.default_rng(0).integers(-9, 10, shape).astype(dtype)


def takes_tma(kernel, *args):
    return "cp.async.bulk.tensor" in kernel[1, 64].compile(*args, target="sm_90").ptx


@fc.kernel
def weighted_sums(x, edges, out, axis: fc.Const[int]):
    for case, (top, bottom, left, right) in enumerate(edges):
        total = tile.zeros((16, 64), x.dtype)
        for step, (t,) in enumerate(
            tile.stream((x[case % 2, top:bottom, left:right],), ((16, 64),), axis, 0, 2)
        ):
            total += t * (step + 1)
        tile.store(out[case], total)


@pytest.mark.parametrize(
    ("axis", "layout"),
    [
        (1, "rows"),
        *(
            pytest.param(*case, marks=pytest.mark.full)
            for case in [(0, "rows"), (0, "columns"), (1, "columns"), (0, "repeats")]
        ),
    ],
)
def test_a_view_reads_as_zeros_past_its_own_edges(device, axis, layout):
    """Some of the views suit TMA in every step, some in none, and some in all but the last."""
    x = numbers((2, 80, 272))
    given = fc.to_device(x.mT.copy()).mT if layout == "columns" else fc.to_device(x)
    if layout == "repeats":
        x, given = (np.broadcast_to(each[:, :1], x.shape) for each in (x, given))
    edges = np.array(
        [(0, 80, 0, 272), (0, 5, 0, 8), (4, 71, 8, 203), (3, 80, 1, 99), (9, 9, 4, 4), (79, 80, 4, 41)]
    )
    out = fc.zeros((len(edges), 16, 64), np.float32)
    with checked_on_cpu(device):
        weighted_sums[1, 64](given, fc.to_device(edges), out, axis)
    for case, (top, bottom, left, right) in enumerate(edges):
        view = np.pad(x[case % 2, top:bottom, left:right], ((0, 96), (0, 320)))
        steps = [view[16 * n :] if axis == 0 else view[:, 64 * n :] for n in range(5)]
        np.testing.assert_array_equal(out[case].numpy(), sum(n * t[:16, :64] for n, t in enumerate(steps, 1)))
    assert takes_tma(weighted_sums, given, fc.to_device(edges), out, axis)


@pytest.mark.full
def test_both_paths_give_the_driver_a_ragged_map_unless_the_array_is_empty(tmp_path):
    script = """
        from forgec.stdlib import tile

        @fc.kernel
        def last(x, out):
            for (t,) in tile.stream((x,), ((16, 32),), 0):
                tile.store(out, t)

        x, out = fc.zeros((40, 48), np.float32), fc.zeros((16, 32), np.float32)
        with watching(last[1, 64].compile(x, out), "tensor_map", 15) as words:
            for top in range(10):
                last[1, 64](x[top:], out)
                assert words[:9] == [2, 3, x.pointer + 192 * top, 32, 0, 32, 16, 192, 16]
                assert words[9:] == [2**30, 16, 1, 2**30, 2**34, 1]
            last[1, 64](fc.zeros((0, 48), np.float32), out)
            assert not any(words)
    """
    cuda_stand_in.run(tmp_path, script)


def test_a_launcher_tells_a_transpose_from_other_strides(device, warm):
    x, edges, out = (
        numbers((2, 128, 32)),
        fc.to_device(np.array([(0, 16, 0, 64)])),
        fc.zeros((1, 16, 64), np.float32),
    )
    given = fc.to_device(x)
    warm(lambda: weighted_sums[1, 64](given.mT, edges, out, 0))
    weighted_sums[1, 64](given.mT[:, ::2], edges, out, 0)
    np.testing.assert_array_equal(out.numpy()[0], x.mT[0, ::2, :64])


@pytest.mark.parametrize(
    ("loop", "is_by_tma"),
    [
        ("for i, (t,) in enumerate(steps):\n        for _ in x: break", True),
        ("for (t,) in steps:\n        if t.max() > 0: break", False),
        ("for (t,) in steps:\n        for _ in x: return", False),
        ("for (t,) in steps:\n        for _ in x: pass\n        else: break", False),
        ("for (t,), _ in zip(steps, range(2)):\n        pass", False),
    ],
)
def test_a_loop_that_may_end_early_leaves_tma_alone(loop, is_by_tma):
    kernel = fc.from_source(
        f"from forgec.stdlib import tile\ndef k(x):\n    steps = tile.stream((x,), (64,), 0)\n    {loop}", "k"
    )
    assert takes_tma(kernel, numbers(640)) == is_by_tma


@fc.kernel
def differences(x, weights, out, stages: fc.Const[int]):
    previous = total = tile.zeros((16, 16), x.dtype)
    for step, (t, w) in enumerate(tile.stream((x, weights), ((16, 16), (16,)), (1, 0), 1, stages)):
        total, previous = total + (t - 2 * previous) * w * step, t
    tile.store(out, total)


@pytest.mark.parametrize("stages", [1, 2, None])
def test_a_streamed_tile_stays_valid(device, stages):
    x, weights, out = numbers((13, 104)), numbers(70), np.zeros((16, 16), np.float32)
    with checked_on_cpu(device):
        run(differences, x, weights, out, stages, block=64)
    steps = np.pad(x, ((0, 3), (0, 8)), constant_values=1).reshape(16, 7, 16)
    changes = steps - 2 * np.pad(steps, ((0, 0), (1, 0), (0, 0)))[:, :-1]
    factors = np.pad(weights, (0, 42), constant_values=1).reshape(7, 16) * np.arange(7)[:, None]
    np.testing.assert_array_equal(out, (changes * factors).sum(1))


def test_a_stream_may_be_left_and_started_again(device):
    @fc.kernel
    def first_large(x, out):
        for row in range(len(x)):
            for (t,) in tile.stream((x[row],), (64,), 0):
                if t.max() > 50:
                    tile.store(out[row], t)
                    break

    x, out = numbers((3, 640)), np.zeros((3, 64), np.float32)
    x[0, 70], x[1, 5], x[2, 639] = 99, 99, 99
    with checked_on_cpu(device):
        run(first_large, x, out, block=64)
    np.testing.assert_array_equal(out, [x[0, 64:128], x[1, :64], x[2, 576:]])


def test_checked_mode_reports_a_write_to_what_is_still_to_come():
    @fc.kernel
    def overtake(x):
        for step, (t,) in enumerate(tile.stream((x,), (32,), 0)):
            tile.store(x[32 * step + 32 :], t + 1)

    with fc.checked(), pytest.raises(fc.KernelError, match="race"):
        overtake[1, 32](np.zeros(128, np.float32))
