"""Checks a launch's derived kernels against finite differences."""

import numpy as np

import forgec as fc
from forgec.backends.registry import find_target
from forgec.passes.differentiation.kernels import Request, reverse_kernel
from forgec.runtime import derivatives
from forgec.types.scalars import FLOAT64


class Launch:
    """A launch on arrays that may overlap and may have any strides. Its state is one vector of floats."""

    def __init__(self, kernel, grid, block, *args, shared_bytes=0):
        self.kernel, self.sizes, self.args = kernel, (grid, block, None, shared_bytes), args
        arrays = [arg for arg in args if isinstance(arg, np.ndarray)]
        self.bases = list({id(base): base for base in map(_base, arrays)}.values())
        self.numbers = {
            at: arg for at, arg in enumerate(args) if isinstance(arg, float | complex | np.floating)
        }
        self.state = [*self.bases, *(np.array([number]) for number in self.numbers.values())]

    def on_device(self, state):
        """Its memory, and the arguments as views of that."""
        memory = [fc.to_device(each) for each in state]
        holders = dict(zip(self.numbers, memory[len(self.bases) :], strict=True))

        def view(arg):
            (at,) = (at for at, base in enumerate(self.bases) if base is _base(arg))
            offset = arg.ctypes.data - self.bases[at].ctypes.data
            return memory[at].window(arg.shape, arg.strides, offset, arg.dtype)

        return memory, [
            view(arg) if isinstance(arg, np.ndarray) else holders.get(at, arg)
            for at, arg in enumerate(self.args)
        ]

    def run(self, state):
        """The state afterwards, and the launch as it would be differentiated."""
        memory, args = self.on_device(state)
        for at, number in self.numbers.items():
            args[at] = type(number)(args[at].numpy()[0])
        replay = derivatives.record(self.kernel._launch(self.sizes, tuple(args), {}))
        return [each.numpy() for each in memory], replay

    def derive(self, mode, seeds):
        """What `pull_back` or `push_forward` makes of a derivative of the state."""
        _, replay = self.run(self.state)
        memory, before = self.on_device(self.state)
        values = [
            before[slot - 1] if slot in replay.arrays and slot <= len(before) else value
            for slot, value in enumerate(replay.values)
        ]
        results, views = self.on_device(seeds)
        wanted = [at for at, arg in enumerate(self.args) if np.asarray(arg).dtype.kind not in "biu"]
        mode(replay._replace(values=values), {at + 1: views[at] for at in wanted})
        for kept, original in zip(memory, self.state, strict=True):
            np.testing.assert_array_equal(kept.numpy(), original)
        return [each.numpy() for each in results]


def _base(array):
    return array if array.base is None else _base(array.base)


def require_derivatives(launch, seed=0, step=1e-6, tolerance=1e-6):
    """The tangent matches central differences, and the reverse kernel is its transpose."""
    rng = np.random.default_rng(seed)

    def random(like):
        if like.dtype.kind not in "fc":
            return np.zeros_like(like)
        return rng.normal(size=like.view(like.real.dtype).shape).astype(like.real.dtype).view(like.dtype)

    tangent, cotangent = ([random(each) for each in launch.state] for _ in range(2))
    ahead, behind = (
        launch.run([(x + h * t).astype(x.dtype) for x, t in zip(launch.state, tangent, strict=True)])[0]
        for h in (step, -step)
    )
    pushed = launch.derive(derivatives.push_forward, tangent)
    for found, x, y in zip(pushed, ahead, behind, strict=True):
        if found.dtype.kind in "fc":
            np.testing.assert_allclose(found, (x - y) / (2 * step), rtol=tolerance, atol=tolerance)
    pulled = launch.derive(derivatives.pull_back, cotangent)
    products = [
        sum(np.vdot(x, y).real for x, y in zip(*pair, strict=True))
        for pair in ((pushed, cotangent), (tangent, pulled))
    ]
    np.testing.assert_allclose(*products, rtol=1e-9, atol=1e-9)


def reverse_compiled(launch, target):
    """The reverse kernel for any target, with every float differentiated."""
    call = launch.kernel._bind(launch.args, {})
    variant, _ = launch.kernel._variants.specialize(call, find_target(target), needs_ir=True)
    source = derivatives.Source(variant, call.leaves)
    numbers = tuple((slot, FLOAT64) for slot in source.numbers)
    request = Request(
        len(source.captures.replay(call.leaves)), frozenset(source.arrays), numbers, frozenset()
    )
    return source.lowered(source.derived(reverse_kernel, request)).compiled(overlapping=False)
