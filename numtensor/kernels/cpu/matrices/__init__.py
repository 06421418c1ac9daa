"""The CPU's dense linear algebra, which `cpu.linalg` loads on first use.

| file | job |
| --- | --- |
| `plans` | chooses a kernel, and turns a failure into an error that names the matrix |
| `small` | plans for our own kernels, which work on many small matrices at once |
| `lapack` | calls SciPy's LAPACK for each matrix of a stack, on our threads or on its own |
| `direct`, `spectral` | the routines, on arrays with one leading dim |
| `exponential` | the matrix exponential |
"""
