"""The examples of the library's reference."""

# --8<-- [start:overview]
import math
import operator
from typing import NamedTuple

import numpy as np

import forgec as fc
from forgec import stdlib

x = fc.to_device(np.float32([[3, 4, 0], [5, 12, 0]]))
norms = stdlib.reduce(x, map=lambda v: v * v, finish=math.sqrt, axis=1)
assert norms.numpy().tolist() == [5, 13]


class Affine(NamedTuple):
    slope: np.float32
    offset: np.float32


def then(f, g):  # associative, but not commutative
    return Affine(g.slope * f.slope, g.slope * f.offset + g.offset)


maps = fc.full(4, Affine(2, 1))
assert stdlib.scan(maps, then)["offset"].numpy().tolist() == [1, 3, 7, 15]

distances = stdlib.matvec(x, x[0], mul=operator.add, add=min)
assert distances.numpy().tolist() == [0, 0]
# --8<-- [end:overview]

# --8<-- [start:tuples]
prices = fc.to_device([7.0, 5.0, 9.0, 5.0])
lowest, day = stdlib.scan((prices, stdlib.indices(4)), min)
assert day.numpy().tolist() == [0, 1, 1, 1]
# --8<-- [end:tuples]

# --8<-- [start:paths]
roads = fc.to_device([[0, 4, 9], [4, 0, 2], [9, 2, 0]])
with_one_stop = stdlib.matmul(roads, roads, mul=operator.add, add=min)
assert with_one_stop[0].numpy().tolist() == [0, 4, 6]
# --8<-- [end:paths]


# --8<-- [start:collectives]
@fc.kernel
def softmax(rows):
    row, t = rows[fc.block_idx()], fc.thread_idx()
    value = row[t] if t < len(row) else 0
    weight = math.exp(value - stdlib.block.reduce(value, max, valid=len(row)))
    total = stdlib.block.reduce(weight, valid=len(row))
    if t < len(row):
        row[t] = weight / total


softmax[len(x), 32](x)
assert np.allclose(x.numpy().sum(1), 1)
# --8<-- [end:collectives]
