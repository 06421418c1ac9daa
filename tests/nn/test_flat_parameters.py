"""Parameters that are parts of one vector."""

import numtensor as torch
from numtensor import nn
from numtensor.nn.utils import parameters_to_vector, vector_to_parameters


def test_the_parameters_share_the_vector_and_leave_their_old_memory_alone():
    layer, vector = nn.Linear(2, 1), torch.zeros(3)
    old, before = layer.state_dict(), layer.bias.item()
    vector_to_parameters(vector, layer.parameters())
    vector += 1
    assert layer(torch.ones(2)).item() == 3 and old["bias"].item() == before
    layer(torch.ones(2)).backward()
    torch.optim.SGD(layer.parameters(), lr=0.5).step()
    assert vector.tolist() == [0.5] * 3


def test_a_compiled_step_trains_them():
    layer, vector = nn.Linear(2, 1), torch.zeros(3)
    vector_to_parameters(vector, layer.parameters())
    optimizer = torch.optim.SGD(layer.parameters(), lr=1.0)

    @torch.compile
    def step(x):
        optimizer.zero_grad()
        layer(x).backward()
        optimizer.step()

    for _ in range(4):
        step(torch.ones(2))
    assert vector.tolist() == parameters_to_vector(layer.parameters()).tolist() == [-4] * 3
