"""Weights that are computed from other tensors: parametrizations and pruning."""

import copy
import pickle

import pytest

import numtensor as torch
from numtensor import func, nn
from numtensor.nn.utils import parametrizations, parametrize, prune
from tests.support.op_table import assert_matches


class Scaled(nn.Module):
    def __init__(self, factor=2.0):
        super().__init__()
        self.factor, self.calls = factor, []

    def forward(self, x):
        return x * self.factor

    def right_inverse(self, x):
        return x / self.factor


class Counted(Scaled):
    def forward(self, x):
        self.calls.append(None)
        return super().forward(x)


def test_the_weight_keeps_its_value_and_its_identity_from_registering_to_removing():
    layer = nn.Linear(3, 2)
    parameter, values = layer.weight, layer.weight.detach().clone()
    parametrize.register_parametrization(layer, "weight", Scaled())
    assert layer.parametrizations.weight.original is parameter
    assert_matches([layer.weight, parameter], [values, values / 2])
    parametrize.register_parametrization(layer, "weight", Scaled(4.0))
    layer.weight = torch.full((2, 3), 8.0)
    assert (parameter == 1).all() and isinstance(layer, nn.Linear)
    parametrize.remove_parametrizations(layer, "weight")
    assert type(layer) is nn.Linear and layer.weight is parameter and (parameter == 8).all()
    assert not parametrize.is_parametrized(layer)


def test_a_refused_parametrization_changes_nothing():
    class Shrinks(Scaled):
        def forward(self, x):
            return x[0]

    layer = nn.Linear(3, 2)
    values = layer.weight.detach().clone()
    with pytest.raises(ValueError, match="unsafe=True"):
        parametrize.register_parametrization(layer, "weight", Shrinks())
    assert type(layer) is nn.Linear and layer.weight.equal(values)
    with pytest.raises(ValueError, match="no parameter or buffer"):
        parametrize.register_parametrization(layer, "other", Scaled())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
def test_a_copy_is_independent(duplicate):
    layer = parametrizations.weight_norm(nn.Linear(3, 2))
    other = parametrize.remove_parametrizations(duplicate(layer), "weight")
    assert_matches(other.weight, layer.weight)


def test_the_cache_never_gives_a_stale_or_detached_weight():
    step = Counted()
    layer = parametrize.register_parametrization(nn.Linear(2, 1, bias=False), "weight", step, unsafe=True)
    with parametrize.cached():
        with torch.no_grad():
            assert layer.weight is layer.weight and len(step.calls) == 1
        assert layer.weight.requires_grad
        other = {"parametrizations.weight.original": torch.ones(1, 2)}
        assert func.functional_call(layer, other, torch.ones(2)).item() == 4
    assert layer.weight is not layer.weight


def test_the_cache_notices_when_a_steps_own_parameter_is_swapped():
    layer = nn.Linear(1, 1, bias=False)
    nn.init.constant_(layer.weight, -1.0)
    parametrize.register_parametrization(layer, "weight", nn.PReLU(init=2.0))
    other = {"parametrizations.weight.0.weight": torch.tensor([3.0])}
    with parametrize.cached():
        assert layer.weight.item() == -2
        assert func.functional_call(layer, other, torch.ones(1)).item() == -3


def test_a_compiled_call_uses_the_cache_around_it():
    layer, x = parametrize.register_parametrization(nn.Linear(8, 8), "weight", nn.Dropout()), torch.ones(8)
    compiled = torch.compile(layer)
    assert compiled(x).tolist() != compiled(x).tolist()
    with parametrize.cached(), pytest.warns(UserWarning, match="outer_cached_block"):
        assert compiled(x).tolist() == compiled(x).tolist() == compiled(x).tolist() == layer(x).tolist()

    @torch.compile(fullgraph=True)
    def twice(x):
        with parametrize.cached():
            return layer(x) - layer(x)

    assert [twice(x).any().item() for _ in range(3)] == [False] * 3


