"""What programs written for PyTorch expect besides tensors: the name `torch`, its module paths and its odd corners.

`aliasing` makes `import torch` give numtensor. `paths` lists the modules and names that exist for such programs alone,
and `lookup` makes them when they are asked for. The other files implement those names.
"""
