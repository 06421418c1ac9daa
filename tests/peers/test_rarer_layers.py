"""Parametrizations, pruning and other spellings against PyTorch; and the gradients that it has wrong."""

import pickle

import numpy as np
import pytest
import torch
import torch.nn.utils.prune

import numtensor
from tests.support.op_table import assert_matches

pytestmark = pytest.mark.filterwarnings("ignore")
VALUES = np.random.default_rng(0).standard_normal((5, 2, 4))


def both(observe):
    assert_matches(observe(numtensor), observe(torch), tolerance=1e-9)


def is_right(T, function, values):
    """Whether finite differences confirm the gradient."""
    return T.autograd.gradcheck(function, T.tensor(values, requires_grad=True), raise_exception=False)


def ctc(T, log_probs):
    return T.nn.functional.ctc_loss(log_probs, T.tensor([[1, 1], [3, 2]]), (5, 3), (2, 2))


def test_pytorchs_gradient_of_ctc_loss_is_right_only_through_a_log_softmax():
    normalised = torch.tensor(VALUES).log_softmax(-1).numpy()
    assert is_right(numtensor, lambda x: ctc(numtensor, x), normalised)
    assert not is_right(torch, lambda x: ctc(torch, x), normalised)

    def through_log_softmax(T):
        logits = T.tensor(VALUES, requires_grad=True)
        loss = T.nn.CTCLoss()(logits.log_softmax(-1), T.tensor([1, 1, 3, 2]), (5, 3), (2, 2))
        return [loss, *T.autograd.grad(loss, logits)]

    both(through_log_softmax)


def test_pytorch_counts_a_maximum_twice_in_the_gradient_of_unpooling():
    def unpooled(T):
        return lambda x: T.nn.functional.max_unpool1d(*T.nn.functional.max_pool1d(x, 2, 1, return_indices=True), 2, 1)

    assert is_right(numtensor, unpooled(numtensor), [[[0.0, 1.0, 0.0]]] * np.ones(1))
    assert not is_right(torch, unpooled(torch), [[[0.0, 1.0, 0.0]]] * np.ones(1))


def test_weight_decay_zeroes_pytorchs_tall_orthogonal_weight():
    def largest_singular_value(T):
        layer = T.nn.utils.parametrizations.orthogonal(T.nn.Linear(2, 3))
        layer.parametrizations.weight.original.detach().mul_(0.99)
        return T.linalg.svdvals(layer.weight)[0].item()

    assert largest_singular_value(numtensor) == pytest.approx(1) and largest_singular_value(torch) == 0


def test_pytorch_gives_nan_for_an_impossible_target_and_cannot_pickle_a_parametrization():
    log_probs = torch.zeros(1, 1, 2, requires_grad=True)
    torch.nn.functional.ctc_loss(log_probs, torch.tensor([[1, 1]]), (1,), (2,)).backward()
    assert log_probs.grad.isnan().any()
    with pytest.raises(RuntimeError, match="parametrized"):
        pickle.dumps(torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(1, 1)))


def test_pytorchs_cross_map_lrn_disagrees_with_its_local_response_norm():
    x = VALUES[None]
    want = torch.nn.LocalResponseNorm(3, 0.5)(torch.tensor(x))
    assert_matches(numtensor.nn.CrossMapLRN2d(3, 0.5)(numtensor.tensor(x)), want)
    assert not torch.nn.CrossMapLRN2d(3, 0.5)(torch.tensor(x)).allclose(want)


ORTHOGONAL = [
    ("orthogonal", sizes, {"orthogonal_map": name, "use_trivialization": has_base})
    for name in ("matrix_exp", "cayley", "householder")
    for sizes, has_base in (((4, 2), True), ((4, 4), True), ((4, 5), False))
]
NORMS = [
    ("spectral_norm", (4, 3), {"n_power_iterations": 2}),
    *(("weight_norm", (4, 3), {"dim": d}) for d in (0, None)),
]


