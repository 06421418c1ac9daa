"""The package that dtypes, shapes and memory formats name when they are printed.

It is "torch" while numtensor stands in for that, since libraries compare `str(x.dtype)` with, say, "torch.int64".
"""

package = "numtensor"
