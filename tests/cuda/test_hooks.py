"""Dual tensors and the graph's hooks on the GPU."""

import weakref

import numtensor as torch
from numtensor.autograd import forward_ad, graph


def test_save_on_cpu_frees_the_gpus_copy():
    x = torch.tensor([1.0, 2.0], device="cuda", requires_grad=True)
    with graph.save_on_cpu(pin_memory=True):
        hidden = x * x
        y = (hidden * hidden).sum()
    alive = weakref.ref(hidden)
    del hidden
    assert alive() is None
    (slope,) = torch.autograd.grad(y, x, create_graph=True)
    assert slope.is_cuda and slope.tolist() == [4, 32]
    assert torch.autograd.grad(slope.sum(), x)[0].tolist() == [12, 48]


def test_hooks_see_a_gradient_that_came_through_a_tangent():
    seen = []
    x = torch.tensor([1.0, 2.0], device="cuda", requires_grad=True)
    x.register_post_accumulate_grad_hook(lambda own: seen.append((own.grad.is_cuda, own.grad.tolist())))
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, x.detach())
        tangent = forward_ad.unpack_dual(dual * dual).tangent
    tangent.grad_fn.register_prehook(lambda grads: (grads[0] * 2,))
    tangent.sum().backward()
    assert (tangent.tolist(), seen) == ([2, 8], [(True, [4, 8])])