@pytest.mark.parametrize(("name", "sizes", "options"), ORTHOGONAL + NORMS, ids=str)
def test_parametrizations_match_from_the_same_state(name, sizes, options):
    layers = {
        T: getattr(T.nn.utils.parametrizations, name)(T.nn.Linear(*sizes).double(), **options)
        for T in (numtensor, torch)
    }
    assert repr(layers[numtensor]) == repr(layers[torch])
    for parameter in layers[torch].parameters():  # but not the diagonal, which holds signs
        parameter.detach().add_(torch.randn_like(parameter).tril(-1) if parameter.ndim == 2 else 0.1)
    layers[numtensor].load_state_dict(
        {key: numtensor.tensor(x.numpy()) for key, x in layers[torch].state_dict().items()}
    )

    def observe(T):
        y, parameters = layers[T](T.tensor(VALUES)), list(layers[T].parameters())
        first = T.autograd.grad(y.sin().sum(), parameters, create_graph=True)
        second = T.autograd.grad(first[0].square().sum(), parameters)
        return [y, *first, *second, *layers[T].state_dict().values()]

    both(observe)


def test_pruning_chooses_pytorchs_masks():
    def observe(T):
        prune, layers = T.nn.utils.prune, [T.nn.Conv1d(2, 5, 4), T.nn.Linear(8, 5)]
        for layer, power in zip(layers, (1, 3)):
            layer.weight.data = T.tensor(VALUES**power).reshape(layer.weight.shape)
        prune.l1_unstructured(layers[0], "weight", 0.2)
        prune.ln_structured(layers[0], "weight", 1, 2, 0)
        prune.ln_structured(layers[0], "weight", 0.3, 1, 0)
        prune.global_unstructured([(layer, "weight") for layer in layers], prune.L1Unstructured, amount=0.25)
        assert list(layers[0].state_dict()) == ["bias", "weight_orig", "weight_mask"]
        return [layer.weight for layer in layers]

    both(observe)


def test_other_spellings_match():
    def observe(T):
        F, x = T.nn.functional, T.tensor(VALUES)
        a, b, c, signs = x[0], x[1], x[2], x[3].sign()
        image, kernel = x[None], x[:3, :, :2]
        return [
            *(getattr(F, name)(x.clone()) for name in ("celu_", "elu_", "hardtanh_", "leaky_relu_", "relu_", "rrelu_")),
            *F.max_pool1d_with_indices(x, 2), *F.adaptive_max_pool2d_with_indices(x, 3, False),
            *T.adaptive_max_pool1d(x, 3), T.threshold_(x.clone(), 0.1, 2), T.pdist(a), T.channel_shuffle(x, 2),
            T.grid_sampler(image, x[None, :, :, :2], 2, 1, True), T.conv_tbc(x, x.mT[:2], x[0, 0, :2], 1),
            T.instance_norm(x, None, None, None, None, True, 0.1, 0.01, False), T.kl_div(a, b, 2, log_target=True),
            T.binary_cross_entropy_with_logits(a, b, None, c, 0), T.cosine_embedding_loss(a, b, signs[:, 0]),
            T.hinge_embedding_loss(a, signs), T.margin_ranking_loss(a, b, signs, 0.5, 0),
            T.poisson_nll_loss(a, b, True, False, 0.0, 2), T.triplet_margin_loss(a, b, c, 3.0),
            T.kl_div(a, b.abs()), T.binary_cross_entropy_with_logits(a, b), T.margin_ranking_loss(a, b, signs),
            T.ctc_loss(x, T.tensor([[1], [2]]), (5, 4), (1, 1)),
            T.nn.grad.conv1d_input(x.shape, kernel, x[:, :1, :3].repeat(1, 3, 1)),
            T.nn.grad.conv1d_weight(x, kernel.shape, x[:, :1, :2].repeat(1, 3, 1), 2),
        ]  # fmt: skip

    both(observe)
