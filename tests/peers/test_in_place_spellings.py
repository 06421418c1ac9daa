"""PyTorch has some in-place methods as functions too."""

import torch

import numtensor


def test_each_is_our_method_of_that_name():
    names = [name for name in dir(torch) if name[0] != "_" and name[-1] == "_" and hasattr(numtensor.Tensor, name)]
    assert len(names) > 50
    assert [name for name in names if getattr(numtensor, name, None) is not getattr(numtensor.Tensor, name)] == []
