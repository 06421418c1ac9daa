"""These tests compare numtensor with PyTorch, and are collected only where the `peers` extra is installed."""

from importlib.util import find_spec

collect_ignore_glob = [] if find_spec("torch") and find_spec("expecttest") else ["*"]
