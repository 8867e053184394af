"""`reduce`, along any axes, in one kernel. Matrix-vector products are reductions too."""
