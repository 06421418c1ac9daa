"""Optimisers, batches and checkpoints on the GPU."""

import io

import pytest

import numtensor as torch
from numtensor.kernels.cuda.runtime.abi import TILE
from numtensor.kernels.cuda.runtime.device import gpu
from numtensor.testing import assert_close
from numtensor.utils.data import DataLoader, TensorDataset
from tests.support.cuda.comparing import numbered, same, whole

OPTIMISERS = [
    ("SGD", {}),
    ("SGD", dict(momentum=0.5, dampening=0.1, weight_decay=0.1, maximize=True)),
    ("Adam", {}),
    ("AdamW", dict(amsgrad=True)),
    ("RMSprop", dict(momentum=0.5, centered=True)),
    ("Adagrad", dict(lr_decay=0.1)),
    ("Adadelta", {}),
    ("Adamax", {}),
    ("RAdam", {}),
    ("NAdam", dict(weight_decay=0.1)),
    ("ASGD", dict(t0=1)),
    ("Rprop", {}),
]


def stepped(name, params, steps=3, **options):
    """The first parameter sits out the first step, so that its count of steps differs from the others'."""
    optimizer = getattr(torch.optim, name)(params, **{"lr": 0.1, **options})
    for step in range(steps):
        for k, param in enumerate(params):
            slope = whole(*param.shape, dtype=param.dtype, seed=step).to(param.device) / 7
            param.grad = slope if k or step else None
        optimizer.step()
    return [*params, *(value for param in params for value in optimizer.state[param].values())]


@pytest.mark.parametrize(("name", "options"), OPTIMISERS, ids=str)
def test_one_launch_updates_all_parameters_to_the_bits_of_tensor_ops(name, options, launches):
    def params():
        return [whole(*shape).cuda() / 3 for shape in ((3,), (0,), (), (2, TILE + 1), (TILE,))]

    found = stepped(name, params(), **options)
    assert [kernel[0] for kernel in launches].count("update.apply") == 3
    assert_close(found, stepped(name, params(), differentiable=True, **options), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "dtype"), [("Adam", torch.float16), ("NAdam", torch.bfloat16), ("SGD", torch.bfloat16)], ids=str
)
def test_16_bit_parameters_share_a_launch_and_keep_float32_state(name, dtype, launches):
    def params(device):
        return [(whole(*shape) / 3).to(device, dtype) for shape in ((3,), (TILE + 1,))]

    found = stepped(name, params("cuda"))
    assert [kernel[0] for kernel in launches].count("update.apply") == 3
    assert_close(found, stepped(name, params("cuda"), differentiable=True), rtol=0, atol=0)
    assert_close([each.cpu() for each in found], stepped(name, params("cpu")))


@pytest.mark.parametrize("name", ["NAdam", "ASGD"])
def test_0_d_state_in_float64(name, launches):
    torch.set_default_dtype(torch.float64)
    try:
        same(lambda x: stepped(name, [x, x + 1]), numbered(3, dtype=torch.float64), rtol=1e-14)
    finally:
        torch.set_default_dtype(torch.float32)
    assert [kernel[0] for kernel in launches].count("update.apply") == 3


def test_options_on_the_gpu_are_read_by_the_kernel_and_scheduled_there(monkeypatch, launches):
    def train(device):
        rate, beta = torch.tensor([0.25], device=device), torch.tensor(0.5, dtype=torch.float64, device=device)
        weight = numbered(3).to(device)
        optimizer = torch.optim.Adam([weight], rate, (0.75, beta))
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        with monkeypatch.context() as patch:
            patch.setattr(gpu(), "download", lambda *_: pytest.fail("the step waited"))
            for _ in range(3):
                weight.grad = weight * weight
                optimizer.step()
                scheduler.step()
        return weight.cpu(), rate.cpu()

    assert_close(train("cuda"), train("cpu"))
    assert [kernel[0] for kernel in launches].count("update.apply") == 3


def test_hundreds_of_parameters_in_one_buffer_share_a_launch(launches):
    def function(buffer):
        params = list(buffer.split(1))
        for param, slope in zip(params, (buffer - 100).split(1)):
            param.grad = slope
        torch.optim.SGD(params, lr=0.5).step()
        return buffer

    same(function, numbered(300))
    assert [kernel[0] for kernel in launches].count("update.apply") == 1


