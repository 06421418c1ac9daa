"""What programs written for PyTorch expect besides tensors: the name `torch`, its module paths and its odd corners.

`aliasing` makes `import torch` give numtensor. The tables in `paths`, `regrouped` and `refused` list the modules and
names that exist for such programs alone, and `lookup` makes each when it is asked for. `usage` finds the names in
source code. The other files implement them.
"""
