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
