"""Tensor maps: the 128 bytes that describe an array and a box to TMA, and the arrays that can have one.

The rules have no branch on a number, so launchers run them on words and planners on symbols.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from forgec.ir.nodes import Tiling
from forgec.types.arrays import SMALL_LIMIT

MOST_RANK, LONGEST_BOX = 5, 256
UNIT = 16  # the bytes that TMA moves together
ITEMSIZES, SWIZZLES = (1, 2, 4, 8), (0, 32, 64, 128)
RAGGED_BITS = 30  # Two indices of so many bits count the units of all 2**64 addresses.
# The words of a map on the CPU. Each list has the innermost axis first, and BOX has BOX_BITS for each.
ADDRESS, SWIZZLE, BOX, EXTENTS = range(4)
STRIDES, WORDS, BOX_BITS = EXTENTS + MOST_RANK, 16, 9

_DRIVER_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}  # the unsigned `CUtensorMapDataType` of each size
_NOT_INTERLEAVED, _FETCH_128_BYTES, _FILL_WITH_ZEROS = 0, 2, 0


def is_stride(n: Any) -> Any:
    """Whether TMA takes it for an axis other than the last."""
    return (n > 0) & (n < 2**40) & (n & UNIT - 1 < 1)


class Tensor(NamedTuple):
    """An array as TMA sees it, with the innermost axis first."""

    address: Any
    extents: list[Any]
    strides: list[Any]
    itemsize: int

    @classmethod
    def of(
        cls, address: Any, shape: Sequence[Any], strides: Sequence[Any], itemsize: int, axes: Sequence[int]
    ) -> Tensor:
        """`axes` has the outermost first. An axis of one element gets a stride that TMA takes."""
        extents, steps = [shape[axis] for axis in axes[::-1]], [strides[axis] for axis in axes[::-1]]
        for at, extent in enumerate(extents):
            steps[at] += (extent <= 1) * ((UNIT if at else itemsize) - steps[at])
        return cls(address, extents, steps, itemsize)

    @classmethod
    def for_tiling(cls, address: Any, shape: Sequence[Any], strides: Sequence[Any], tiling: Tiling) -> Tensor:
        """A ragged map is one box, which two more axes move to any address. Any strides will do."""
        if not tiling.is_ragged:
            return cls.of(address, shape, strides, tiling.itemsize, tiling.axes)
        stride = strides[tiling.axes[0]] if tiling.axes else UNIT
        steps = [tiling.itemsize, UNIT + is_stride(stride) * (stride - UNIT), UNIT, UNIT << RAGGED_BITS]
        return cls(address & -UNIT, [*tiling.box[:1:-1], *[1 << RAGGED_BITS] * 2], steps, tiling.itemsize)

    def rules(self, is_stored: bool) -> list[tuple[Any, str]]:
        """Whether each of TMA's demands is met, with the words for it."""
        first, *others = self.strides
        return [
            *(
                ((n > 0) & (n <= SMALL_LIMIT), "from 1 to 2**31 - 1 elements along each axis")
                for n in self.extents
            ),
            (self.address & UNIT - 1 < 1, "an address that is a multiple of 16"),
            ((first <= self.itemsize) & (first >= self.itemsize), "a contiguous last axis"),
            *((is_stride(n), "strides that are positive multiples of 16 bytes") for n in others),
            # The hardware would write past the end of a row, up to the next multiple.
            (
                not is_stored or self.extents[0] * self.itemsize & UNIT - 1 < 1,
                "rows of a multiple of 16 bytes, to store to them",
            ),
        ]

    def words(self, tiling: Tiling) -> list[Any]:
        """The map for a device whose TMA is software."""
        missing = [1] * (MOST_RANK - len(self.extents))
        box = sum(n << BOX_BITS * at for at, n in enumerate([*tiling.box[::-1], *missing]))
        words = [self.address, tiling.swizzle, box, *self.extents, *missing, *self.strides, *missing]
        return words + [0] * (WORDS - len(words))

    def driver_arguments(self, tiling: Tiling) -> list[Any]:
        """Those of `cuTensorMapEncodeTiled`, after the map. An array is its items' bytes and its items."""
        rank = len(self.extents)
        return [
            _DRIVER_TYPES[self.itemsize],
            rank,
            self.address,
            (8, self.extents),
            (8, self.strides[1:] or [0]),
            (4, tiling.box[::-1]),
            (4, [1] * rank),
            _NOT_INTERLEAVED,
            SWIZZLES.index(tiling.swizzle),
            _FETCH_128_BYTES,
            _FILL_WITH_ZEROS,
        ]
