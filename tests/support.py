"""What tests of every kind share."""

import inspect
import re

import numpy as np

import forgec as fc

ARCHITECTURES = ("sm_75", "sm_90", "sm_120")


def run(kernel, *args, grid=1, block=1, shared_bytes=0):
    """Launches on copies of the NumPy arguments on the default device, and copies them back."""
    moved = [fc.to_device(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    kernel[grid, block, None, shared_bytes](*moved)
    fc.synchronize()
    for arg, copy in zip(args, moved, strict=True):
        if isinstance(arg, np.ndarray):
            arg[...] = copy.numpy()


def assemble(kernel, *args, target="sm_90", **kwargs):
    """The PTX of a kernel or a primitive, once ptxas has accepted it."""
    compiled = kernel.compile(*args, target=target, **kwargs)
    assert compiled.resources.registers, "ptxas is missing: install the dev extra"
    return compiled.ptx


def place(function, text):
    """A pattern for the `file:line` of some text in a function."""
    lines, first = inspect.getsourcelines(function)
    (line,) = (first + at for at, line in enumerate(lines) if text in line)
    return re.escape(f"{inspect.getsourcefile(inspect.unwrap(function))}:{line}")


@fc.kernel
def slow_fill(out, value):
    """Takes milliseconds on a GPU, so that work which fails to wait for it gets there first."""
    start = fc.clock()
    while fc.thread_idx() == 0 and fc.clock() - start < 4_000_000:
        pass
    fc.barrier()
    out[fc.global_idx()] = value
