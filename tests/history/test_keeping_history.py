"""No road from a tensor to a sequence, a number, an array or a copy drops its derivative in silence."""

import collections
import copy
import math
import operator
import warnings

import numpy as np
import pytest

import numtensor as torch
from numtensor import nn
from numtensor.nn import functional as F
from tests.support.op_table import assert_matches


def f64(values, **options):
    return torch.tensor(values, dtype=torch.float64, **options)


def by_backward(function, a):
    a = a.clone().requires_grad_()
    return torch.autograd.grad(function(a), a)[0]


def by_replay(function, a):
    graph = torch.func.make_graph(function)(a.clone().requires_grad_())
    return by_backward(graph, a)


def by_compiled(function, a):
    compiled = torch.compile(function)
    with warnings.catch_warnings(action="ignore"):  # it may choose to run eagerly
        by_backward(compiled, a + 0.125)
        return by_backward(compiled, a)


each_mode = pytest.mark.parametrize(
    "slope",
    [
        by_backward,
        lambda function, a: torch.func.grad(function)(a),
        lambda function, a: torch.func.jvp(function, (a,), (torch.ones_like(a),))[1],
        lambda function, a: torch.vmap(torch.func.grad(function))(torch.stack([a + 1, a]))[1],
        lambda function, a: by_backward(torch.func.functionalize(function), a),
        by_replay,
        by_compiled,
    ],
    ids=["backward", "grad", "jvp", "vmap", "functionalize", "graph", "compile"],
)


def assigned(index, rows):
    def function(a):
        target = torch.zeros(2, 2)
        target[index] = rows(a)
        return target

    return function


class Marked(torch.Tensor):
    pass


LINEAR = nn.Linear(2, 1, bias=False)


def with_fast_weights(a):
    layer = copy.deepcopy(LINEAR)
    del layer.weight
    layer.weight = a * torch.tensor([[1.0, 2.0]])
    return copy.copy(layer)(torch.ones(2))


# The elements of each result add up to 3 * a and a constant.
ROADS = {
    "tuple into a row": assigned(0, lambda a: (2 * a, a)),
    "mixed with numbers": assigned((slice(None), 1), lambda a: [3 * a, 7.0]),
    "nested": assigned(..., lambda a: [[a, 0], (np.float32(1), (2 * a).double())]),
    "rows": assigned(..., lambda a: [a.expand(2), [a, 1]]),
    "at indices": assigned(([0, 1], [1, 0]), lambda a: [2 * a, a]),
    "deque": assigned(1, lambda a: collections.deque([2 * a, a])),
    "index_put": lambda a: torch.zeros(3).index_put((torch.tensor([0, 0]),), [a, 2 * a], accumulate=True),
    "as_tensor of rows": lambda a: torch.as_tensor([[a, -a], [3 * a, 1]]),
    "as_tensor": lambda a: torch.as_tensor([a[None], 2 * a]),
    "Tensor": lambda a: torch.Tensor(2 * a) + torch.Tensor(a) + torch.Tensor(a.detach()),
    "Tensor that converts": lambda a: torch.Tensor(3 * a.double()),
    "subclass": lambda a: Marked(3 * a),
    "copy of a tensor": lambda a: copy.copy(2 * a) + copy.copy(Marked(a)),
    "copy of a module": with_fast_weights,
    "array on the left": lambda a: np.array([1, 2], np.float32) * a,
}


@each_mode
@pytest.mark.parametrize("road", ROADS.values(), ids=ROADS)
def test_the_derivative_comes_along(road, slope):
    assert slope(lambda a: road(a).sum(), torch.tensor(0.5)).item() == 3


def test_new_leaves_are_made_only_on_request():
    a = torch.ones(2, requires_grad=True)
    for leaf in (torch.tensor([a[0], a[1]], requires_grad=True), torch.tensor(a, requires_grad=True), copy.copy(a)):
        leaf.sum().backward()
        assert (leaf.grad.tolist(), a.grad) == ([1, 1], None)
    with pytest.warns(UserWarning, match="new leaf"):
        assert not torch.tensor(a).requires_grad
    with torch.no_grad():
        assert not torch.tensor([a[0], a[1]]).requires_grad


