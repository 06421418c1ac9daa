"""Distributions on the GPU give the CPU's samples, densities and gradients."""

import pytest

import numtensor as torch
from tests.support.distributions import FAMILIES, TRANSFORMS, input_for


@pytest.mark.parametrize("example", FAMILIES, ids=str)
def test_family(example):
    def results(device):
        tensors = example.tensors(torch, device=device, requires_grad=True)
        made = example(torch, tensors)
        torch.manual_seed(0)
        samples = made.rsample() if made.has_rsample else made.sample()
        log_prob = made.log_prob(samples)
        found = [samples, log_prob, *torch.autograd.grad(log_prob.sum(), tensors)]
        assert {each.device.type for each in found} == {device}
        return [each.cpu() for each in found]

    torch.testing.assert_close(results("cuda"), results("cpu"))


@pytest.mark.parametrize("example", TRANSFORMS, ids=str)
def test_transform(example):
    def results(device):
        transform = example(torch, example.tensors(torch, device=device))
        x = input_for(torch, transform).to(device)
        y = transform(x)
        found = [y, transform.inv(y), *([transform.log_abs_det_jacobian(x, y)] if transform.bijective else [])]
        assert {each.device.type for each in found} == {device}
        return [each.cpu() for each in found]

    torch.testing.assert_close(results("cuda"), results("cpu"))
