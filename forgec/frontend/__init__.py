"""From a Python function to the typed tree.

The frontend runs a function's syntax tree on symbolic values. What is known at compile time is computed on
the spot, calls are inlined, and the rest is recorded as tree nodes. `kernels.lower` is the way in.
"""