@pytest.mark.parametrize("name", ["Adafactor", "Muon"])
def test_optimisers_made_of_ops_never_wait(name, monkeypatch):
    expected = stepped(name, [whole(2, 3) / 3])
    with monkeypatch.context() as patch:
        patch.setattr(gpu(), "download", lambda *_: pytest.fail("the step waited"))
        found = stepped(name, [whole(2, 3).cuda() / 3])
    assert_close([each.cpu() for each in found], expected)


@pytest.mark.parametrize("order", [2, 0, "inf", "-inf"])
def test_clipping_joins_small_gradients(order, launches, monkeypatch):
    def clipped(*grads):
        params = [torch.empty_like(each) for each in grads]
        for param, grad in zip(params, grads):
            param.grad = grad
        return torch.nn.utils.clip_grad_norm_(params, 0.5, order), *grads

    monkeypatch.setattr("numtensor.nn.utils.parameters.MOST_JOINED", 6)
    grads = numbered(2, 3).T, numbered(7), numbered(2, dtype=torch.float64), *numbered(9)
    same(clipped, *grads, rtol=1e-6)
    assert sum(kernel[0].startswith("reduce") for kernel in launches) < len(grads)


@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu")])
def test_clipping_a_model_with_parts_on_both_devices(devices):
    params = [torch.zeros(1, device=device) for device in devices]
    for param, slope in zip(params, (3, 4)):
        param.grad = torch.full_like(param, slope)
    total = torch.nn.utils.clip_grad_norm_(params, 2.5)
    assert (total.item(), total.device.type) == (5, devices[0])
    torch.nn.utils.clip_grads_with_norm_(params, 2.5, total)
    assert [param.grad.item() for param in params] == pytest.approx([0.75, 1])


def test_parameters_of_two_dtypes_and_ones_that_overlap():
    def function(x, y):
        return stepped("Adam", [x[:4], y, x[2:], x.new_ones(2, 3).T])

    same(function, numbered(6), numbered(2, dtype=torch.float64), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "options"),
    [("SGD", dict(momentum=0.5, dampening=0.1)), ("AdamW", dict(amsgrad=True)), ("LBFGS", dict(lr=0.01, max_iter=2))],
)
def test_training_across_a_checkpoint(name, options):
    def train(rows):
        weight, file = rows[0].clone().requires_grad_(), io.BytesIO()
        for index, (batch,) in enumerate(DataLoader(TensorDataset(rows), 2)):
            optimizer = getattr(torch.optim, name)([weight], **options)
            if index:
                optimizer.load_state_dict(torch.load(io.BytesIO(file.getvalue()), "cpu"))

            def closure(batch=batch):
                weight.grad = None
                loss = (batch * weight).square().mean()
                loss.backward()
                return loss

            optimizer.step(closure)
            torch.save(optimizer.state_dict(), file := io.BytesIO())
        return weight

    same(train, numbered(4, 3) / 8, rtol=1e-5)


def test_a_checkpoint_keeps_devices_and_shared_memory():
    grid, file = numbered(2, 3).cuda(), io.BytesIO()
    torch.save([grid.T, grid[1], torch.cuda.LongTensor([1]).type(torch.IntTensor)], file)
    whole, row, on_host = torch.load(io.BytesIO(file.getvalue()))
    row.zero_()
    assert (whole.type(), on_host.type()) == ("torch.cuda.FloatTensor", "torch.IntTensor")
    assert whole.tolist() == [[1, 0], [2, 0], [3, 0]]
    assert torch.load(io.BytesIO(file.getvalue()), "cuda")[2].is_cuda


def test_data_parallel_moves_the_model_and_its_inputs():
    out = torch.nn.DataParallel(torch.nn.PReLU())(input=-torch.ones(1))
    assert out.is_cuda and out.item() == -0.25
    with pytest.raises(RuntimeError, match="one GPU"):
        torch.nn.DataParallel(torch.nn.PReLU(), [0, 1])
