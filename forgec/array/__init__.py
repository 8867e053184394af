"""`fc.Array`, with NumPy's API on top of the library's primitives.

From the bottom up: `dispatch` is the table of operations, `methods` and `core` define the class, `creation`
makes arrays, and `functions` fills the table. `fusion`, `dask`, `vectorize` and `ported` build on those.
"""

# Importing it registers Dask's array with the primitives.
from forgec.array import dask

__all__ = ["dask"]