@pytest.mark.parametrize("make", [torch.tensor, torch.Tensor, torch.FloatTensor, torch.ones(1).new_tensor])
def test_a_list_of_targets_gives_constants_but_never_in_silence(make):
    a = torch.tensor(0.5, requires_grad=True)
    with pytest.warns(UserWarning, match="new leaf"):
        assert make([a, 2 * a]).numpy().tolist() == [0.5, 1]
    with pytest.raises(RuntimeError, match="new leaf"):
        torch.func.grad(lambda a: make([a, 2 * a]).sum())(a)
    with pytest.raises(RuntimeError, match="new leaf"):
        torch.func.jvp(lambda a: make([a, 2 * a]), (a.detach(),), (a.detach(),))


def test_the_constructor_shares_later_history_too():
    x, a = torch.zeros(2), torch.ones(2, requires_grad=True)
    alias = torch.Tensor(x)
    x += 3 * a
    assert torch.autograd.grad(alias.sum(), a)[0].tolist() == [3, 3]


def test_a_tensor_of_one_element_counts_as_a_number():
    one, square = torch.ones(1), torch.ones(1, 1)
    for make in (torch.tensor, torch.as_tensor, torch.Tensor, torch.FloatTensor, one.new_tensor):
        assert make([one, square, one[0], 2.0]).tolist() == [1, 1, 1, 2]
        assert make([[one, one], (square, 0)]).tolist() == [[1, 1], [1, 0]]
        assert make(collections.deque([one, one])).shape == (2,)
    assert torch.tensor([[2.0], one]).tolist() == [[2], [1]]
    assert torch.tensor([torch.ones(2), torch.ones(2)]).shape == (2, 2)
    assert torch.eye(2)[:, [torch.tensor([1]), torch.tensor([0])]].tolist() == [[0, 1], [1, 0]]
    column = torch.zeros(2, 1)
    column[:] = [one, 2 * one]
    assert column.tolist() == [[1], [2]]


X = [-1.5, -0.25, 0.3, 2.0]
LAYERS = {
    "LeakyReLU": lambda a: nn.LeakyReLU(a),
    "LeakyReLU in place": lambda a: nn.LeakyReLU(a, inplace=True),
    "ELU in place": lambda a: nn.ELU(a, inplace=True),
    "CELU in place": lambda a: nn.CELU(a, inplace=True),
    "Softplus": lambda a: nn.Softplus(a, 1.0),
    "Threshold in place": lambda a: nn.Threshold(0.0, a, inplace=True),
    "Hardtanh": lambda a: nn.Hardtanh(-1.0, a),
    "Softshrink": lambda a: nn.Softshrink(a),
    "SmoothL1Loss": lambda a: nn.SmoothL1Loss(beta=a),
    "HuberLoss": lambda a: nn.HuberLoss(delta=a),
    "CrossEntropyLoss": lambda a: nn.CrossEntropyLoss(label_smoothing=a),
}


@pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)
def test_a_layer_learns_an_option(make):
    layer = make(nn.Parameter(f64([0.7])))
    ((name, option),) = layer.named_parameters()
    assert type(layer).__name__ in repr(layer)
    is_loss = "Loss" in type(layer).__name__
    target = [torch.tensor(1) if isinstance(layer, nn.CrossEntropyLoss) else f64([0.0] * 4)] * is_loss

    def function(x, a):
        return torch.func.functional_call(layer, {name: a}, (x.clone(), *target))

    assert_matches(function(f64(X), option), make(0.7)(f64(X), *target))
    for x in (f64(X), f64(X, requires_grad=True)):
        torch.autograd.gradcheck(function, (x, option), order=2, check_forward_ad=True)


def test_a_learnt_option_changes_no_shape_and_no_dtype():
    y = F.leaky_relu(torch.tensor(-2.0), f64([0.25], requires_grad=True))
    assert (y.shape, y.dtype, y.item()) == ((), torch.float32, -0.5)


@pytest.mark.parametrize("function", [F.leaky_relu, F.elu, F.softplus])
def test_a_large_input_does_not_spoil_the_derivative_of_an_option(function):
    got = by_backward(lambda a: function(f64([math.inf, 1e300, -1.0]), a).sum(), f64(0.5))
    assert_matches(got, by_backward(lambda a: function(f64([-1.0]), a).sum(), f64(0.5)))


