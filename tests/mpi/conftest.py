import importlib.util

collect_ignore = ["on_each_rank.py"] + ([] if importlib.util.find_spec("mpi4py") else ["test_ranks.py"])
