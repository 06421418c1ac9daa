"""Tensors on the GPU as a user meets them: moving them, transforms, errors and memory."""

import copy
import pickle
import threading

import numpy as np
import pytest

import numtensor as torch
from tests.support.cuda.comparing import ALL, numbered, same, whole


def test_names_of_the_device():
    x = torch.ones(2)
    assert (torch.cuda.is_available(), torch.cuda.device_count()) == (True, 1)
    for moved in x.cuda(), x.cuda(0), x.to("cuda:0"), x.to(torch.device("cuda")), torch.ones(2, device=0):
        assert (moved.device, moved.is_cuda) == (torch.device("cuda", 0), True)
        assert moved.cuda() is moved
    assert repr(x.cuda()) == "tensor([1., 1.], device='cuda:0')"
    with pytest.raises(RuntimeError, match="CUDA_VISIBLE_DEVICES=1"):
        x.to("cuda:1")
    with pytest.raises(RuntimeError, match="expected a CUDA device"):
        x.cuda("cpu")
    with pytest.raises(ValueError, match="expected a CUDA device"):
        torch.cuda.synchronize("cpu")


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_there_and_back(dtype):
    x = whole(3, 4, 5, dtype=dtype)
    for view in (
        lambda t: t,
        lambda t: t.mT,
        lambda t: t[1:, ::2],
        lambda t: t[:1].expand(2, 4, 5),
        lambda t: t[0, 0, 1],
        lambda t: t[:0],
    ):
        assert torch.equal(view(x).cuda().cpu(), view(x))
        assert torch.equal(view(x.cuda()).cpu(), view(x))
        assert view(x.cuda()).tolist() == view(x).tolist()
    assert x.mT.cuda().stride() == x.mT.stride()


def test_a_transfer_differentiates_and_batches():
    def cube(x):
        return (x.cuda() ** 3).cpu().sum()

    x = numbered(2, 3, dtype=torch.float64)
    assert torch.equal(torch.vmap(torch.func.grad(cube), in_dims=1, out_dims=1)(x), 3 * x**2)
    assert torch.equal(torch.func.hessian(cube)(x[0]), torch.diag(6 * x[0]))
    assert torch.func.jvp(cube, (x,), (torch.ones_like(x),))[1].item() == 273
    x.requires_grad_().to("cuda", torch.float32).sum().backward()
    assert (x.grad.device.type, x.grad.dtype, x.grad.tolist()) == ("cpu", torch.float64, [[1] * 3] * 2)


def test_transforms_and_mutation_together():
    def energy(x):
        y = torch.pad(x, (2, 1), "reflect").clone()
        y[1:3] *= x[:2]
        return torch.cat([y, x]).square().sum()

    def function(x):
        grad = torch.func.grad
        third = grad(lambda a: grad(lambda b: grad(energy)(b).sum())(a).sum())
        return torch.vmap(third)(x), torch.func.jacfwd(grad(energy))(x[0]), torch.func.functionalize(energy)(x[1])

    same(function, whole(2, 3, dtype=torch.float64))


def test_gradcheck():
    x = torch.randn(3, dtype=torch.float64, device="cuda", requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: torch.pad(x, (1, 1), "circular").tanh().sum(), (x,))


def test_a_model_moves_and_trains():
    def train(x):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2)).double()
        model(x.cpu()).sum().backward()
        optimiser = torch.optim.Adam(model.to(x.device).parameters(), lr=0.1)
        for _ in range(2):
            torch.nn.functional.cross_entropy(model(x), x.argmax(1) % 2).backward()
            optimiser.step()
            optimiser.zero_grad()
        return list(model.parameters())

    same(train, whole(5, 3, dtype=torch.float64) / 9, rtol=1e-9)


def test_convolution_and_pooling():
    functional = torch.nn.functional

    def function(x, weight):
        y = functional.max_pool2d(functional.conv2d(x.requires_grad_(), weight.requires_grad_(), padding=1), 2)
        return y, *torch.autograd.grad(y.square().sum(), (x, weight))

    same(function, whole(1, 2, 4, 4), whole(2, 2, 3, 3))