def test_a_tensor_at_zero_ignores_what_the_number_ignores():
    zero, square, logits = f64(0.0, requires_grad=True), f64([[2.0]]), f64([0.0, -math.inf])
    assert torch.addmm(f64([[math.nan]]), square, square, beta=zero).item() == 4
    assert F.cross_entropy(logits, torch.tensor(0), label_smoothing=zero).item() == 0


def test_a_learnt_option_is_checked():
    with pytest.raises(RuntimeError, match="delta must be positive"):
        torch.vmap(lambda delta: F.huber_loss(f64(X), f64(X), delta=delta))(f64([1.0, -1.0]))
    with pytest.raises(TypeError, match=r"one number.*\[2\]"):
        F.elu(f64(X), f64([1.0, 2.0]))


@pytest.mark.parametrize(
    "function",
    [
        lambda a: F.dropout(f64(X), a),
        lambda a: nn.Dropout(a)(f64(X)),
        lambda a: F.interpolate(f64([[X]]), scale_factor=a),
    ],
)
@each_mode
def test_an_option_without_a_derivative_refuses_one(function, slope):
    with pytest.raises(RuntimeError, match=r"needs a derivative.*detach"):
        slope(lambda a: function(a).sum() + a, f64(0.5))
    assert function(f64(0.5)).numel()


def test_lbfgs_refuses_a_rate_that_needs_a_derivative():
    x = torch.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError, match="lr is a tensor that needs a derivative"):
        torch.optim.LBFGS([x], lr=f64(0.5, requires_grad=True)).step(x.sum)


@pytest.mark.parametrize("convert", [float, math.sin, lambda a: np.zeros(1).fill(a), copy.deepcopy])
def test_a_transform_refuses_an_implicit_number(convert):
    def function(a):
        convert(a)
        return a

    for run in (torch.func.grad(function), torch.func.jacfwd(function)):
        with pytest.raises((RuntimeError, ValueError)) as raised:  # NumPy raises its own error, from ours
            run(f64(0.5))
        assert "item()" in str(raised.value.__cause__ or raised.value) or "detach()" in str(raised.value)
    assert torch.func.grad(lambda a: a * a.item() * float(a.detach()))(f64(2.0)).item() == 4


def test_outside_transforms_only_an_unasked_float_warns():
    loss = f64(0.0, requires_grad=True)
    with pytest.warns(UserWarning, match="Python float"):
        assert math.exp(loss) == 1
    with warnings.catch_warnings(action="error"):
        assert (lambda: float(loss))() == 0 and math.exp(loss.detach()) == 1 and f"{loss:.1f}" == "0.0"


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor", "lshift", "rshift"]
)
def test_an_array_changes_in_place(name):
    array = np.array([[5, 6], [7, 8]], "float32" if name == "truediv" else "int64")
    other, change = np.array([[1, 2], [2, 1]], array.dtype), getattr(operator, f"i{name}")
    want = change(array.copy(), other)
    assert_matches(getattr(operator, f"__{name}__")(array, torch.tensor(other)), want)
    assert change(array, torch.tensor(other)) is array
    assert_matches(array, want)


def test_an_array_refuses_a_derivative_in_place():
    array = np.ones(2)
    with pytest.raises(RuntimeError, match=r"array = array \+ tensor"):
        array += torch.ones(2, requires_grad=True)
    with pytest.raises(TypeError):
        np.add(array, array, out=torch.zeros(2))
    assert array.tolist() == [1, 1]


@pytest.mark.parametrize("compare", [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge])
def test_comparisons_with_numpy_on_the_left(compare):
    x, array = torch.tensor([1.0, 2.0, 3.0], requires_grad=True), np.full(3, 2.0)
    assert compare(array, x).tolist() == compare(array, np.array([1, 2, 3])).tolist()
    assert compare(np.float64(0.1), torch.tensor(0.1)).item() == compare(0.1, 0.1)


def test_other_ufuncs_keep_numpys_meaning():
    x = torch.tensor([1, 4])
    assert_matches(np.sqrt(x), np.array([1.0, 2.0]))
    assert_matches(np.divmod(x, 3), [np.array([0, 1]), np.array([1, 1])])
    assert isinstance(np.add.reduce(x), torch.Tensor)
    with pytest.raises(RuntimeError, match="detach"):
        np.sin(torch.ones(2, requires_grad=True))
