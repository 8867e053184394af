"""TMA loads from any view of an array argument, with zeros past the view's own edges.

A ragged tensor map knows only the stride between rows. It is as large as one box, and has two more axes that
move it to any address. A load places it so that it ends where the view does.
"""

from __future__ import annotations

from forgec.backends.tensor_maps import ITEMSIZES, LONGEST_BOX, RAGGED_BITS, SWIZZLES, UNIT, is_stride
from forgec.frontend.lowlevel import address_of, assembly, pointer_to, target
from forgec.frontend.macros import AbstractValue, Builder, Static, constant, macro, pack
from forgec.intrinsics.aliases import Array, Index
from forgec.intrinsics.mbarriers import async_proxy_fence, mbarrier_at
from forgec.intrinsics.tma import load_box
from forgec.ir.nodes import Parameter, Tiling
from forgec.ir.values import fresh
from forgec.types.scalars import INT


@macro
def has_map(b: Builder, x: AbstractValue, box: AbstractValue) -> AbstractValue:
    """At compile time, whether a 2-D view can have a map for this box."""
    return Static(_source(b, x, box) is not None)


def can_load(x: Array) -> bool:
    """At run time, whether a view with a map has rows, and they start where TMA needs them to."""
    is_aligned = (_address(x) % UNIT == 0) & ((x.shape[0] <= 1) | is_stride(x.strides[0]))
    return is_aligned & (x.shape[0] > 0) & (x.shape[1] > 0)


def load(dst: Array, x: Array, box: tuple[int, int], bars: Array, i: Index) -> None:
    """As `tma_load`, of the box at the view's first corner. Its rows are swizzled by their length.

    A view that is narrower than the box must have rows of a multiple of 16 bytes.
    """
    tensor_map, base = _declare(x, box)
    top, left = max(box[0] - x.shape[0], 0), max(box[1] - x.shape[1], 0)
    stride = x.strides[0] if is_stride(x.strides[0]) else UNIT
    # An address below the base wraps round, in TMA as here.
    units = _address(x) - (base & -UNIT) - top * stride - left * x.itemsize >> 4
    low, high = units & (1 << RAGGED_BITS) - 1, units >> RAGGED_BITS & (1 << RAGGED_BITS) - 1
    load_box(tensor_map, (left, top, low, high), pointer_to(dst, 0, "write"), mbarrier_at(bars, i), None)


def fence() -> None:
    """Orders this thread's accesses to shared and to global memory before the loads after a barrier."""
    async_proxy_fence()
    if target("family") == "cuda":
        assembly("fence.proxy.async.global;", "", None)


@macro
def _address(b: Builder, x: AbstractValue) -> AbstractValue:
    return b.call(address_of, x.pointer)


@macro
def _declare(b: Builder, x: AbstractValue, box: AbstractValue) -> AbstractValue:
    """The address of the map, which is a hidden parameter, and that of its array."""
    source = _source(b, x, box)
    assert source is not None
    whole, tiling = source
    new = Parameter(fresh(INT), whole.slot, "tensor_map", len(b.parameters), tiling=tiling)
    return pack([b.parameters.setdefault((whole.slot, tiling), new).value, b.call(address_of, whole.value)])


def _source(b: Builder, x: AbstractValue, box: AbstractValue) -> tuple[Parameter, Tiling] | None:
    """The argument whose rows `x` has, and the map of it."""
    (rows, length), size, (down, across) = constant(box, "the box"), x.element.size, x.strides
    is_dense = isinstance(across, Static) and across.value == size and size in ITEMSIZES
    if not is_dense or rows > LONGEST_BOX or length * size not in SWIZZLES:
        return None
    for whole in b.parameters.values():
        if whole.buffer and x.buffers == {whole.buffer}:
            own = [p for p in b.parameters.values() if p.slot == whole.slot]
            strides = [p for p in own if p.part == "strides"]
            axes = tuple(p.axis for p in strides if p.value is down)
            # The type of a transposed argument says nothing of how its columns are aligned.
            is_transposed = len(strides) == sum(p.part == "shape" for p in own)
            if (axes or rows == 1) and (is_transposed or whole.buffer.alignment >= UNIT):
                return whole, Tiling(axes, (1, 1, rows, length), size, length * size, False, True)
    return None