@pytest.mark.parametrize(
    "make", [parametrizations.spectral_norm, parametrizations.weight_norm, parametrizations.orthogonal]
)
def test_under_transforms_and_compile(make):
    layer, x = make(nn.Linear(3, 2).double()).eval(), torch.randn(4, 3, dtype=torch.float64)
    parameters = dict(layer.named_parameters())
    per_sample = torch.vmap(func.grad(lambda p, x: func.functional_call(layer, p, x).sin().sum()), (None, 0))
    want = torch.autograd.grad(layer(x).sin().sum(), list(parameters.values()))
    assert_matches([each.sum(0) for each in per_sample(parameters, x).values()], list(want))
    compiled = torch.compile(layer)
    for _ in range(3):
        with torch.no_grad():
            for each in layer.parameters():
                each.add_(0.1)
        assert_matches(compiled(x), layer(x))


def test_compile_notices_each_change_to_a_parametrization():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale, self.inner = nn.Parameter(torch.ones(2)), nn.Linear(2, 2)

        def forward(self, x):
            return self.inner(x) * self.scale

    model, x = Model(), torch.ones(2)
    compiled = torch.compile(model)
    for owner, name in ((model, "scale"), (model.inner, "weight")):
        step = Scaled()
        for change in (
            lambda: parametrize.register_parametrization(owner, name, step),  # noqa: B023
            lambda: setattr(step, "factor", 5.0),  # noqa: B023
            lambda: parametrize.register_parametrization(owner, name, nn.Tanh()),  # noqa: B023
            lambda: parametrize.remove_parametrizations(owner, name, leave_parametrized=False),  # noqa: B023
        ):
            change()
            assert_matches([compiled(x), compiled(x)], [model(x)] * 2)


@pytest.mark.parametrize("use_trivialization", [True, False])
@pytest.mark.parametrize("shape", [(2, 3), (3, 2)])
def test_an_orthogonal_weight_can_be_assigned_and_survives_weight_decay(shape, use_trivialization):
    layer = parametrizations.orthogonal(nn.Linear(*shape).double(), use_trivialization=use_trivialization)
    wanted = nn.init.orthogonal_(torch.empty_like(layer.weight))
    layer.weight = wanted
    assert_matches(layer.weight, wanted)
    layer.parametrizations.weight.original.detach().mul_(0.9)
    assert_matches(torch.linalg.svdvals(layer.weight), torch.ones(2, dtype=torch.float64))


def test_weight_norm_loads_the_keys_of_the_hook_form():
    old, new = nn.utils.weight_norm(nn.Linear(3, 2)), parametrizations.weight_norm(nn.Linear(3, 2))
    new.load_state_dict(old.state_dict())
    assert_matches(new.weight, old.weight)


def test_transferred_parametrizations_are_shared():
    source = parametrizations.orthogonal(nn.Linear(3, 3))
    target = parametrize.transfer_parametrizations_and_params(source, nn.Linear(3, 3))
    assert target.parametrizations.weight.original is source.parametrizations.weight.original
    assert_matches(target.weight, source.weight)


def test_pruning_adds_up_stops_gradients_and_can_be_made_permanent():
    layer = nn.Linear(4, 4)
    parameter = layer.weight
    with pytest.raises(ValueError, match="cannot prune 17"):
        prune.l1_unstructured(layer, "weight", 17)
    assert layer.weight is parameter and not prune.is_pruned(layer)
    prune.random_unstructured(prune.random_structured(layer, "weight", 0.5, 0), "weight", 0.5)
    layer(torch.ones(4)).sum().backward()
    assert layer.weight_mask.sum() == 4 and parameter.grad.equal(layer.weight_mask)
    prune.remove(layer, "weight")
    assert layer.weight is parameter and parameter.count_nonzero() == 4 and not prune.is_pruned(layer)


def test_skip_init_draws_no_random_numbers():
    before = torch.get_rng_state()
    layer = nn.utils.skip_init(nn.Linear, 3, 2, dtype=torch.float64)
    assert torch.get_rng_state().equal(before)
    assert (layer.weight.shape, layer.weight.dtype, layer.weight.device.type) == ((2, 3), torch.float64, "cpu")
    with pytest.raises(RuntimeError, match="device="):
        nn.utils.skip_init(nn.ReLU)