def test_a_compiled_function():
    @torch.compile(fullgraph=True)
    def energy(x):
        return (torch.pad(x * 2 + 1, (1, 1), "reflect").square() * torch.rand(5, device=x.device).ceil()).sum(1)

    def function(x):
        return [torch.autograd.grad(energy((x + k).requires_grad_()).sum(), x)[0] for k in range(2)]

    same(lambda x: function(x.requires_grad_()), whole(2, 3))


def test_checkpoints_keep_the_device(tmp_path):
    pytest.importorskip("safetensors")  # nothing else here needs it, and `on_gpu` does not ask for it
    torch.save({"x": numbered(2, 3).cuda().T}, tmp_path / "x.pt")
    for options, device in ({}, "cuda"), ({"map_location": "cpu"}, "cpu"):
        loaded = torch.load(tmp_path / "x.pt", **options)["x"]
        assert (loaded.device.type, loaded.tolist()) == (device, [[1, 4], [2, 5], [3, 6]])


def test_copies_and_pickles_stay_on_the_gpu():
    x = numbered(3).cuda().requires_grad_()
    for other in pickle.loads(pickle.dumps(x)), copy.deepcopy(x):
        assert (other.is_cuda, other.requires_grad, other.tolist()) == (True, True, [1, 2, 3])
    assert torch.zeros(3).copy_(x.detach()).tolist() == x.numpy(force=True).tolist() == [1, 2, 3]


def test_bad_input_leaves_the_device_usable():
    here, there = torch.ones(2, 2), torch.ones(2, 2, device="cuda")
    for call in (
        lambda: here + there,
        lambda: there @ here,
        lambda: torch.cat([there, here]),
        lambda: there.add_(here),
        lambda: there.gather(0, here.long()),
    ):
        with pytest.raises(RuntimeError, match=r"tensors are on cpu and cuda; move them with \.to\(\)"):
            call()
    leaf = there.clone().requires_grad_()
    with pytest.raises(RuntimeError, match="a tensor on cuda got a gradient on cpu"):
        leaf[:].backward(here)
    leaf.register_hook(torch.Tensor.cpu)
    with pytest.raises(RuntimeError, match="leave the gradient on cuda"):
        leaf.sum().backward()
    for call in there.numpy, lambda: np.asarray(there):
        with pytest.raises(TypeError, match=r"tensor\.cpu\(\)"):
            call()
    assert there.sum().item() == 4


def test_a_0_d_tensor_on_the_cpu_goes_where_a_number_may():
    def function(x):
        two, index = torch.tensor(2.0, dtype=torch.float64, requires_grad=True), torch.tensor([0, 2], device=x.device)
        y = torch.where(x > two, two - x, x * two).clamp(max=two).masked_fill(x == 2, two)
        y.add_(two)
        y[1] = two
        y[index[:1]] = two
        (slope,) = torch.autograd.grad((y * x).sum(), two)
        assert not slope.is_cuda
        batched = torch.vmap(lambda scale: x * scale)(torch.arange(2.0))
        filled = x.clone().fill_(two), x.index_fill(0, index, two), torch.normal(two, x * 0)
        normal = torch.distributions.Normal(two, x)
        spread = x.repeat_interleave(torch.tensor(2)), normal.mean, torch.distributions.Uniform(-two, x).low
        return y, slope.to(x.device), batched, x.sum() + two, *filled, *spread

    same(function, numbered(5))
    with pytest.raises(RuntimeError, match="tensors are on cpu and cuda"):
        torch.tensor(1.0).add_(torch.tensor(1.0, device="cuda"))


def test_threads():
    sums = {}

    def work(k):
        x = torch.full((50,), k, device="cuda")
        sums[k] = [torch.cat([x, x + i]).sum().item() for i in range(5)]

    threads = [threading.Thread(target=work, args=(k,)) for k in range(3)]
    for each in threads:
        each.start()
    for each in threads:
        each.join()
    torch.cuda.synchronize()
    assert sums == {k: [100 * k + 50 * i for i in range(5)] for k in range(3)}
