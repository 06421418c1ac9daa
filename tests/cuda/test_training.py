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
    ("Rprop", {}),
]


def stepped(name, params, steps=3, **options):
    """The first parameter sits out the first step, so that its count of steps differs from the others'."""
    optimizer = getattr(torch.optim, name)(params, lr=0.1, **options)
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


@pytest.mark.parametrize("name", ["NAdam", "ASGD", "Adafactor", "Muon"])
def test_optimisers_made_of_ops_never_wait(name, monkeypatch):
    expected = stepped(name, [whole(2, 3) / 3])
    with monkeypatch.context() as patch:
        patch.setattr(gpu(), "download", lambda *_: pytest.fail("the step waited"))
        found = stepped(name, [whole(2, 3).cuda() / 3])
    assert_close([each.cpu() for each in found], expected)


def test_an_eager_step_makes_few_launches_and_never_waits(launches, monkeypatch):
    nn = torch.nn
    block = nn.Conv2d(1, 2, 3, padding=1, bias=False), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2)
    model = nn.Sequential(*block, nn.Flatten(), nn.Linear(2, 3)).cuda()
    optimizer, x, labels = torch.optim.Adam(model.parameters()), whole(2, 1, 2, 2).cuda(), torch.arange(2).cuda()
    monkeypatch.setattr(gpu(), "download", lambda *_: pytest.fail("the step waited"))
    for _ in range(2):
        launches.clear()
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()
    assert len([kernel for kernel in launches if kernel[0] != "matmul.tiled"]) <= 32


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
