"""Pointwise functions as expressions, from which kernels and their derivatives are generated.

`fused` does that for the library's own composites and rules, and `numtensor.elementwise` for users' functions.
"""
