"""NumPy's own file formats. The elements pass through the host's memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from forgec.array.core import Array
from forgec.array.creation import Where, to_device, to_host
from forgec.array.dispatch import Function
from forgec.array.functions.arguments import implements


def _saving(write: Function) -> Function:
    def save(*args: Any, **kwargs: Any) -> None:
        write(*to_host(args), **{name: to_host(value) for name, value in kwargs.items()})

    save.__name__ = save.__qualname__ = write.__name__
    return implements(0)(save)


save, savetxt = _saving(np.save), _saving(np.savetxt)
savez, savez_compressed = _saving(np.savez), _saving(np.savez_compressed)


@implements(0)
def load(file: Any, mmap_mode: Any = None, *, device: Where = None) -> Array | dict[str, Array]:
    """The array in a `.npy` file, or a dict of those in a `.npz` file. It never loads a pickle."""
    found = np.load(file, mmap_mode)
    if isinstance(found, np.ndarray):
        return to_device(found, device)
    with found:
        return {name: to_device(array, device) for name, array in found.items()}


@implements(0)
def loadtxt(fname: Any, *args: Any, device: Where = None, **kwargs: Any) -> Array:
    return to_device(np.loadtxt(fname, *args, **kwargs), device)


@implements(0)
def frombuffer(
    buffer: Any, dtype: Any = float, count: int = -1, offset: int = 0, *, device: Where = None
) -> Array:
    """A copy of a buffer's elements."""
    return to_device(np.frombuffer(buffer, dtype, count, offset), device)


@implements(0)
def fromfile(file: Any, *args: Any, device: Where = None, **kwargs: Any) -> Array:
    return to_device(np.fromfile(file, *args, **kwargs), device)


@implements(0)
def fromiter(iter: Any, dtype: Any, count: int = -1, *, device: Where = None) -> Array:
    return to_device(np.fromiter(iter, dtype, count), device)


@implements(0)
def array2string(a: Any, *args: Any, **kwargs: Any) -> str:
    return np.array2string(np.asarray(a), *args, **kwargs)
