"""Reverse and tangent kernels, against finite differences of the kernel itself."""

import math
import operator
import re

import ml_dtypes
import numpy as np
import pytest
from gradients import Launch, require_derivatives, reverse_compiled
from support import place

import forgec as fc
from forgec import stdlib
from forgec.backends.registry import find_device
from forgec.intrinsics.derivatives import call_custom, grad, stop_gradient
from forgec.runtime import derivatives
from forgec.runtime.workspace import Workspace


def normal(*shape, dtype=np.float64):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


@fc.kernel
def stencil(u, out, alpha):
    i, j = fc.global_idx(1), fc.global_idx(0)
    if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1:
        out[i, j] = u[i, j] + alpha * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j])


@fc.kernel
def all_pairs(p, energy, softening):
    i = fc.global_idx()
    if i >= len(p):
        return
    total = p.dtype.type(0)
    for j in range(len(p)):
        if j != i:
            d = p[j] - p[i]
            total += fc.rsqrt(d @ d + softening)
    fc.atomic_add(energy, 0, total)


@fc.kernel
def steps_in_place(x, v, k, steps):
    for i in range(fc.global_idx(), len(x), fc.global_dim()):
        for step in range(steps + i):
            v[i] -= 0.1 * k * math.sin(x[i])
            x[i] += 0.1 * v[i]
            if x[i] > 1 and step > 1:
                break


