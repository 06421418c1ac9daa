"""The Numba source of the CPU kernels. It is imported only when a kernel is missing from the cache.

A builder returns a function of int64 arguments (sizes, byte strides, addresses) that returns an int64.
The cache's key covers what a module imports (see `kernels.sources`), so import every helper by an import statement.
C functions whose names begin with `numtensor_` are those of `base.system.c_functions`.
"""
