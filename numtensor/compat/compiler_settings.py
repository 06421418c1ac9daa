"""`torch._dynamo.config`: settings of PyTorch's compiler that scripts assign. None has a meaning for ours."""

__all__ = ["cache_size_limit", "recompile_limit", "suppress_errors", "verbose"]

cache_size_limit = recompile_limit = 8
suppress_errors = verbose = False
