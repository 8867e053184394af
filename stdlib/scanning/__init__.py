"""`scan`, along any axis: three kernels, for three ways that rows can lie in memory."""
