"""All-pairs shortest paths by min-plus products, checked against SciPy."""

import operator

import numpy as np
from scipy.sparse import csgraph

import forgec as fc
from forgec import stdlib

rng = np.random.default_rng(0)
lengths = np.where(rng.random((150, 150)) < 0.02, rng.uniform(1, 9, (150, 150)), np.inf).astype(np.float32)
np.fill_diagonal(lengths, 0)

# --8<-- [start:paths]
distances = fc.to_device(lengths)  # inf where there is no edge, and 0 on the diagonal
for _ in range(len(lengths).bit_length()):
    distances = stdlib.matmul(distances, distances, mul=operator.add, add=min)
assert np.allclose(distances.numpy(), csgraph.shortest_path(lengths))
# --8<-- [end:paths]
