"""A fused composite or rule gives what its ops give one by one: at kinks, at the infinities, and behind masks."""

import itertools
import math
from functools import partial

import pytest

import numtensor as torch
from numtensor.core.primitive import PRIMITIVES
from numtensor.kernels.scalar.generated import SOURCES
from numtensor.nn import functional as F
from numtensor.nn.functional import activations, dropouts, losses, margins
from numtensor.operations import arithmetic, elementary
from numtensor.primitives import gating, spreads
from numtensor.primitives.composite import Composite
from numtensor.primitives.families.complex import ComplexPointwise
from numtensor.primitives.families.pointwise import FUSED_RULES_FROM, ON_TENSORS, Pointwise
from numtensor.testing import assert_close

MODULES = activations, dropouts, losses, margins, arithmetic, elementary, gating, spreads
COMPOSITES = {
    name.lstrip("_"): each for module in MODULES for name, each in vars(module).items() if type(each) is Composite
}
RULES = {
    name: each
    for name, each in PRIMITIVES.items()
    if isinstance(each, Pointwise) and not isinstance(each, ComplexPointwise) and name not in (*SOURCES, "where")
    if each.differentiable and each.saves and each.vectorises(torch.float32)
}
REGULAR = [-4.0, -0.7, 0.3, 1.7]
EDGES = [-3.0, 0.0, 0.5, 1.0, 3.0, math.inf, -math.inf, math.nan]


def sample(table, quick):
    return [pytest.param(table[name], id=name, marks=() if name in quick else pytest.mark.slow) for name in table]


def grid(values, count):
    return [torch.tensor(each, dtype=torch.float64) for each in zip(*itertools.product(values, repeat=count))]


def gradients(y, inputs, g, **options):
    if not y.requires_grad:
        return [torch.zeros_like(x) for x in inputs]
    return torch.autograd.grad(y, inputs, g, materialize_grads=True, retain_graph=True, **options)


def both_forms(composite):
    return composite, partial(composite.function, ON_TENSORS)


@pytest.mark.parametrize("composite", sample(COMPOSITES, ["hardswish", "softshrink"]))
def test_values_gradients_and_masks_at_the_edges(composite):
    def results(function):
        inputs = [x.requires_grad_() for x in grid(REGULAR + EDGES, composite.primitive.arity)]
        # The value of each is that of x, and its slope is NaN. So its gradient is a number just where it is dropped.
        spoiled = [x + torch.where(x.isfinite(), x - x.detach(), 0).sqrt() * 0 for x in inputs]
        y = function(*inputs)
        g = torch.full_like(y, 1.5)
        probes = gradients(function(*spoiled), inputs, g)
        return y, gradients(y, inputs, g), [each.isnan() & x.isfinite() for each, x in zip(probes, inputs)]

    (y, grads, kept), (wanted_y, wanted_grads, wanted_kept) = map(results, both_forms(composite))
    assert_close(y, wanted_y, rtol=0, atol=0, equal_nan=True)
    assert_close(kept, wanted_kept)
    for grad, wanted in zip(grads, wanted_grads):  # the chain rule in another order may avoid a NaN
        is_settled = wanted.isfinite() | wanted_y.isfinite() & ~wanted.isnan()
        assert_close(grad[is_settled], wanted[is_settled])


@pytest.mark.parametrize("composite", sample(COMPOSITES, ["hardswish"]))
def test_derivatives_to_third_order(composite):
    def derivatives(function):
        inputs = [x.requires_grad_() for x in grid([*REGULAR, 0.6], composite.primitive.arity)]
        y, found = function(*inputs), []
        is_defined = y.isfinite()
        for _ in range(3):
            grads = gradients(y.atan(), inputs, torch.ones_like(y), create_graph=True)
            found += [each[is_defined] for each in grads]
            y = sum(each * (place + 1) for place, each in enumerate(grads))
        return found

    assert_close(*map(derivatives, both_forms(composite)), equal_nan=True)


@pytest.mark.parametrize("primitive", sample(RULES, ["div", "pow"]))
def test_a_rule_on_a_large_tensor_has_the_same_bits(primitive):
    columns = grid(REGULAR + EDGES, primitive.arity)
    copies = FUSED_RULES_FROM // len(columns[0]) + 1
    moving = [place for place, rule in enumerate(primitive.partials) if rule]

    def pulled_back(copies):
        inputs = [x.float().repeat(copies).requires_grad_() if k in moving else 1.0 for k, x in enumerate(columns)]
        y = primitive(*inputs)
        grads = torch.autograd.grad(y, [inputs[place] for place in moving], torch.full_like(y, 0.3))
        return [each[: len(columns[0])] for each in grads]

    assert_close(pulled_back(copies), pulled_back(1), rtol=0, atol=0, equal_nan=True)


