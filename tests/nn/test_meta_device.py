"""Making a module without memory, and then giving it some."""

import copy
import pickle

import numpy as np
import pytest

import numtensor as torch
from numtensor import nn
from tests.support.checkpoints.in_memory import saved

HUGE = (2**20, 2**20)  # 4 TiB of float32


def model():
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Flatten(), nn.Linear(8, 3))


@pytest.mark.parametrize("factory", [torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn, torch.eye])
def test_factories_allocate_nothing(factory):
    x = factory(*HUGE, device="meta")
    assert (x.shape, x.device, x.is_meta, x.is_cuda, x.is_cpu) == (HUGE, torch.device("meta"), True, False, False)
    assert (x.T @ x + torch.tensor(1.0)).sum(0).shape == HUGE[1:]


@pytest.mark.parametrize("name", [name for name in nn.init.__all__ if name.endswith("_")])
def test_initialisers_allocate_nothing_and_draw_nothing(name):
    x = torch.empty(*HUGE, *([3] if name == "dirac_" else []), device="meta")
    before = torch.get_rng_state()
    assert getattr(nn.init, name)(x, *([0.5] if name in ("constant_", "sparse_") else [])) is x
    assert torch.get_rng_state().tolist() == before.tolist()


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.Linear(*HUGE), lambda: nn.Embedding(*HUGE, padding_idx=0), lambda: nn.LSTM(*HUGE),
        lambda: nn.TransformerEncoderLayer(2**20, 4), lambda: nn.utils.weight_norm(nn.Conv1d(*HUGE, 3)),
    ],
)  # fmt: skip
def test_layers_are_made_and_copied_on_the_default_device(layer):
    with torch.device("meta"):
        made = layer()
    assert all(each.is_meta and each.requires_grad for each in copy.deepcopy(made).double().parameters())
    assert not torch.empty(1).is_meta


def test_a_step_gives_shapes_and_checks_them():
    net = model().to("meta")
    y = net(torch.empty(5, 1, 4, 4, device="meta"))
    y.sum().backward()
    assert y.shape == (5, 3)
    assert all(each.grad.is_meta and each.grad.shape == each.shape for each in net.parameters())
    with pytest.raises(RuntimeError, match="18"):
        net(torch.empty(5, 1, 5, 5, device="meta"))
    with pytest.raises(RuntimeError, match="cpu and meta"):
        y + torch.empty(3)


def test_transforms_and_compile_give_shapes():
    step = torch.compile(torch.vmap(torch.func.grad(lambda x: (x * torch.ones_like(x)).sin().sum())), fullgraph=True)
    for _ in range(2):
        slopes = step(torch.empty(HUGE, device="meta"))
        assert (slopes.shape, slopes.is_meta) == (HUGE, True)


def test_to_empty_keeps_ties_and_gives_memory():
    first, second = nn.Linear(2, 2, device="meta"), nn.Linear(2, 2, device="meta")
    second.weight = first.weight
    nn.Sequential(first, second).to_empty(device="cpu")
    nn.init.ones_(first.weight)
    assert second.weight.tolist() == [[1, 1], [1, 1]]
    assert second.weight.requires_grad


def test_assigning_a_state_materialises_the_module():
    source = nn.Linear(2, 3)
    net = nn.Linear(2, 3, device="meta")
    with pytest.raises(RuntimeError, match="assign=True"):
        net.load_state_dict(source.state_dict())
    with pytest.raises(RuntimeError, match="no values"):
        source.load_state_dict(net.state_dict())
    net.load_state_dict(source.state_dict(), assign=True)
    assert type(net.weight) is nn.Parameter
    assert net.weight.tolist() == source.weight.tolist()


@pytest.mark.parametrize(
    "use",
    [
        torch.Tensor.item, torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.cpu, torch.Tensor.__dlpack__, bool,
        float, np.asarray, np.from_dlpack, torch.nonzero, torch.unique, pickle.dumps, lambda x: x[x > 0],
        lambda x: f"{x:.2f}", lambda x: torch.empty(1).copy_(x), lambda x: saved(x, ".safetensors"),
    ],
)  # fmt: skip
def test_what_needs_values_raises(use):
    with pytest.raises((RuntimeError, BufferError), match="meta device has none"):
        use(torch.ones(1, device="meta"))


def test_printing():
    assert repr(torch.empty(2, 3, device="meta")) == "tensor(..., device='meta', size=(2, 3))"
    assert f"{torch.tensor([1, 2]).to('meta')}" == "tensor(..., device='meta', size=(2,), dtype=numtensor.int64)"
