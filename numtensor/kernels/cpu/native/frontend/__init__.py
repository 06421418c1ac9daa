"""A short way through Numba, from a kernel's Python to LLVM IR.

Numba's own pipeline runs some twenty passes over each function, and optimises and compiles each helper by itself.
Kernels need none of that: they compute with numbers, pointers and tuples, and never raise. So three steps take its
place. Numba still reads the bytecode, and still types and implements every operator, function and conversion.

| step        | gives                                                   |
| ----------- | ------------------------------------------------------- |
| `flow`      | blocks of statements, each of which defines one value   |
| `inference` | a type for each value, and an operation that makes it   |
| `emission`  | one LLVM module with the kernel and all of its helpers  |

A kernel must mean the same here as under `njit`. For whatever these steps do not know they raise, and `build` then
gives the kernel to Numba's pipeline.
"""