def test_a_composite_is_one_op_in_each_direction_and_counts_as_a_write_in_place():
    x = torch.linspace(-4, 4, 9, requires_grad=True)
    g = torch.ones(9)
    graph = torch.func.make_graph(lambda x: torch.func.vjp(F.hardswish, x)[1](g))(x.detach())
    assert len([step for step in graph.steps if step.name.startswith("hardswish")]) == 2
    assert F.hardswish(x).grad_fn.name() == "HardswishBackward"

    average, y = torch.zeros(9), x * torch.ones(9, requires_grad=True)
    with torch.no_grad():
        assert average.lerp_(x, 0.25).lerp_(x, 0.75) is average
        x.clamp_(-1.0, 1.0)
    assert_close(average, torch.linspace(-4, 4, 9) * (1 - 0.75 * 0.25))
    with pytest.raises(RuntimeError, match="clamp_"):
        y.backward(g)


def test_an_operand_that_overlaps_the_target_is_read_before_the_write():
    x = torch.arange(5000.0)
    x[1:].add_(x[:-1], alpha=2)
    assert torch.equal(x[1:], torch.arange(4999.0) * 3 + 1)


@pytest.mark.parametrize("create_graph", [False, True])
def test_the_input_or_the_result_of_sigmoid_may_be_overwritten(create_graph):
    x = torch.tensor([-1.0, 0.5, 40.0], dtype=torch.float64, requires_grad=True)
    slopes = x.detach().sigmoid() * (-x.detach()).sigmoid()
    (grad,) = torch.autograd.grad(x.sigmoid().add_(1).sum(), x, create_graph=create_graph)
    assert_close(grad, slopes, rtol=1e-14, atol=0)

    hidden = x * 1
    y = hidden.sigmoid()
    (first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    hidden.detach().zero_()
    (grad,) = torch.autograd.grad(y.sum(), x, create_graph=create_graph, retain_graph=True)
    assert_close(grad, slopes)
    for each in [first, grad][: 1 + create_graph]:
        assert_close(torch.autograd.grad(each.sum(), x, retain_graph=True)[0], slopes * (1 - 2 * y.detach()))


@pytest.mark.parametrize(
    "op",
    [
        F.mse_loss,
        pytest.param(lambda x, y: torch.lerp(x.mT, y[0, :, None], 0.3), marks=pytest.mark.slow),
        pytest.param(lambda x, y: torch.addcdiv(x, x, y, value=2), marks=pytest.mark.slow),
    ],
)
def test_gradients_in_one_pass_have_the_bits_of_separate_ones(op):
    inputs = [torch.linspace(start, 9, 90_000).view(300, 300).requires_grad_() for start in (-5, 1)]
    y = op(*inputs)
    g = y.detach().cos()
    together = gradients(y, inputs, g)
    assert_close(together, gradients(y, inputs, g, create_graph=True), rtol=0, atol=0)
    assert together[0].untyped_storage().data_ptr() != together[1].untyped_storage().data_ptr()


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_glu_writes_each_half_of_its_gradient(dim):
    x = torch.linspace(-5, 5, 4 * 6 * 10, dtype=torch.float64).view(4, 6, 10).requires_grad_()
    value, gate = x.chunk(2, dim)
    y, wanted = F.glu(x, dim), value * gate.sigmoid()
    g = wanted.detach().cos()
    assert_close((y, gradients(y, [x], g)), (wanted, gradients(wanted, [x], g)))


@pytest.mark.parametrize(
    ("op", "moving", "overwritten"),
    [
        (lambda x, y: F.tanhshrink(x), 0, 0),
        (partial(F.kl_div, log_target=True, reduction="sum"), 0, 1),
        (partial(F.kl_div, log_target=True, reduction="sum"), 1, 0),
        (partial(F.kl_div, log_target=True, reduction="sum"), 1, 1),
        (F.multilabel_soft_margin_loss, 1, 0),
    ],
)
def test_an_operand_that_pytorch_does_not_save_may_be_overwritten(op, moving, overwritten):
    leaves = [torch.tensor(each, dtype=torch.float64) for each in ([-1.0, 0.5], [0.25, 0.75])]
    leaf = leaves[moving].requires_grad_()
    operands = [each.clone() for each in leaves]
    result = op(*operands).sum()
    operands[overwritten].zero_()
    assert_close(torch.autograd.grad(result, leaf), torch.autograd.grad(op(*leaves).sum(), leaf))
