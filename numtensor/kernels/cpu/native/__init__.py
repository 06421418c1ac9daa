"""The Numba source of the CPU kernels. It is imported only when a kernel is missing from the cache.

A builder returns a function of int64 arguments (sizes, byte strides, addresses) that returns an int64.
Import helpers by their module's full name: the cache follows those lines to hash a kernel's source.
"""
