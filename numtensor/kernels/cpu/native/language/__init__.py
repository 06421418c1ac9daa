"""A little language that writes whole kernels as LLVM IR, with explicit vectors and masks.

The functions that use it read like loops, but they run once, when the kernel is built. Arithmetic on a `Value` emits an
instruction, and the body of `for i in code.range(n)` is emitted once, inside a loop. A value that a loop or a branch
changes must be a `Variable`. Such a kernel compiles in a fraction of Numba's time, and its short rows cost one masked
vector in place of a scalar tail. Addresses are integers.

`values` has the numbers, `code` memory and control flow, and `kernels` makes a kernel of a function that uses them.
"""
