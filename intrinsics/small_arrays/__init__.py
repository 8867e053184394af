"""What NumPy's functions of whole arrays mean inside a kernel.

`creation` has the macros that make arrays, and the rest is written in the language on top of those. Operators
and ufuncs are the frontend's own.
"""

from forgec.intrinsics.small_arrays import algebra, creation, ordering, reductions  # noqa: F401
