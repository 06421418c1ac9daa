"""The ways into the engine, on complex numbers. The op table has the derivatives of each op."""

import pytest

import numtensor as torch
from numtensor import func
from numtensor.autograd import Function, functional, gradcheck, gradgradcheck
from numtensor.testing import assert_close


def point():
    return torch.tensor([1 + 2j, 3 - 1j], dtype=torch.complex128)


def square_with(slope):
    class Square(Function):
        @staticmethod
        def forward(ctx, z):
            ctx.save_for_backward(z)
            return z * z

        @staticmethod
        def backward(ctx, g):
            return g * slope(*ctx.saved_tensors)

    return Square.apply


def test_gradcheck_wants_the_conjugate_of_the_derivative():
    z, right = point().requires_grad_(), square_with(lambda z: 2 * z.conj())
    assert gradcheck(right, z) and gradgradcheck(right, z)
    assert not gradcheck(square_with(lambda z: 2 * z), z, raise_exception=False)


def test_gradcheck_takes_a_conjugate_and_leaves_it_one():
    z = point().conj().requires_grad_()
    assert gradcheck(torch.square, z) and z.is_conj() and z.equal(point().conj())


def test_a_function_gets_forward_mode_and_vmap_from_its_backward():
    square, z, v = square_with(lambda z: 2 * z.conj()), point(), point() * 1j + 1
    assert_close(func.jvp(square, (z,), (v,))[1], 2 * z * v)
    assert_close(func.vmap(func.grad(lambda z: square(z).real))(z), 2 * z.conj())


@pytest.mark.parametrize(
    "call",
    [
        lambda z: z.requires_grad_().sum().backward(),
        lambda z: torch.autograd.grad(z.requires_grad_().sum(), z),
        func.grad(torch.sum),
        lambda z: functional.vjp(torch.sum, z),
        lambda z: functional.hvp(torch.sum, z, z),
    ],
)
def test_a_complex_loss_is_refused(call):
    with pytest.raises(RuntimeError, match="only for real scalar outputs"):
        call(point())


def test_a_real_output_refuses_a_complex_gradient():
    with pytest.raises(RuntimeError, match="is real and its gradient complex"):
        point().requires_grad_().imag.backward(point())


@pytest.mark.parametrize(
    "call",
    [
        lambda z: func.jacrev(lambda x: x * 1j)(z.real),
        func.jacfwd(torch.imag),
        func.hessian(lambda z: (z * z).imag.sum()),
        lambda z: functional.jacobian(torch.square, z),
        lambda z: functional.hessian(lambda z: (z * z).imag.sum(), z, outer_jacobian_strategy="forward-mode"),
    ],
)
def test_a_jacobian_that_would_miss_the_imaginary_parts_is_refused(call):
    with pytest.raises(RuntimeError, match="must be real"):
        call(point())


def test_jacobians_with_one_real_side():
    z = point()
    assert_close(func.jacrev(lambda z: (z * z).real)(z), torch.diag(2 * z.conj()))
    assert_close(func.jacfwd(lambda x: x * z)(z.real), torch.diag(z))
    assert_close(functional.jacobian(torch.square, z, strategy="forward-mode"), torch.diag(2 * z))


def test_linearize_needs_no_holomorphic_function():
    z, v = point(), point() * 1j + 1
    assert_close(func.linearize(lambda z: z * z.conj() * 1j, z)[1](v), 2j * (z * v.conj()).real)
