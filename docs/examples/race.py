"""A block's sum with a missing barrier, which checked mode finds."""

import numpy as np

import forgec as fc


# --8<-- [start:kernel]
@fc.kernel
def block_sum(x, out, fixed: fc.Const[bool]):
    t, sums = fc.thread_idx(), fc.shared_array(64, x.dtype)
    sums[t] = x[t]
    for half in (32, 16, 8, 4, 2, 1):
        if half == 32 or fixed:
            fc.barrier()
        if t < half:
            sums[t] += sums[t + half]
    if t == 0:
        out[0] = sums[0]


# --8<-- [end:kernel]

# --8<-- [start:check]
x, out = np.arange(64), np.zeros(1, int)  # NumPy arrays run on the CPU
with fc.checked():
    try:
        block_sum[1, 64](x, out, False)
    except fc.KernelError as error:
        print(error)
    else:
        raise AssertionError("the race was missed")
    block_sum[1, 64](x, out, True)
assert out[0] == x.sum()
# --8<-- [end:check]