@fc.kernel
def swaps_buffers(x, y):
    a, b = x, y
    for _ in range(len(x) // 8):
        i = fc.thread_idx()
        b[i] = a[i - 1] * math.cos(a[i])
        fc.barrier()
        a, b = b, a


@fc.kernel
def block_product(x, out):
    cells, more = fc.shared_array(32, np.float64), fc.dynamic_shared(np.float64)
    t, half = fc.thread_idx(), 16
    cells[t] = more[t] = 1 + 0.1 * x[fc.global_idx()]
    while half:
        fc.barrier()
        if t < half:
            cells[t] *= cells[t + half] * more[-1 - t]
        half //= 2
    if fc.barrier_any(t == 0) and t == 0:
        out[fc.block_idx()] = cells[0]


@fc.kernel
def shuffles(x, out, distance):
    t = fc.thread_idx()
    v = x[t]
    v += fc.shuffle_down(v, 3) * fc.shuffle_up(v, distance, width=8)
    v = math.sin(v) + fc.shuffle(v, 5) * fc.shuffle_xor((v, t), 6)[0]
    v = math.sin(v) * fc.shuffle(v, t * t) + fc.shuffle_down(v, t % 3)
    if t % 32 < 4:
        v *= fc.shuffle_xor(v, 1, mask=0xF)
    out[t] = v


@fc.kernel
def copies(x, out):
    t = fc.thread_idx()
    staged, own = fc.shared_array(32, np.float64), fc.local_array(4, np.float64)
    fc.async_copy(staged, 4 * t, x, 4 * t, 4, t != 2)
    fc.async_commit()
    fc.async_wait()
    fc.barrier()
    fc.vstore(own, 0, fc.vload(staged, 28 - 4 * t, 4, aligned=True))
    for k in range(t):
        own[k % 4] *= own[(k + 1) % 4]
    fc.vstore(out, 4 * t, fc.vload(own, 0, 4), cache="streaming")


@fc.kernel
def waves(z, w, out):
    i = fc.global_idx()
    out[i] = np.exp(z[i] * w) / (3 + z[-1 - i])


@fc.kernel
def collectives(x, out):
    t = fc.thread_idx()
    v = x[t]
    out[t] = stdlib.block.scan(1 + 0.1 * v, operator.mul) * stdlib.warp.reduce((v, t), max)[0]


def doubled(x):
    twice = lambda x: fc.bitcast(fc.bitcast(x, np.int64) + (1 << 52), np.float64)  # noqa: E731
    return call_custom(twice, lambda x: (twice(x), None), lambda _, g: (2 * g,), x)


@fc.kernel
def with_rules(x, out):
    i = fc.global_idx()
    for _ in range(i):
        x[i] = math.sin(doubled(x[i]))
    out[i] = grad(lambda y: math.cos(y * x[i]))(out[i])


@fc.kernel
def tiled_pairs(x, out):
    tile, t, total = fc.shared_array(32, np.float64), fc.thread_idx(), 0.0
    for start in range(0, len(x), 32):
        tile[t] = x[start + t]
        fc.barrier()
        for k in range(len(x) // 2):
            total += tile[k] * tile[k] * x[t]
        fc.barrier()
    out[t] = total


@fc.kernel
def wide_stencil(u, out):
    i, j = fc.global_idx(1), fc.global_idx(0) + 2
    if j < u.shape[1] - 9:
        out[i, j] = u[i, j - 2] * u[i, j] + u[i, j + 1] * u[i, j + 9] + u[i + 1, j] * u[i + 1, j - 1]


CASES = {
    "wide stencil": lambda: Launch(wide_stencil, (3, 1), (32, 2), normal(3, 90), normal(2, 90)),
    "tiled pairs": lambda: Launch(tiled_pairs, 1, 32, normal(64), normal(32)),
    "stencil": lambda: Launch(stencil, (1, 2), (8, 4), normal(7, 6), normal(7, 6) + 1, 0.3),
    "all pairs": lambda: Launch(all_pairs, 1, 64, normal(40, 3), normal(1), 0.5),
    "in place": lambda: Launch(steps_in_place, 2, 2, normal(9), normal(10), np.float64(1.5), 3),
    "swapped": lambda: Launch(swaps_buffers, 1, 24, normal(24), normal(25)[::-1]),
    "shared": lambda: Launch(block_product, 2, 32, normal(64), normal(2), shared_bytes=256),
    "shuffles": lambda: Launch(shuffles, 1, 44, normal(44), normal(45), 2),
    "collectives": lambda: Launch(collectives, 1, 64, normal(64), normal(65)),
    "copies": lambda: Launch(copies, 1, 8, normal(32), normal(33)),
    "complex": lambda: Launch(waves, 1, 4, normal(8).view(complex), 0.3 - 1j, normal(10).view(complex)),
    "rules": lambda: Launch(with_rules, 1, 4, normal(4), normal(5)),
}


@pytest.mark.unportable
@pytest.mark.parametrize("case", CASES)
def test_both_modes(device, case):
    require_derivatives(CASES[case]())


@pytest.mark.parametrize(
    "case",
    [case if case == "shared" else pytest.param(case, marks=pytest.mark.full) for case in CASES],
)
def test_derived_kernels_have_no_races(case):
    with find_device("cpu"), fc.checked():
        require_derivatives(CASES[case]())


def stores_once(x, out):
    i = fc.global_idx()
    if i % 2:
        out[i] = 2 * x[i]
    else:
        for j in range(len(x) // 2):
            out[i, j] = x[i, j]


def stores_twice(x, out):
    out[fc.global_idx(), 0] = x[0, 0]
    out[fc.global_idx(), len(x) - 4] = x[1, 1]


def stores_in_a_loop(x, out):
    for j in range(len(x)):
        out[fc.global_idx(), 0] = x[j, 0]


def stores_in_each_block(x, out):
    out[fc.thread_idx(), 0] = x[0, 0]


def stores_in_each_row(x, out):
    out[fc.global_idx(), 0] = x[0, 0]


@pytest.mark.parametrize(
    ("function", "block", "is_once", "total"),
    [
        (stores_once, 2, True, 12),
        (stores_twice, 2, False, 4),
        (stores_in_a_loop, 2, False, 4),
        (stores_in_each_block, 2, False, 2),
        (stores_in_each_row, 2, True, 4),
        (stores_in_each_row, (2, 2), False, 4),
    ],
)
def test_a_cotangent_is_only_read_where_each_element_is_stored_once(device, function, block, is_once, total):
    replay = replay_of(fc.kernel(function), block, normal(4, 2), normal(4, 2), grid=2)
    by_x, by_out = pulled(replay._replace(fresh=frozenset([2])), x=np.zeros((4, 2)), out=np.ones((4, 2)))
    assert (by_x.sum(), by_out.all()) == (total, is_once)


@fc.kernel
def multiplies(x, y, out):
    i = fc.global_idx()
    out[i] = x[i] * y[i]
    out[i] += math.sin(x[i])


def test_aliased_arguments(device):
    x, y = normal(4), normal(8)
    for args in (
        (x, x, x),
        (x, x, y[:4]),
        (y[::2], y[1::2], y[::2]),
        (np.broadcast_to(x[0:1], 4), y[:4], y[4:]),
    ):
        require_derivatives(Launch(multiplies, 1, 4, *args))


def replay_of(kernel, block, *args, grid=1):
    args = [fc.to_device(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    before = [arg.copy() if isinstance(arg, fc.Array) else arg for arg in args]
    replay = derivatives.record(kernel._launch((grid, block), tuple(args), {}))
    return replay._replace(values=[None, *before, *replay.values[len(args) + 1 :]])


def pulled(replay, **cotangents):
    """By the names of the arrays."""
    slots = {buffer.name: slot for slot, buffer in replay.arrays.items()}
    gradients = {name: fc.to_device(cotangent) for name, cotangent in cotangents.items()}
    derivatives.pull_back(replay, {slots[name]: gradient for name, gradient in gradients.items()})
    return [gradient.numpy() for gradient in gradients.values()]


def test_captured_arrays_and_scratch_without_a_gradient(device):
    weights = fc.to_device(np.array([2.0, 3.0]))

    @fc.kernel
    def through_scratch(scratch, out):
        i = fc.global_idx()
        scratch[i] = weights[i] ** 2
        out[i] = scratch[i] * weights[0]

    replay = replay_of(through_scratch, 2, np.zeros(2), np.zeros(2))
    assert {replay.arrays[slot].name for slot in replay.reads} == {"scratch", "weights"}
    by_weights, by_out = pulled(replay, weights=np.zeros(2), out=np.ones(2))
    assert (by_weights.tolist(), by_out.tolist()) == ([21, 12], [0, 0])


@pytest.mark.unportable
def test_structs(device):
    @fc.kernel
    def drifts(bodies):
        body = bodies[fc.global_idx()]
        bodies[fc.global_idx()] = body.count + 1, body.x + body.count * body.v**2, body.v

    dtype = np.dtype([("count", np.int32), ("x", np.float16), ("v", np.float64)], align=True)
    (gradient,) = pulled(
        replay_of(drifts, 1, np.array([(3, 1, 2)], dtype)), bodies=np.array([(0, 1, 5)], dtype)
    )
    assert gradient.tolist() == [(0, 1, 17)]


@pytest.mark.unportable
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.float8_e4m3fn, np.float32])
def test_narrower_floats(device, dtype):
    x, y = np.array([0, 0], dtype), np.array([3, 5], dtype)
    replay = replay_of(multiplies, 2, x, y, y)
    by_x, by_out = pulled(replay, x=np.ones(2, dtype), out=np.array([2, 1], dtype))
    assert (by_x.tolist(), by_out.tolist()) == ([9, 7], [0, 0])


@pytest.mark.unportable
def test_narrow_gradients_are_summed_in_float32(device):
    @fc.kernel
    def weighs(w, out):
        t = fc.thread_idx()
        staged, own = fc.shared_array(1, w.dtype), fc.local_array(2, w.dtype)
        if t == 0:
            staged[0] = w[1]
        fc.barrier()
        own[t % 2] = fc.shuffle_xor(w[0], 1)
        out[t] = own[t % 2] + staged[0] * 2

    w, out = (np.ones(n, ml_dtypes.bfloat16) for n in (2, 512))
    replay = replay_of(weighs, 512, w, out)
    assert pulled(replay, w=0 * w, out=out)[0].tolist() == [512, 1024]  # bfloat16 counts only to 256
    derivatives.push_forward(replay, {1: fc.to_device(w), 2: (tangent := fc.to_device(out))})
    assert set(tangent.numpy().tolist()) == {3}


def test_a_zero_cotangent_and_a_branch_not_taken_give_no_nan(device):
    @fc.kernel
    def roots(x, out):
        i = fc.global_idx()
        root = math.sqrt(x[i])
        out[i] = root if x[i] != 0 else 3 * x[i]

    by_x, _ = pulled(
        replay_of(roots, 3, np.array([0.0, -1, 4]), np.zeros(3)), x=np.zeros(3), out=np.array([1.0, 0, 1])
    )
    assert by_x.tolist() == [3, 0, 0.25]


@pytest.mark.unportable
def test_threads_that_store_one_value_count_once(device):
    @fc.kernel
    def everyone(x, out):
        cell, total = fc.shared_array(1, np.float64), 0.0
        for k in range(len(x)):
            cell[0] = x[k]
            fc.barrier()
            total += cell[0] ** 2
            fc.barrier()
        out[0] = total

    by_x, _ = pulled(
        replay_of(everyone, 64, np.array([1.0, 2, 3]), np.zeros(1)), x=np.zeros(3), out=np.ones(1)
    )
    assert by_x.tolist() == [2, 4, 6]


@fc.kernel
def compounds(x, steps):
    value = x[0]
    for _ in range(steps if fc.global_idx() == 0 else 0):
        value += value * value / steps
    if fc.global_idx() == 0:
        x[0] = value


def test_storage_grows_to_what_the_loops_need(device):
    for steps in (10, 100_000):
        (slope,) = pulled(replay_of(compounds, 2, np.array([0.5]), steps), x=np.ones(1))
    np.testing.assert_allclose(slope, 4, rtol=1e-3)
    with pytest.raises(MemoryError, match="compounds needs [0-9,]+ bytes for the values in its loops"):
        pulled(replay_of(compounds, 256, np.array([0.5]), 10**6, grid=4096), x=np.ones(1))


@fc.kernel
def tiled_product(a, b, out):
    left, right = fc.shared_array((8, 8), np.float32), fc.shared_array((8, 8), np.float32)
    i, j, total = fc.thread_idx(1), fc.thread_idx(0), np.float32(0)
    for start in range(0, len(b), 8):
        left[i, j], right[i, j] = a[i, start + j], b[start + i, j]
        fc.barrier()
        for k in fc.unroll(range(8)):
            total += left[i, k] * right[k, j]
        fc.barrier()
    out[i, j] = total


def test_what_can_be_recomputed_is_not_stored(device, monkeypatch):
    depths, read = [], Workspace.read_count
    monkeypatch.setattr(Workspace, "read_count", lambda *args: depths.append(read(*args)) or depths[-1])
    pulled(replay_of(all_pairs, 32, normal(32, 3), normal(1), 0.5), p=normal(32, 3), energy=normal(1))
    assert depths == []
    a, b, g = (normal(*shape, dtype=np.float32) for shape in ((8, 24), (24, 8), (8, 8)))
    by_a, by_b, _ = pulled(replay_of(tiled_product, (8, 8), a, b, g), a=0 * a, b=0 * b, out=g)
    np.testing.assert_allclose(np.vstack([by_a.T, by_b]), np.vstack([b @ g.T, a.T @ g]), atol=1e-4)
    assert depths == [3 * 2]  # the two elements that a thread overwrites in each of three steps


@pytest.mark.parametrize("case", ["all pairs", "in place", "shuffles", "wide stencil"])
def test_ptxas_accepts_reverse_kernels(case):
    assert (
        reverse_compiled(CASES[case](), "sm_90").resources.local_bytes <= 48
    )  # libdevice's sine has an array


def test_a_warp_sums_a_batch_of_iterations_at_once():
    # In a batch, a shuffle for each of the 32 terms but one, of two words. A single iteration takes six.
    assert reverse_compiled(CASES["all pairs"](), "sm_90").ptx.count("shfl.sync.bfly") >= 2 * (31 + 6)


def test_a_stencil_s_lanes_hand_each_other_their_terms():
    # Two words each, for the two near neighbours in one row and the one in the other.
    assert (
        len(re.findall(r"shfl.sync.(up|down)", reverse_compiled(CASES["wide stencil"](), "sm_90").ptx)) == 6
    )


@fc.kernel
def swaps(x, out):
    fc.atomic_cas(out, 0, 0.0, x[0])


@fc.kernel
def takes_a_ticket(x, out):
    out[0] = x[0] * fc.atomic_add(out, 1, 1.0)


@fc.kernel
def flips_a_bit(x, out):
    out[0] = fc.bitcast(fc.bitcast(x[0], np.int64) ^ 1, np.float64)


@fc.kernel
def views_the_bits(x, out):
    out[0] = fc.bitcast(x.view(np.int64)[0], np.float64)


@fc.kernel
def keeps_the_greatest(x, out):
    fc.atomic_max(out, 0, x[0])


@pytest.mark.unportable
@pytest.mark.parametrize(
    ("kernel", "text", "message"),
    [
        (swaps, "fc.atomic_cas", "`atomic_cas` has no derivative"),
        (takes_a_ticket, "fc.atomic_add", "the value that `atomic_add` gives depends on timing"),
        (flips_a_bit, "fc.bitcast", "`bitcast` has no derivative"),
        (views_the_bits, "x.view", "a differentiated array that is viewed as another type"),
        (keeps_the_greatest, "fc.atomic_max", "`atomic_max` has no derivative"),
    ],
)
def test_what_has_no_derivative_is_refused_at_its_line(device, kernel, text, message):
    replay = replay_of(kernel, 1, np.ones(2), np.zeros(2))
    for mode in (derivatives.pull_back, derivatives.push_forward):
        with pytest.raises(fc.CompileError, match=f"{place(kernel, text)}.*: {message}(.|\n)*custom_vjp"):
            mode(replay, {1: fc.zeros(2), 2: fc.ones(2)})


def test_assembly_is_refused_only_where_it_matters():
    @fc.kernel
    def approximates(x, out):
        out[0] = x[0] * fc.asm("ex2.approx.f32 $0, $1;", "=f,f", np.float32, stop_gradient(x[1]), pure=True)
        out[1] = fc.asm("lg2.approx.f32 $0, $1;", "=f,f", np.float32, x[1], pure=True)

    x, out = np.ones((2, 2), np.float32)
    with pytest.raises(fc.CompileError, match=f"{place(approximates, 'lg2')}.*: `asm` has no derivative"):
        reverse_compiled(Launch(approximates, 1, 1, x, out), "sm_90")


def test_a_custom_rule_covers_assembly():
    def forward(x):
        power = fc.asm("ex2.approx.f32 $0, $1;", "=f,f", np.float32, x)
        return power, power

    def exp2(x):
        return call_custom(np.exp2, forward, lambda power, g: (g * power * math.log(2),), x)

    @fc.kernel
    def powers(x, out):
        out[0] = exp2(x[0])

    x, out = np.ones((2, 2), np.float32)
    assert reverse_compiled(Launch(powers, 1, 1, x, out), "sm_90").ptx.count("ex2.approx") == 1


@pytest.mark.unportable
def test_threads_may_return_before_the_first_barrier(device):
    @fc.kernel
    def mirrors(x, k):
        cells, t = fc.shared_array(8, np.float64), fc.thread_idx()
        if t >= len(x):
            return
        cells[t] = k * x[t]
        fc.barrier()
        x[t] *= cells[len(x) - 1 - t]

    require_derivatives(Launch(mirrors, 1, 32, normal(7), 0.5))


def _meet(how, value):
    if how == "barrier":
        fc.barrier()
    if how == "ballot":
        return value * fc.ballot(True)
    return fc.shuffle(value, 0) if how == "shuffle" else value


@fc.kernel
def leaves(x, first: fc.Const[str], second: fc.Const[str], staying):
    cells, t = fc.shared_array(64, np.float64), fc.thread_idx()
    cells[t] = x[t]
    value = _meet(first, x[t])
    if t >= staying:
        return
    x[t] = _meet(second, value) * cells[63 - t if "barrier" in (first, second) else t]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("nothing", "barrier"),
        ("barrier", "shuffle"),
        ("shuffle", "ballot"),
        pytest.param("barrier", "barrier", marks=pytest.mark.full),
        pytest.param("shuffle", "barrier", marks=pytest.mark.full),
    ],
)
def test_a_return_that_others_wait_for_is_an_error(first, second):
    with find_device("cpu"):
        for staying in (8, 32) if second == "barrier" else (8,):
            with pytest.raises(fc.KernelError, match="returns while a barrier or a warp's call waits"):
                pulled(replay_of(leaves, 64, np.ones(64), first, second, staying), x=np.ones(64))


@pytest.mark.unportable
def test_a_whole_warp_may_return_before_another_shuffles(device):
    require_derivatives(Launch(leaves_a_warp, 1, 64, normal(64)))


@fc.kernel
def leaves_a_warp(x):
    cells, t = fc.shared_array(64, np.float64), fc.thread_idx()
    cells[t] = x[t]
    fc.barrier()
    if t < 32:
        x[t] = fc.shuffle(cells[t], 3) * cells[63 - t]


def test_bad_gradients(device):
    @fc.kernel
    def scales(x, factor: fc.Const[float], shift):
        x[0] = factor * x[0] + shift

    replay = replay_of(scales, 1, np.ones(2), 2.0, 1.0)
    with pytest.raises(ValueError, match="derivative of `x` must have its shape, strides and type"):
        derivatives.pull_back(replay, {1: fc.zeros(4)[::2]})
    with pytest.raises(fc.CompileError, match="compiled for the value of a number"):
        derivatives.pull_back(replay, {1: fc.zeros(2), 2: fc.zeros(1)})
    with pytest.raises(ValueError, match="an array with one float32 or float64"):
        derivatives.pull_back(replay, {1: fc.zeros(2), 3: fc.zeros(1, np.int64)})
    tangent = fc.ones(2)
    derivatives.push_forward(replay, {1: tangent, 3: 10.0})
    assert tangent.numpy().tolist() == [12, 1]


def test_fast_math_does_not_reach_a_reverse_kernel():
    """Its two sweeps could disagree on a branch, and so on what the stack holds."""

    def steps(x):
        for j in range(1, len(x)):
            if x[j] / x[0] > 1:
                x[j] *= x[j - 1]

    launches = (
        Launch(fc.kernel(steps, math=mode), 1, 1, np.ones(4, np.float32)) for mode in ("default", "fast")
    )
    default, fast = (reverse_compiled(launch, "sm_90").ptx for launch in launches)
    assert fast == default
