"""Tiles: 1-D and 2-D values that a whole block holds, for use inside kernels.

Every thread of the block makes the same calls. Each extent is a power of two that is known at compile time.
"""

from forgec.stdlib.tile.access import atomic_add, load, store
from forgec.stdlib.tile.layouts import Layout
from forgec.stdlib.tile.streams import stream
from forgec.stdlib.tile.tiles import Tile, dot, full, indices, map, positions, reduce, scan, zeros

__all__ = [
    "Layout",
    "Tile",
    "atomic_add",
    "dot",
    "full",
    "indices",
    "load",
    "map",
    "positions",
    "reduce",
    "scan",
    "store",
    "stream",
    "zeros",
]
