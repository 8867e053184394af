"""With the waiting hidden, the best tile may be another."""

from rung08_warp_tiles import Tile
from rung09_autotuned import configs, launch
from rung11_double_buffered import double_buffered

import forgec as fc

CONFIGS = configs(
    Tile(rows, 128, depth, *share)
    for rows, share in [(128, (8, 8)), (128, (16, 8)), (128, (8, 16)), (64, (8, 8))]
    for depth in (8, 16)
)
retuned = fc.autotune(CONFIGS, key=["A", "B"])(double_buffered)


def sgemm(A, B, C):
    launch(retuned, A, B, C)
