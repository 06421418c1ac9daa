"""Functions on single numbers, written once. The kernels of both devices compile them."""
