import pytest
import torch

import numtensor
from numtensor.base import dtypes


@pytest.mark.parametrize("name", dtypes.BY_NAME)
def test_memory_is_shared_both_ways(name):
    theirs = torch.zeros(3, 4, dtype=getattr(torch, name))
    ours = numtensor.from_dlpack(theirs.T[1:])
    back = torch.from_dlpack(ours)
    assert (ours.dtype.name, ours.stride(), back.data_ptr()) == (name, (1, 4), theirs[0, 1].data_ptr())
    ours[0], back[2, 1] = 1, 1
    assert theirs.tolist() == [[0, 1, 0, 0], [0, 1, 0, 1], [0, 1, 0, 0]]


@pytest.mark.parametrize(
    "ours", [numtensor.ones(2), numtensor.nn.Parameter(numtensor.ones(2))], ids=["tensor", "parameter"]
)
@pytest.mark.parametrize(
    "call",
    [
        lambda x: torch.nn.functional.linear(x, torch.ones(2, 2)),
        lambda x: torch.nn.functional.relu(x),
        lambda x: torch.cat([x]),
        lambda x: torch.ones(2).mul(x),
    ],
)
def test_their_functions_refuse_our_tensors(call, ours):
    with pytest.raises(TypeError, match="a function of PyTorch got a tensor of numtensor"):
        call(ours)


@pytest.mark.parametrize(
    "call", [lambda x: numtensor.ones(2) + x, lambda x: x + numtensor.ones(2), numtensor.nn.Linear(2, 2), numtensor.exp]
)
def test_our_functions_refuse_their_tensors(call):
    with pytest.raises(TypeError, match="a function of numtensor got a tensor of PyTorch"):
        call(torch.ones(2))
