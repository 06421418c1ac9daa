"""What layers add to their functions: options, running statistics, initial weights, and `nn.utils`."""

import copy
import inspect
import math

import numpy as np
import pytest

import numtensor as torch
from numtensor import func, nn
from numtensor.nn import functional as F
from tests.support.nn_layers import LAYERS, inputs_for
from tests.support.op_table import OPS, as_list, assert_matches


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_every_layer_and_function_has_samples():
    holders = {"Module", "Sequential", "ModuleList", "ModuleDict", "ParameterList", "ParameterDict", "DataParallel"}
    holders |= {"RNNBase", "RNNCellBase"}
    layers = {name for name in nn.__all__ if inspect.isclass(kind := getattr(nn, name)) and issubclass(kind, nn.Module)}
    holders |= {name for name in layers if name.startswith("Lazy")}  # see test_lazy.py
    assert layers - holders == {layer.name for layer in LAYERS}
    random = {
        "dropout",
        "dropout1d",
        "dropout2d",
        "dropout3d",
        "alpha_dropout",
        "feature_alpha_dropout",
        "gumbel_softmax",
    }
    assert {name for name in F.__all__ if getattr(F, name) not in [op.function() for op in OPS]} == random


@pytest.mark.parametrize("layer", LAYERS, ids=str)
def test_each_layer_gives_one_answer_eagerly_and_under_transforms(layer):
    module, (first, *rest) = layer.build(torch).eval(), inputs_for(layer, torch)
    parameters = dict(module.named_parameters())

    def loss(parameters, x):
        return as_list(func.functional_call(module, parameters, (x.clone(), *rest)))[0].sin().sum()

    batch = torch.stack([first, first.flip(0)])
    got, values = torch.vmap(func.grad_and_value(loss), (None, 0))(parameters, batch)
    for place, x in enumerate(batch):
        value = as_list(module(x.clone(), *rest))[0].sin().sum()
        want = torch.autograd.grad(value, list(parameters.values())) if parameters else ()
        assert_matches([values[place], *(grad[place] for grad in got.values())], [value, *want])


