"""The small things that PyTorch scripts touch, and the exchange with NumPy."""

import copy
import importlib
import io
import pickle
import subprocess
import sys

import numpy as np
import pytest

import numtensor as torch
from numtensor.autograd import Variable


def test_tensor_types():
    assert torch.FloatTensor([[1, 2]]).tolist() == [[1, 2]] and torch.FloatTensor([1]).dtype == torch.float32
    assert (torch.LongTensor(2, 3).shape, torch.LongTensor(torch.Size([4])).shape) == ((2, 3), (4,))
    assert torch.LongTensor(np.array([1.5])).dtype == torch.int64 and torch.ByteTensor().shape == (0,)
    x = torch.DoubleTensor([1])
    assert isinstance(x, torch.DoubleTensor) and type(x) is torch.Tensor
    assert not isinstance(x, (torch.FloatTensor, torch.cuda.DoubleTensor)) and not isinstance(1.0, torch.DoubleTensor)
    assert torch.is_tensor(x) and not torch.is_tensor(np.ones(1))
    assert pickle.loads(pickle.dumps(torch.cuda.BoolTensor)) is torch.cuda.BoolTensor


def test_type_and_new():
    x = torch.tensor([1.5], requires_grad=True)
    assert x.type() == "torch.FloatTensor" and x.type(x.type()) is x is x.type(torch.Tensor)
    for wanted in (torch.DoubleTensor, torch.float64, "torch.DoubleTensor", "numtensor.DoubleTensor"):
        assert x.type(wanted).dtype == torch.float64 and x.type(wanted).requires_grad
    assert torch.nn.Linear(1, 1).type(torch.DoubleTensor).weight.dtype == torch.float64
    with pytest.raises(ValueError, match="Float8Tensor"):
        x.type("torch.Float8Tensor")
    assert x.long().new([2.0]).dtype == torch.int64 and x.new(2, 3).shape == (2, 3) and x.new(x.size()).shape == (1,)


def test_default_tensor_type():
    try:
        torch.set_default_tensor_type("torch.DoubleTensor")
        assert torch.ones(1).dtype is torch.float64
        for refused in (torch.float32, torch.LongTensor, "torch.Float8Tensor"):
            with pytest.raises(TypeError):
                torch.set_default_tensor_type(refused)
    finally:
        torch.set_default_tensor_type(torch.FloatTensor)
    assert torch.ones(1).dtype is torch.float32


def test_a_factor_may_come_first_as_in_old_optimisers():
    x = torch.full((2,), 2.0)
    assert x.clone().add_(3, x).sub_(0.5, x).addcmul_(2, x, x).addcdiv_(-1, x, x).tolist() == [14, 14]
    with pytest.raises(TypeError):
        x.add_(x, x)


def test_data_parallel_without_a_gpu_only_wraps(monkeypatch):
    monkeypatch.setattr("numtensor.core.devices.has_gpu", lambda: False)
    model = torch.nn.DataParallel(torch.nn.PReLU(), [0, 1])
    assert list(model.state_dict()) == ["module.weight"] and model(input=-torch.ones(1)).item() == -0.25


def test_variable():
    data = torch.ones(2)
    x = Variable(data, requires_grad=True)
    (x * x).sum().backward()
    assert x.grad.tolist() == [2, 2] and not data.requires_grad and x.data_ptr() == data.data_ptr()
    assert isinstance(data, Variable) and not Variable(x * 2).requires_grad
    with pytest.raises(TypeError, match="expected a tensor"):
        Variable([1.0])


def test_inference_mode():
    x = torch.ones(1, requires_grad=True)
    with torch.inference_mode():
        y = x * 2
        with torch.inference_mode(False):
            assert (x * 2).requires_grad
    assert not y.requires_grad and torch.autograd.grad(x * y, x)[0].item() == 2
    assert not torch.inference_mode(x.exp)().requires_grad and not torch.inference_mode()(x.exp)().requires_grad
    assert torch.inference_mode(mode=False)(x.exp)().requires_grad and torch.is_grad_enabled()


def test_arguments_about_memory():
    x = torch.arange(24.0).view(1, 2, 3, 4).requires_grad_()
    last, rows = torch.channels_last, torch.contiguous_format
    for y in (x.to(memory_format=last), x.contiguous(memory_format=last), x.clone(memory_format=last)):
        assert y.stride()[1:] == (1, 8, 2) and torch.equal(x, y) and y.requires_grad
        assert y.is_contiguous(memory_format=last) and not y.is_contiguous(memory_format=rows)
    assert y.contiguous(memory_format=last) is y is y.to("cpu", non_blocking=True, memory_format=torch.preserve_format)
    assert y.clone(memory_format=rows).is_contiguous() and x.clone(memory_format=rows).data_ptr() != x.data_ptr()
    assert torch.zeros_like(y, memory_format=torch.preserve_format).stride() == y.stride()
    z = torch.ones_like(y, memory_format=rows, requires_grad=True)
    assert z.is_contiguous() and z.is_leaf and z.requires_grad and z.pin_memory().equal(z)
    assert torch.arange(2, layout=x.layout, pin_memory=True).tolist() == [0, 1]
    assert not torch.ones(2).is_contiguous(memory_format=last) and copy.deepcopy(last) is last
    conv = torch.nn.Conv2d(2, 2, 2)
    expected = conv(x)
    assert conv.to(memory_format=last).weight.stride() == (8, 1, 4, 2) and torch.allclose(conv(y), expected)
    with pytest.raises(RuntimeError, match="4 dims"):
        torch.ones(2).contiguous(memory_format=last)
    with pytest.raises(TypeError, match="sparse"):
        torch.ones(2, layout="coo")
    with pytest.raises(TypeError, match="memory_format"):
        x.clone(memory_format="channels_last")


