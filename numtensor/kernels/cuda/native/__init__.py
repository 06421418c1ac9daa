"""The kernels. Each public function builds one, as a Python function of int64 words.

The same body is compiled for a GPU and run in the simulator. It loops with `while`, because a `range` with a step
that is not a constant divides; and it casts after each operation on 32-bit indices, because Numba widens them.
"""
