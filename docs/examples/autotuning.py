import numpy as np

import forgec as fc

# --8<-- [start:scale]
CONFIGS = [{"threads": threads, "items": items} for threads in (128, 256) for items in (1, 4)]


@fc.autotune(CONFIGS, key=["x"])
@fc.kernel
def scale(x, factor, threads: fc.Const[int], items: fc.Const[int]):
    for item in fc.unroll(range(items)):
        i = (fc.block_idx() * items + item) * threads + fc.thread_idx()
        if i < len(x):
            x[i] *= factor


def blocks(config):
    return -(-len(x) // (config["threads"] * config["items"]))


x = fc.ones(10**6, np.float32)
scale[blocks, lambda config: config["threads"]](x, 2.0)  # times all four, and then runs the fastest
assert (x.numpy() == 2).all()
assert scale.winner(x, 2.0) in CONFIGS
# --8<-- [end:scale]