@pytest.mark.parametrize("path", ["", ".nn", ".nn.functional", ".optim", ".optim.lr_scheduler", ".linalg", ".utils"])
def test_a_missing_name_points_at_the_list(path):
    module = importlib.import_module(f"numtensor{path}")
    with pytest.raises(AttributeError, match=rf"'numtensor{path}' has no attribute 'nested'.*docs/api\.md"):
        module.nested  # noqa: B018


def test_a_missing_initialiser_or_module_method_points_at_the_list():
    for owner, name in (torch.nn.init, "sparse"), (torch.nn.ReLU(), "share_memory"):
        with pytest.raises(AttributeError, match=rf"'{name}'.*docs/limits\.md"):
            getattr(owner, name)


def test_arguments_have_pytorchs_names_and_places():
    x, file = torch.zeros(2, 3), io.BytesIO()
    assert x.copy_(other=torch.ones(3)).split(split_size=1)[1].swapaxes(axis0=0, axis1=1).tolist() == [[1]] * 3
    assert torch.nn.Hardtanh(min_value=2, max_value=3)(x).amin().item() == 2
    twice = torch.nn.Sequential(*[torch.nn.PReLU()] * 2)
    assert len(list(twice.modules(remove_duplicate=False))) == 3
    torch.save(twice.state_dict(None, "a."), file, pickle, 4)
    assert list(torch.load(io.BytesIO(file.getvalue()), "cpu", pickle)) == ["a.0.weight", "a.1.weight"]
    with pytest.raises(TypeError, match=r"numtensor\.float32"):
        torch.dtype("float16")
    with pytest.raises(AttributeError, match="DistributedDataParallel"):
        twice.share_memory()
    try:
        torch.set_printoptions(profile="full")
        assert "..." not in repr(torch.zeros(1001))
    finally:
        torch.set_printoptions(profile="default")
    assert "..." in repr(torch.zeros(1001))


def test_a_missing_method_points_at_the_list():
    x = torch.nn.Parameter(torch.ones(1))
    with pytest.raises(AttributeError, match=r"'qscheme'.*docs/api\.md"):
        x.qscheme  # noqa: B018
    assert not hasattr(torch.Tensor, "values") and "values" not in dir(x) and "__getattr__" not in vars(torch.Tensor)
    x.values = 3
    assert copy.deepcopy(x).values == 3 and "values" in dir(x)


def test_training_imports_neither_files_nor_processes():
    script = "import sys, numtensor; print(*{'safetensors', 'multiprocessing', 'argparse', 'numba'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout == b"\n"


def awkward_arrays():
    plain = np.arange(6.0).reshape(2, 3)
    read_only, unaligned = plain.copy(), np.frombuffer(bytearray(49), np.float64, 6, 1).reshape(2, 3)
    read_only.flags.writeable, unaligned[...] = False, plain
    fields = np.zeros((2, 3), [("a", "u1"), ("b", "f8")])
    fields["b"] = plain
    spread = np.broadcast_to(plain[0], (2, 3))
    return [read_only, unaligned, plain.astype(">f8"), plain[::-1, ::-1], fields["b"], spread, np.asfortranarray(plain)]


@pytest.mark.parametrize("array", awkward_arrays(), ids=range(7))
def test_awkward_arrays_come_in_with_the_right_values(array):
    zeros, before = torch.zeros(2, 3, dtype=torch.float64), array.tolist()
    for x in (torch.from_numpy(array), torch.as_tensor(array), torch.tensor(array), zeros + array, array + zeros):
        assert x.tolist() == (x * 1).tolist() == before
    assert zeros.copy_(array).tolist() == before
    if not array.flags.writeable:
        torch.from_numpy(array).zero_()
        assert array.tolist() == before


def test_arrays_and_scalars_are_operands_on_either_side():
    x, array = torch.tensor([1.0, 2.0], requires_grad=True), np.array([3, 4], np.float32)
    y = array @ x + (np.float64(2) * x).sum() + (array / x - x * np.int64(1)).sum()
    array[:] = 0
    y.backward()
    assert y.dtype == torch.float32 and x.grad.tolist() == [1, 4]
    assert (np.float64(1.5) < x).tolist() == [False, True]
    array[...] += x.detach()
    assert array.tolist() == [1, 2]


@pytest.mark.parametrize(
    "function",
    [
        np.std, np.var, np.size, np.nonzero, np.flip, np.rot90, np.median, np.exp, np.transpose, np.argsort,
        lambda a: np.max(a, axis=0), lambda a: np.min(a, 1, keepdims=True), lambda a: np.mean(a=a > 2),
        lambda a: np.sum(a, axis=()), lambda a: np.moveaxis(a, 0, 1), lambda a: np.concatenate([a, np.ones((1, 3))]),
        lambda a: np.clip(a, 1, 3), lambda a: np.repeat(a, 2), lambda a: np.array([a[0, 0], a[1, 1]]),
    ],
    ids=range(19),
)  # fmt: skip
def test_numpy_functions_keep_their_meaning(function):
    array = np.array([[4, 0, 2], [1, 5, 3]], np.float32)
    np.testing.assert_array_equal(
        np.asarray(function(torch.from_numpy(array))), np.asarray(function(array)), strict=True
    )


def test_float_of_several_elements_is_the_value_error_that_matplotlib_catches():
    with pytest.raises(ValueError, match="one element"):
        float(torch.ones(2))


def test_array_shares_memory_and_refuses_to_drop_a_gradient():
    x = torch.zeros(2)
    np.asarray(x)[0], np.array(x)[1] = 1, 1
    assert x.tolist() == [1, 0]
    with pytest.raises(RuntimeError, match="detach"):
        np.mean(x.requires_grad_())
