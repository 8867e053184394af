"""`fc.Array`: an array on any device."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from types import GenericAlias, ModuleType
from typing import Any, Self

import numpy as np

from forgec.array.dispatch import IMPLEMENTATIONS
from forgec.array.flat import Flat
from forgec.array.methods import Methods
from forgec.array.transfers import as_view, transfer
from forgec.backends.device import Queue
from forgec.runtime import layout, pickling
from forgec.runtime.effects import Effects, announce, copy_bytes
from forgec.runtime.interop import exports
from forgec.runtime.interop.foreign import numpy_view
from forgec.runtime.streams import chosen_queue, use_queue
from forgec.runtime.taping import unrecorded
from forgec.runtime.views import Shape, View
from forgec.stdlib.planning.plan import Plan
from forgec.types.composites import Type
from forgec.types.dtypes import dtype as to_dtype

# Of the Python Array API standard.
API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")


@dataclass(frozen=True)
class Flags:
    """Those of NumPy's flags that mean something on a device. `flags["C_CONTIGUOUS"]` works too."""

    c_contiguous: bool
    f_contiguous: bool
    writeable: bool

    @property
    def contiguous(self) -> bool:
        return self.c_contiguous

    def __getitem__(self, name: str) -> bool:
        short = {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable"}
        if not hasattr(self, field := short.get(name, name.lower())):
            raise KeyError(name)
        return getattr(self, field)


class Array(View, Methods):
    """An array on a device, with NumPy's attributes, indexing, operators and common functions.

    `fc.to_device`, `fc.asarray`, `fc.empty` and their kin make one.
    """

    # Only 0-d arrays set this. See `Methods._stands_for_scalar`.
    __slots__ = ("_is_scalar",)
    _is_scalar: bool
    __class_getitem__ = classmethod(GenericAlias)  # type: ignore[var-annotated]

    @classmethod
    def allocate(cls, queue: Queue, shape: Shape, dtype: np.dtype) -> Self:
        """A new array. Unlike `allocator`'s, a 0-d one is an array and not a scalar, as `np.empty(())` is."""
        return super().allocator(queue, shape, dtype)()

    @classmethod
    def allocator(cls, queue: Queue, shape: Shape, dtype: np.dtype) -> Callable[[], Self]:
        """A function that allocates a primitive's result. A 0-d one stands for NumPy's scalar."""
        allocate = super().allocator(queue, shape, dtype)
        if shape:
            return allocate

        def allocate_scalar() -> Any:
            scalar = allocate()
            scalar._is_scalar = True
            return scalar

        return allocate_scalar

    @property
    def _element(self) -> Type:
        return self.array_type.element

    @property
    def T(self) -> Array:
        """A view with the axes reversed."""
        return self.window(self.shape[::-1], self.strides[::-1])

    def transpose(self, *axes: Any) -> Array:
        """A view with the axes in the given order."""
        order = axes[0] if len(axes) == 1 else axes or None
        return self.T if order is None else layout.transpose(self, layout.as_shape(order))

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> Array:
        """The same elements in another shape: a view where strides allow one, and else a copy."""
        full = layout.complete_shape(layout.as_shape(shape[0] if len(shape) == 1 else shape), self.size)
        if is_fortran(order, self):
            return self.T.reshape(full[::-1], copy=copy).T
        view = None if copy else layout.reshape(self, full)
        if view is None and copy is False:
            raise ValueError(f"`copy=False` cannot be met: these strides give no view of shape {full}")
        return self.copy().reshape(full) if view is None else view

    @property
    def flags(self) -> Flags:
        """How it lies in memory, and whether it may be written."""
        return Flags(layout.is_contiguous(self), layout.is_contiguous(self.T), self.writable)

    @property
    def flat(self) -> Flat:
        """The elements in C order, to read or assign by one index."""
        return Flat(self)

    def view(self, dtype: Any = None) -> Array:
        """The same bytes as another type."""
        return layout.reinterpret(self, self.dtype if dtype is None else to_dtype(dtype))

    def copy(self, order: str = "C") -> Array:
        """A contiguous copy on the same device."""
        return IMPLEMENTATIONS[np.ndarray.copy](self, order)

    def to_device(self, device: Any, /, *, stream: Any = None) -> Array:
        """The array itself if it is on that device, and else a copy there."""
        if stream is not None:
            raise ValueError("`to_device` takes no stream: call it inside the stream's `with` block")
        return IMPLEMENTATIONS[np.asarray](self, device=device)

    def get(self) -> np.ndarray:
        """CuPy's name for `numpy`."""
        return self.numpy()

    def tobytes(self, order: Any = "C") -> bytes:
        """Its elements' bytes, on the host."""
        return self.ravel(order).numpy().tobytes()

    def numpy(self, out: np.ndarray | None = None, stream: Any = None) -> np.ndarray:
        """A copy on the host, once the work on this array is done. With `out`, it is made there.

        With a `stream` as well, it does not wait, and `out` is ready once the stream has been synchronised.
        """
        queue = chosen_queue(stream or None, self.device, [self])
        if queue.active_recording() is not None:
            raise ValueError("an array cannot be read while a graph is being captured: nothing has run yet")
        if not isinstance(out, np.ndarray | None):
            raise TypeError(f"`out` must be a NumPy array, not {type(out).__name__}")
        if out is not None and (out.size, out.dtype) != (self.size, self.dtype):
            raise ValueError(f"cannot copy {self!r} to {out.dtype}{list(out.shape)}")
        if out is not None and (self.device.is_host or not out.flags.carray):
            out[...] = np.asarray(self).reshape(out.shape)
            return out
        if self.device.is_host:
            announce(Effects(reads=[self]))
            return self.on_host().copy()
        result = np.empty(self.shape, self.dtype) if out is None else out
        if result.nbytes:
            with use_queue(queue):
                source = self if layout.is_contiguous(self) else self.copy()
            copy_bytes(queue, source, numpy_view(result))
        if not (stream and result is out):
            queue.synchronize()
        return result

    def copy_from(self, source: Any, stream: Any = None) -> None:
        """Overwrites it with an array of as many elements of the same type, from any device.

        With a `stream` it does not wait, so pinned memory must not change until that has been synchronised.
        """
        source = source if isinstance(source, Array) else Array.of(as_view(source))
        if (source.size, source.dtype) != (self.size, self.dtype):
            raise ValueError(f"cannot copy {source!r} to {self!r}: sizes and types must be the same")
        with use_queue(queue := chosen_queue(stream or None, self.device, [self])):
            source = source.reshape(self.shape)
            if source.device is self.device or not all(map(layout.is_contiguous, (source, self))):
                self[...] = source
            else:
                transfer(source if source.device.is_host else source.numpy(), self)
                if not stream:
                    queue.finish()

    def item(self, *index: Any) -> Any:
        """Its one element, or that at a flat or a full index, as a Python number or a struct's tuple."""
        if index:
            key = index[0] if len(index) == 1 else index
            return (self if isinstance(key, tuple) else self.flat)[key].item()
        if self.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        return self.numpy().item()

    def tolist(self) -> Any:
        """Its elements on the host, as nested lists."""
        return self.numpy().tolist()

    def __getitem__(self, key: Any) -> Array:
        return IMPLEMENTATIONS[np.ndarray.__getitem__](self, key)

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, *API_VERSIONS):
            raise ValueError(f"forgec follows the versions {', '.join(API_VERSIONS)}, not {api_version!r}")
        return importlib.import_module("forgec.numpy")

    def __hash__(self) -> int:
        if self.writable or not self._stands_for_scalar():
            raise TypeError("an fc.Array is unhashable, unless it is the value of one element")
        return hash(self.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False and not self.device.is_host:
            raise ValueError(f"an array on {self.device} cannot reach NumPy without a copy")
        shares = self.device.is_host and not copy and not self._is_being_captured()
        if shares:
            exports.lend(self)
        array = self.on_host() if shares else self.numpy()
        return array if dtype is None else array.astype(dtype, copy=False)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if dl_device is None or tuple(dl_device) == self.__dlpack_device__():
            return exports.capsule(self.copy() if copy else self, stream, max_version, bool(copy))
        if tuple(dl_device) != exports.HOST or copy is False:
            raise BufferError(f"an array on {self.device} cannot be shared with DLPack device {dl_device}")
        return exports.capsule(numpy_view(self.numpy()), None, max_version, True)

    def __dlpack_device__(self) -> tuple[int, int]:
        return exports.dlpack_device(self.device)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return exports.cuda_array_interface(self)

    def __reduce__(self) -> tuple[Any, ...]:
        made = pickling.public_call("to_device", self.numpy(), self.device.name)
        is_number = self._stands_for_scalar() and not self.dtype.names
        return (*made, (None, {"_is_scalar": True, "writable": self.writable})) if is_number else made

    def __sizeof__(self) -> int:
        """Dask goes by this when it decides whether to move a task or its data."""
        return object.__sizeof__(self) + self.nbytes

    @unrecorded()
    def __str__(self) -> str:
        return self._text(" ", "") if self.shape or not self._is_readable() else str(self.numpy())

    @unrecorded()
    def __repr__(self) -> str:
        is_plain = 0 < self.size <= np.get_printoptions()["threshold"] and self._is_readable()
        shape = "" if is_plain else f"shape={self.shape}, "
        return f"Array({self._text(', ', 'Array(')}, {shape}dtype={self._element}, device={self.device})"

    def _is_readable(self) -> bool:
        return self.owner is not None and not self._is_being_captured()

    def _is_being_captured(self) -> bool:
        return chosen_queue(None, self.device, [self]).active_recording() is not None

    def _text(self, separator: str, prefix: str) -> str:
        """Of a large array, only the corners that NumPy would show are fetched."""
        options = np.get_printoptions()
        if not self._is_readable():
            return "..."
        if self.size <= options["threshold"]:
            return np.array2string(self.numpy(), separator=separator, prefix=prefix)
        edge = options["edgeitems"] + 1
        ends = [(2, edge) if length > 2 * edge else (1, length) for length in self.shape]
        steps = [((n - kept) * s, s) for n, s, (_, kept) in zip(self.shape, self.strides, ends, strict=True)]
        corners = self.window(sum(ends, ()), sum(steps, ())).numpy().reshape([a * b for a, b in ends])
        return np.array2string(corners, separator=separator, prefix=prefix, threshold=0)


def is_fortran(order: str | None, model: Array | None = None) -> bool:
    """Whether `order` asks for Fortran's, which is C order of the transpose. "K" gives C order."""
    if order not in ("K", "A", "C", "F", None):
        raise ValueError(f"`order` must be 'C', 'F', 'A' or 'K', not {order!r}")
    if order == "A" and model is not None:
        return model.flags.f_contiguous and not model.flags.c_contiguous
    return order == "F"


Plan.array_class = Array
