"""Layers that take their sizes from the first call."""

import copy
import pickle

import pytest
from numtensor.nn.modules.lazy import LazyModuleMixin

import numtensor as torch
from numtensor import nn
from numtensor.nn.parameter import is_lazy
from tests.support.op_table import assert_matches

KINDS = [
    ("Linear", (2,), {}, (3, 4)),
    *((f"Conv{rank}d", (6, 2), {"groups": 2}, (1, 4, *[3] * rank)) for rank in (1, 2, 3)),
    *((f"ConvTranspose{rank}d", (6, 2), {"groups": 2, "bias": False}, (4, *[3] * rank)) for rank in (1, 2, 3)),
    *((f"BatchNorm{rank}d", (), {}, (2, 4, *[3] * rank)) for rank in (1, 2, 3)),
    *((f"InstanceNorm{r}d", (), {"affine": True, "track_running_stats": True}, (4, *[3] * r)) for r in (1, 2, 3)),
]


@pytest.mark.parametrize(("name", "args", "options", "shape"), KINDS, ids=[kind[0] for kind in KINDS])
def test_the_first_call_gives_the_ordinary_layer(name, args, options, shape):
    x = torch.randn(shape, dtype=torch.float64)
    lazy = getattr(nn, f"Lazy{name}")(*args, **options).double()
    held = list(lazy.parameters())
    torch.manual_seed(0)
    got = lazy(x)
    torch.manual_seed(0)
    plain = getattr(nn, name)(4, *args, **options, dtype=torch.float64)
    assert_matches([got, *lazy.state_dict().values()], [plain(x), *plain.state_dict().values()])
    assert type(lazy) is type(plain) and repr(lazy) == repr(plain)
    assert all(old is new and type(new) is nn.Parameter for old, new in zip(held, lazy.parameters(), strict=True))


def test_an_optimiser_made_before_the_first_call_trains_it():
    layer = nn.LazyLinear(1)
    optimiser = torch.optim.SGD(layer.parameters(), lr=1.0)
    layer(torch.ones(2)).sum().backward()
    before = layer.weight.detach().clone()
    optimiser.step()
    assert_matches(layer.weight.detach(), before - 1)


@pytest.mark.parametrize(
    "use", [lambda w: w.shape, lambda w: w * 2, torch.sum, nn.init.normal_, nn.init.xavier_normal_]
)
def test_an_uninitialised_tensor_refuses_to_be_used(use):
    with pytest.raises(ValueError, match="no shape yet"):
        use(nn.LazyLinear(2).weight)


def test_a_state_dict_gives_the_shapes_and_a_bad_one_changes_nothing():
    source, lazy = (
        nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2)),
        nn.Sequential(nn.LazyLinear(2), nn.LazyBatchNorm1d()),
    )
    lazy.load_state_dict(lazy.state_dict())
    for has_hook in (False, True):
        if has_hook:
            lazy.register_load_state_dict_pre_hook(lambda *args: None)
        with pytest.raises(RuntimeError, match="Unexpected"):
            lazy.load_state_dict(source.state_dict() | {"other": torch.ones(1)})
        assert is_lazy(lazy[0].weight) and is_lazy(lazy[1].running_var)
    with pytest.raises(RuntimeError, match="has no values"):
        source.load_state_dict(lazy.state_dict())
    lazy.load_state_dict(source.state_dict())
    with pytest.raises(RuntimeError, match="needs a weight of shape"):
        lazy(torch.randn(4, 5))
    x = torch.randn(4, 3)
    assert_matches(lazy(x), source(x))
    assert repr(lazy) == repr(source)


def test_what_was_loaded_stays_when_the_rest_is_initialised():
    layer = nn.LazyLinear(2)
    layer.load_state_dict({"bias": torch.full((2,), 7.0)}, strict=False)
    layer(torch.ones(3))
    assert layer.bias.tolist() == [7, 7] and layer.weight.all()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
def test_a_copy_is_initialised_by_itself(duplicate):
    first = nn.LazyBatchNorm1d(dtype=torch.float64).requires_grad_(False)
    second = duplicate(first)
    second(torch.randn(3, 2, dtype=torch.float64))
    assert is_lazy(first.weight) and second.weight.shape == (2,) and not second.weight.requires_grad


@pytest.mark.parametrize("transform", [torch.vmap, torch.func.jacrev, torch.compile])
def test_the_first_call_may_be_transformed(transform):
    layer, x = nn.LazyLinear(2), torch.randn(3, 4)
    function = transform(layer)
    results = [function(x) for _ in range(3)]
    assert_matches(results, [transform(lambda x: x @ layer.weight.T + layer.bias)(x)] * 3)


def test_a_lazy_module_of_ones_own():
    class Scale(LazyModuleMixin, nn.Module):
        def __init__(self):
            super().__init__()
            self.factor = nn.UninitializedParameter()

        def initialize_parameters(self, x, *, value):
            self.factor.materialize(x.shape)
            nn.init.constant_(self.factor, value)

        def forward(self, x, *, value):
            return self.factor * x

    layer = Scale()
    assert [layer(torch.ones(2), value=value).tolist() for value in (3, 4)] == [[3, 3], [3, 3]]
