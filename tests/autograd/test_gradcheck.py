"""gradcheck accepts right derivatives, rejects wrong ones, and says where they differ."""

import re

import numpy as np
import pytest

import numtensor as torch
from numtensor.autograd import gradcheck, gradgradcheck
from numtensor.errors import GradcheckError


def leaf(*shape):
    return torch.tensor(np.random.default_rng(0).uniform(0.5, 1.5, shape), requires_grad=True)


def wrong_from(order):
    """The values of exp. Its derivatives below `order` are right, and that one is 0."""

    def function(x):
        step, term = x - x.detach(), x.detach().exp()
        total = term + 0 * x
        for n in range(1, order):
            term = term * step / n
            total = total + term
        return total

    return function


SHAPE_OPS = {
    **{
        f"pad-{mode}": lambda x, mode=mode: torch.nn.functional.pad(x, [1, 1, 1, 1], mode)
        for mode in ("constant", "reflect", "replicate", "circular", "symmetric")
    },
    "cat": lambda x: torch.cat([x, x[:, :1] * 2], 1),
    "squeeze": lambda x: x[:, 1:2].squeeze(1),
    "squeeze-nothing": torch.squeeze,
    "unsqueeze": lambda x: x.unsqueeze(2),
}


@pytest.mark.parametrize("name", SHAPE_OPS)
def test_double_gradients_of_shape_ops(name):
    function, x = SHAPE_OPS[name], leaf(2, 3, 4, 5)
    assert gradgradcheck(function, x, eps=0.005)
    # These ops are linear, so only a square gives the backward pass a dependence on x.
    assert gradgradcheck(lambda x: function(x).square(), x, eps=0.005, fast_mode=True)


@pytest.mark.parametrize("fast_mode", [False, True])
@pytest.mark.parametrize("order", [1, 2, 3])
def test_a_wrong_derivative_is_found_at_its_order(order, fast_mode):
    function, x = wrong_from(order), leaf(3)
    assert order == 1 or gradcheck(function, x, order=order - 1, fast_mode=fast_mode)
    assert gradcheck(function, x, order=order, fast_mode=fast_mode, raise_exception=False) is False
    with pytest.raises(GradcheckError, match=f"at order {order},"):
        gradcheck(function, x, order=3, fast_mode=fast_mode)


@pytest.mark.parametrize("order", [2, 3])
def test_gradgradcheck_finds_it_too(order):
    assert gradgradcheck(wrong_from(order + 1), leaf(3), order=order, check_fwd_over_rev=True)
    with pytest.raises(GradcheckError, match="gradgradcheck"):
        gradgradcheck(wrong_from(order), leaf(3), order=order)


@pytest.mark.parametrize("fast_mode", [False, True])
def test_the_message_names_the_input_the_element_and_both_values(fast_mode):
    def function(scale, a, b):
        b = b.clone()
        b.register_hook(lambda g: g * torch.tensor([[1.0, 1.0, 1.0], [1.0, 1.0, 2.0]]))
        return a + scale * b

    with pytest.raises(GradcheckError) as caught:
        gradcheck(function, (3.0, leaf(3), leaf(2, 3)), fast_mode=fast_mode)
    assert "element [1, 2] of output 0 by element [1, 2] of input 2" in str(caught.value)
    values = re.search(r"reverse mode gives (\S+) and finite differences give (\S+)", str(caught.value)).groups()
    assert list(map(float, values)) == pytest.approx([6, 3])


def test_a_wrong_tangent_is_found_in_forward_mode():
    class Doubled(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, g: g * 2)
        jvp = staticmethod(lambda ctx, tangent: tangent * 3)

    assert gradcheck(Doubled.apply, leaf(2), check_batched_grad=True)
    with pytest.raises(GradcheckError, match="forward mode gives 3"):
        gradcheck(Doubled.apply, leaf(2), check_forward_ad=True)


@pytest.mark.parametrize(
    "function", [torch.detach, lambda x: x + (x * 0).sqrt(), lambda x: (x, x.detach())], ids=["cut", "nan", "second"]
)
def test_missing_and_nan_gradients_are_rejected(function):
    assert not gradcheck(function, leaf(2), raise_exception=False)


def test_one_tensor_as_two_inputs():
    x = leaf(2)
    assert gradcheck(torch.mul, (x, x), order=2, check_forward_ad=True)


def test_the_inputs_stay_as_they_were():
    x = leaf(2, 2)
    before, pending = x.tolist(), (x * x).sum()
    assert gradcheck(torch.sin, x, order=2)
    assert (x.tolist(), x.grad) == (before, None)
    pending.backward()
    assert torch.equal(x.grad, 2 * x)


def test_bad_arguments():
    with pytest.raises(ValueError, match="no input requires a gradient"):
        gradcheck(torch.sin, torch.ones(2))
    with pytest.raises(ValueError, match="nothing to check"):
        gradcheck(torch.sin, leaf(2), order=0)
    with pytest.raises(RuntimeError, match="expanded"):
        gradcheck(torch.sin, leaf(1).expand(2))
    with pytest.warns(UserWarning, match="float64"):
        gradcheck(torch.neg, torch.zeros(2, requires_grad=True))


CHANGING = {
    "shape": lambda x: torch.cat([x, x]) if x >= 1 else x,
    "rank": lambda x: x[None] if x > 1 else x,
    "dtype": lambda x: (x * 0).float() if x < 1 else x * 0,
    "to integers": lambda x: (x, (x * 0).long() if x > 1 else x * 0),
    "count": lambda x: (x, x) if x > 1 else (x,),
    "only at the point": lambda x: (x,) if x == 1 else (x, x),
}


@pytest.mark.parametrize("fast_mode", [False, True])
@pytest.mark.parametrize("check", [gradcheck, gradgradcheck])
@pytest.mark.parametrize("function", CHANGING.values(), ids=CHANGING)
def test_outputs_that_change_their_form_fail(function, check, fast_mode):
    x = torch.ones(1, dtype=torch.float64, requires_grad=True)
    with pytest.raises(GradcheckError, match="outputs change"):
        check(function, x, fast_mode=fast_mode)
    assert check(function, x, fast_mode=fast_mode, raise_exception=False) is False
    assert x.item() == 1


def test_gradgradcheck_needs_a_cotangent_for_each_output_with_a_gradient():
    x = leaf(2)
    with pytest.raises(ValueError, match="2 outputs require a gradient"):
        gradgradcheck(lambda x: (x.sin(), wrong_from(2)(x)), x, [leaf(2)])
    assert not gradgradcheck(lambda x: (x.detach(), wrong_from(2)(x)), x, [leaf(2)], raise_exception=False)


@pytest.mark.parametrize(("check", "order"), [(gradcheck, 1), (gradgradcheck, 2)])
def test_inputs_inside_containers_are_checked(check, order):
    inputs = leaf(2), {"weights": [leaf(2)]}
    assert check(lambda x, rest: x * rest["weights"][0].exp(), inputs)
    assert not check(lambda x, rest: x + wrong_from(order)(rest["weights"][0]), inputs, raise_exception=False)
