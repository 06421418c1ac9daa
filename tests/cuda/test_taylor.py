"""Taylor mode and Laplacians on the GPU, whose norms and softmax are other primitives than the CPU's."""

import pytest

import numtensor as torch
from numtensor import func

F = torch.nn.functional
X = torch.tensor([0.3, -0.8, 1.4], dtype=torch.float64)


def layers(x):
    scale = X.to(x.device)
    return F.layer_norm(x.tanh(), (3,), scale * x, scale).softmax(0)


OPERATORS = {
    "jet": lambda x: torch.stack(func.jet(layers, (x,), ([1, x, None],))[1]),
    "partials": lambda x: func.partials(lambda p: p[0] * p[1:].sin(), [(1, 2, 0)])(x)[0],
    "laplacian": func.laplacian(layers, weights=[1, 2, -1]),
    "of a gradient": func.laplacian(func.grad(lambda x: layers(x)[0])),
    "its gradient": func.grad(lambda x: func.laplacian(lambda p: (p * p).sum().tanh())(x)),
    "across devices": lambda x: func.laplacian(lambda p: p.cpu().exp(), weights=X)(x).to(x.device),
    "divergence": func.divergence(layers),
    "estimate": func.laplacian(lambda p: p.exp().sum(), samples=2),  # which is exact for a diagonal Hessian
}


@pytest.mark.parametrize("name", OPERATORS)
def test_it_is_as_on_the_cpu(name):
    got = OPERATORS[name](X.cuda())
    assert got.is_cuda
    torch.testing.assert_close(got.cpu(), OPERATORS[name](X))
