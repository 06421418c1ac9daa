"""Benchmarks: asv finds the classes here, and `python -m asv_bench.race` prints the table beside the peers."""
