"""The primitives that only `linalg` needs, which load with it.

| file | primitives |
| --- | --- |
| `packed` | base classes: several factors as one result, and a result whose value is already known |
| `triangular` | LU, QR and LDL |
| `spectral` | eigenvalues and singular values, with their vectors |
| `functions` | the pseudoinverse and the exponential, whose rules need no distinct values |
"""
