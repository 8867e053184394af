"""NumPy's functions, ufuncs and indexing for `fc.Array`. Each module registers its own in `dispatch`."""

from forgec.array.functions import bits, calculus, files, operators, products, queries, sets, ufunc_methods

# The other modules are imported by these.
__all__ = ["bits", "calculus", "files", "operators", "products", "queries", "sets", "ufunc_methods"]