@pytest.mark.parametrize("layer", [each for each in LAYERS if each.options.get("inplace")], ids=str)
def test_inplace_activations_overwrite_their_input_and_keep_their_derivatives(layer):
    module, (x,), results = layer.build(torch), inputs_for(layer, torch), []
    for module.inplace in (True, False):
        given = x.requires_grad_() * 1
        y = module(given)
        assert (y is given) == module.inplace
        (slope,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        results.append([y, slope, *torch.autograd.grad(slope.sum(), x)])
    assert_matches(*results)


@pytest.mark.parametrize(
    ("error", "make"),
    [
        (ValueError, lambda: nn.Conv2d(3, 4, 1, groups=2)),
        (ValueError, lambda: nn.Conv2d(1, 1, 1, padding_mode="mirror")),
        (ValueError, lambda: nn.Conv2d(1, 1, 1, stride=2, padding="same")),
        (ValueError, lambda: nn.ConvTranspose2d(1, 1, 1, padding_mode="reflect")),
        (ValueError, lambda: nn.ConvTranspose1d(1, 1, 2, 2)(torch.ones(1, 2), output_size=[6])),
        (RuntimeError, lambda: nn.Linear(-1, 2)),
        (ValueError, lambda: nn.GroupNorm(2, 3)),
        (ValueError, lambda: nn.Dropout(1.5)),
        (ValueError, lambda: nn.MSELoss(reduction="avg")),
        (IndexError, lambda: nn.Embedding(2, 2, padding_idx=2)),
        (NotImplementedError, lambda: nn.Embedding(2, 2, sparse=True)(torch.tensor([0]))),
        (ValueError, lambda: nn.MultiheadAttention(5, 2)),
        (RuntimeError, lambda: nn.MultiheadAttention(2, 1)(*[torch.ones(3, 2)] * 3, attn_mask=torch.ones(2, 3))),
        (RuntimeError, lambda: nn.MultiheadAttention(2, 1)(torch.ones(3, 1, 2), *[torch.ones(3, 2, 2)] * 2)),
        (ValueError, lambda: nn.init.xavier_normal_(torch.ones(3))),
        (ValueError, lambda: nn.init.kaiming_normal_(torch.ones(3, 3), mode="fan")),
        (ValueError, lambda: nn.init.calculate_gain("gelu")),
        (ValueError, lambda: nn.utils.spectral_norm(nn.utils.spectral_norm(nn.Linear(1, 1)))),
        (ValueError, lambda: nn.utils.remove_weight_norm(nn.Linear(1, 1))),
        (RuntimeError, lambda: nn.utils.vector_to_parameters(torch.ones(3), nn.Linear(1, 1).parameters())),
    ],
)
def test_bad_options(error, make):
    with pytest.raises(error):
        make()


@pytest.mark.parametrize("length", [2, 9])
@pytest.mark.parametrize("momentum", [0.25, None])
@pytest.mark.parametrize("run", [lambda f: f, func.functionalize, func.jacfwd, func.jacrev])
def test_batch_norm_tracks_its_statistics_under_any_transform(run, momentum, length):
    layer, batches = nn.BatchNorm1d(2, momentum=momentum).double(), torch.randn(2, 3, 2, length, dtype=torch.float64)
    mean, var = np.zeros(2), np.ones(2)
    for count, x in enumerate(batches, 1):
        run(layer)(x)
        share = momentum or 1 / count
        mean += share * (x.numpy().mean((0, 2)) - mean)
        var += share * (x.numpy().var((0, 2), ddof=1) - var)
    assert_matches(list(layer.buffers()), [mean, var, np.int64(2)])
    assert_matches(layer.eval()(x), (x.numpy() - mean[:, None]) / np.sqrt(var[:, None] + 1e-5))
    assert not layer.running_mean.requires_grad and layer.num_batches_tracked.item() == 2


def test_batch_norm_cannot_track_the_samples_of_a_vmap_in_one_buffer():
    with pytest.raises(RuntimeError, match="samples of a vmap"):
        torch.vmap(nn.BatchNorm1d(2))(torch.randn(2, 3, 2))


def test_instance_norm_tracks_the_mean_over_samples_and_takes_one_alone():
    layer, x = nn.InstanceNorm1d(2, momentum=1.0, track_running_stats=True), torch.randn(3, 2, 9)
    assert_matches(layer(x[0]), layer(x)[0])
    assert_matches([layer.running_mean, layer.running_var], [x.mean((0, 2)), x.var(2).mean(0)])


def test_dropout_scales_what_it_keeps():
    x = torch.ones(100, 100, requires_grad=True)
    y = nn.Dropout(0.2)(x)
    assert set(y.flatten().tolist()) == {0, 1.25} and abs(y.mean().item() - 1) < 0.02
    assert_matches(torch.autograd.grad(y.sum(), x), y)
    assert nn.Dropout().eval()(x) is x and not F.dropout(x, 1.0).any()
    rows = torch.vmap(F.dropout, randomness="different")(x)
    assert not torch.equal(rows[0], rows[1])


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_channel_dropout_drops_whole_channels(rank):
    x = torch.ones(8, 8, *[2] * rank)
    assert getattr(nn, f"Dropout{rank}d")(inplace=True)(x) is x
    assert set(x.flatten(2).mean(2).flatten().tolist()) == {0, 2}


def test_gumbel_softmax_draws_classes_by_their_probability():
    shares = torch.tensor([0.1, 0.3, 0.6])
    draws = F.gumbel_softmax(shares.log().expand(10_000, 3).clone().requires_grad_(), hard=True)
    assert draws.requires_grad and set(draws.flatten().tolist()) == {0, 1}
    assert_matches(draws.mean(0), shares, tolerance=0.02)


def test_the_padding_row_of_an_embedding_is_zero_and_stays_so():
    layer = nn.Embedding(3, 2, padding_idx=-1)
    layer(torch.tensor([0, 2, 0])).sum().backward()
    assert layer.weight[2].tolist() == [0, 0] and layer.weight.grad.tolist() == [[2, 2], [0, 0], [0, 0]]
    assert not nn.Embedding.from_pretrained(torch.ones(2, 2)).weight.requires_grad


def test_attention_is_its_formula_and_obeys_its_masks():
    layer, x = nn.MultiheadAttention(4, 2, batch_first=True), torch.randn(2, 3, 4)
    padding = torch.tensor([[False, False, True], [False] * 3])
    out, weights = layer(x, x, x, padding, is_causal=True, average_attn_weights=False)
    q, k, v = (x @ layer.in_proj_weight.T).unflatten(2, (3, 2, 2)).permute(2, 0, 3, 1, 4)
    want = (q @ k.mT / math.sqrt(2)).exp().tril() * ~padding[:, None, None]
    want = want / want.sum(-1, keepdim=True)
    assert_matches([out, weights], [layer.out_proj((want @ v).transpose(1, 2).flatten(2)), want])
    assert_matches(layer(x[0], x[0], x[0], padding[0], need_weights=False, is_causal=True)[0], out[0])


@pytest.mark.parametrize(
    ("fill", "std"),
    [
        (nn.init.xavier_uniform_, math.sqrt(2 / 1200)),
        (lambda w: nn.init.xavier_normal_(w, 3), 3 * math.sqrt(2 / 1200)),
        (nn.init.kaiming_uniform_, math.sqrt(2 / 400)),
        (lambda w: nn.init.kaiming_normal_(w, mode="fan_out", nonlinearity="tanh"), 5 / 3 / math.sqrt(800)),
        (lambda w: nn.init.trunc_normal_(w, 0, 2, -2, 2), 2 * 0.53956),
        (lambda w: nn.Conv1d(100, 200, 4).weight, 1 / math.sqrt(3 * 400)),
        (lambda w: nn.ConvTranspose1d(100, 200, 4).weight, 1 / math.sqrt(3 * 800)),
        (lambda w: nn.Linear(400, 200).weight, 1 / math.sqrt(3 * 400)),
    ],
)
def test_initial_weights_have_their_spread(fill, std):
    weight = fill(nn.Parameter(torch.zeros(200, 100, 4)))
    assert weight.is_leaf and abs(weight.std().item() / std - 1) < 0.01 and abs(weight.mean().item()) < 0.02 * std


def test_trunc_normal_far_in_a_tail():
    values = nn.init.trunc_normal_(torch.empty(4000), a=10, b=12)
    assert values.min() >= 10 and abs(values.mean().item() - 10.098) < 0.01


def test_structured_initialisations():
    wide, tall = (nn.init.orthogonal_(torch.empty(shape), 2).flatten(1) for shape in ((2, 2, 3), (5, 2)))
    assert_matches([wide @ wide.T, tall.T @ tall], [4 * nn.init.eye_(torch.empty(2, 2))] * 2)
    x = torch.randn(1, 4, 5)
    assert_matches(F.conv1d(x, nn.init.dirac_(torch.empty(4, 2, 3), 2), padding=1, groups=2), x)
    assert (nn.init.sparse_(torch.empty(10, 3), 0.25) == 0).sum(0).tolist() == [3, 3, 3]


@pytest.mark.parametrize("kind", [nn.BatchNorm1d, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm])
def test_a_norm_starts_from_the_reset_parameters_of_its_subclass(kind):
    class Halved(kind):
        def reset_parameters(self):
            super().reset_parameters()
            nn.init.constant_(self.weight, 0.5)

    sizes = (1, 2) if kind is nn.GroupNorm else (2,)
    assert (kind(*sizes).weight.tolist(), Halved(*sizes).weight.tolist()) == ([1, 1], [0.5, 0.5])


def test_gradient_clipping():
    a, b, without = (nn.Parameter(torch.zeros(1)) for _ in range(3))
    a.grad, b.grad = torch.tensor([3.0]), torch.tensor([-4.0])
    assert nn.utils.clip_grad_norm_(iter([a, b, without]), 10).item() == 5 and a.grad.item() == 3
    assert nn.utils.clip_grad_norm_([a, b], 2, math.inf).item() == 4
    nn.utils.clip_grad_value_(b, 1.75)
    assert_matches(torch.cat([a.grad, b.grad]), np.float32([1.5, -1.75]))
    b.grad.fill_(math.nan)
    with pytest.raises(RuntimeError, match="not finite"):
        nn.utils.clip_grad_norm_([a, b], 1, error_if_nonfinite=True)
    assert a.grad.isfinite().all() and nn.utils.clip_grad_norm_([], 1).item() == 0


def test_parameters_as_one_vector():
    layer, vector = nn.Linear(2, 2), torch.arange(6.0)
    nn.utils.vector_to_parameters(vector, layer.parameters())
    assert layer.bias.tolist() == [4, 5] and torch.equal(nn.utils.parameters_to_vector(layer.parameters()), vector)


def test_spectral_norm_converges_and_allows_two_calls_before_backward():
    layer, x = nn.utils.spectral_norm(nn.ConvTranspose1d(2, 3, 2).double(), n_power_iterations=100), torch.ones(2, 2)
    (layer(x.double()) - 2 * layer(x.double())).square().sum().backward()
    assert list(layer.state_dict()) == ["bias", "weight_orig", "weight_u", "weight_v"]
    assert abs((layer.weight_orig.grad * layer.weight_orig).sum().item()) < 1e-9  # its scale has no effect
    weight = nn.utils.remove_spectral_norm(layer).weight
    assert np.linalg.norm(weight.detach().transpose(0, 1).flatten(1).numpy(), 2) == pytest.approx(1)
    assert list(layer.state_dict()) == ["bias", "weight"]


def test_the_weight_of_weight_norm_is_computed_from_the_start():
    layer, x = nn.utils.weight_norm(nn.Linear(3, 2)), torch.randn(3)
    directions = layer.weight_v.detach().clone()
    assert layer.weight.requires_grad
    nn.init.zeros_(layer.weight)
    assert torch.equal(layer.weight_v, directions) and layer(x).isfinite().all()


def test_weight_norm_starts_at_the_old_weight():
    layer, x = nn.Linear(3, 2), torch.randn(3)
    want = layer(x)
    assert_matches(nn.utils.weight_norm(layer)(x), want)
    nn.init.ones_(layer.weight_g)
    assert_matches(nn.utils.remove_weight_norm(layer).weight.norm(dim=1), torch.ones(2))


@pytest.mark.parametrize(
    ("make", "option"), [(lambda: nn.ConstantPad1d((1, 0), 0.0), "value"), (nn.ReLU6, "max_val")], ids=["pad", "relu6"]
)
def test_an_option_may_be_a_parameter(make, option):
    layer = make()
    setattr(layer, option, nn.Parameter(torch.tensor(2.0)))
    layer = copy.deepcopy(layer)
    y = layer(torch.full((1, 1), 3.0))[0, 0]
    y.backward()
    assert (y.item(), getattr(layer, option).grad.item()) == (2, 1)
