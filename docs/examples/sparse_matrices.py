"""A sparse matrix-vector product on any semiring, checked against SciPy."""

import math
import operator

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

import forgec as fc
from forgec import stdlib


# --8<-- [start:product]
def csr_matvec(offsets, columns, values, x, mul=operator.mul, add=operator.add, init=None):
    def term(value, column):
        return mul(value, x[column])

    return stdlib.reduce((values, columns), add, map=term, init=init, segments=offsets)


# --8<-- [end:product]

rng = np.random.default_rng(0)
A = sparse.random_array((500, 500), density=0.008, format="csr", rng=rng)
parts, x = [fc.to_device(part) for part in (A.indptr, A.indices, A.data)], rng.random(500)
assert np.allclose(csr_matvec(*parts, fc.to_device(x)).numpy(), A @ x)

# On (min, +), each product lets paths to node 0 take one more edge.
distances = fc.to_device(np.where(np.arange(500) == 0, 0, math.inf))
for _ in range(30):
    distances = csr_matvec(*parts, distances, operator.add, min, init=distances)
assert np.allclose(distances.numpy(), csgraph.dijkstra(A.T, indices=0))
