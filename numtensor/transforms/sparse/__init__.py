"""Sparse Jacobians and Hessians.

Each call runs the user's function once, on a tape. The pattern and the values both come from that tape, so they cannot
disagree, whatever the function's Python code does.

| module | job |
| --- | --- |
| `derivatives` | the public functions, and the patterns that each has found so far |
| `recording` | runs the function, and lists the steps between its inputs and its results |
| `facts` | the values that a pattern relies on, such as indices, which each call checks |
| `index_sets` | for each element of a tensor, the inputs that it depends on |
| `patterns`, `moving`, `mixing` | carry those sets through the steps |
| `colouring`, `compression` | choose columns or rows that can share a pass, and say where each entry then lies |
| `passes` | computes the entries |
| `matrix` | the result |

The modules that need SciPy load when the first pattern is wanted.
"""
