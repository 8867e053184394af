"""Four spare elements after each line of A's tile spread the transposing stores over more banks."""

import numpy as np
from rung08_warp_tiles import Tile, multiply
from rung09_autotuned import CONFIGS, launch

import forgec as fc


@fc.autotune(CONFIGS, key=["A", "B"])
@fc.kernel(min_blocks=2)
def padded(A, B, C, tile: fc.Const[Tile]):
    multiply(A, B, C, fc.shared_array((tile.depth, tile.rows + 4), np.float32), tile)


def sgemm(A, B, C):
    launch(padded, A, B, C)
