"""The same kernel, with its tile chosen by timing."""

from rung08_warp_tiles import Tile, warp_tiles

import forgec as fc


def configs(tiles):
    return [{"tile": tile, "max_threads": tile.threads} for tile in tiles]


def launch(kernel, A, B, C):
    kernel[lambda config: config["tile"].grid(C), lambda config: config["tile"].threads](A, B, C)


CONFIGS = configs(
    [Tile(128, 128, 8), Tile(128, 128, 16), Tile(128, 128, 32), Tile(128, 128, 16, 16, 8), Tile(64, 128, 16)]
)
autotuned = fc.autotune(CONFIGS, key=["A", "B"])(warp_tiles)


def sgemm(A, B, C):
    launch(autotuned, A, B, C)
