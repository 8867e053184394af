"""What `abs`, `round`, `math`, `cmath` and NumPy's ufuncs mean inside a kernel.

`reals`, `integers` and `complexes` compute, in the language itself, on operands of one type. The other files
say which types each Python function computes in. A backend supplies only `reals.c_function`.
"""

from forgec.intrinsics.numeric import built_ins, math_modules, ufuncs  # noqa: F401
