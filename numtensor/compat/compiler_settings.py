"""`_dynamo.config` and `_inductor.config`: settings of PyTorch's compiler that scripts assign. Ours reads none."""

__all__ = ["cache_size_limit", "recompile_limit", "suppress_errors", "verbose"]

cache_size_limit = recompile_limit = 8
suppress_errors = verbose = False
coordinate_descent_tuning = fx_graph_cache = max_autotune = False
