"""A write by NumPy to memory that backward needs raises, and any other leaves the gradient right."""

import gc
import pickle
import threading

import numpy as np
import pytest

import numtensor as torch
from numtensor import func, nn
from numtensor.core.tape import anything_saved
from numtensor.kernels.cpu.checksum import checksum
from numtensor.utils.checkpoint import checkpoint


def noticed():
    return pytest.raises(RuntimeError, match=r"modified by an inplace operation.*NumPy")


def ramp(*shape):
    return np.arange(1.0, 1 + np.prod(shape)).reshape(shape)


def weight(*shape):
    return torch.ones(shape, dtype=torch.float64, requires_grad=True)


def borrowed(values):
    return torch.from_numpy(values), lambda: values


def through_dlpack(values):
    return torch.from_dlpack(values), lambda: values


def lent_before(values):
    x = torch.tensor(values)
    array = x.numpy()
    return x, lambda: array


def lent_after(values):
    x = torch.tensor(values)
    return x, lambda: x.data.numpy()


def lent_again(values):
    x = torch.zeros(values.size + 2**18, dtype=torch.float64)
    x.numpy()[: values.size] = values.ravel()
    x = x[: values.size].view(values.shape)
    return x, lambda: np.asarray(x)


def loaded(values):
    x = pickle.loads(pickle.dumps(torch.tensor(values)))
    return x, x.numpy


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w):
        ctx.save_for_backward(x)
        return torch.from_numpy(x.numpy() * w.numpy())

    @staticmethod
    def backward(ctx, g):
        return None, g * torch.from_numpy(ctx.saved_tensors[0].numpy())


def product_through_vjp(x, w):
    pull = func.vjp(lambda v: v * x, w.detach())[1]
    return lambda: pull(torch.ones_like(w))[0]


def later(product):
    def start(x, w):
        loss = product(x, w).sum()
        return lambda: torch.autograd.grad(loss, w)[0]

    return start


PRODUCTS = {
    "left": later(lambda x, w: x * w),
    "right": later(lambda x, w: w * x),
    "three operands": later(lambda x, w: torch.addcmul(w.detach(), w, x)),
    "in place": later(lambda x, w: w.clone().mul_(x)),
    "matmul": later(lambda x, w: (x @ w.T).diagonal()),
    "function": later(Product.apply),
    "vmap": later(func.vmap(torch.mul)),
    "functionalize": later(func.functionalize(torch.mul)),
    "vjp": product_through_vjp,
    "compiled": later(torch.compile(lambda x, w: x * w)),
    "checkpoint": later(lambda x, w: checkpoint(lambda v: (x + 0) * v, w)),
}


@pytest.mark.parametrize("product", PRODUCTS)
@pytest.mark.parametrize("shared", [borrowed, through_dlpack, lent_before, lent_after, lent_again, loaded])
def test_the_gradient_is_right_or_raises(shared, product):
    for _ in range(2):  # a compiled function is traced and then replayed
        x, array = shared(ramp(6, 3))
        gradient = PRODUCTS[product](x[1:3], weight(2, 3))
        array()[0] = array()[3:] = -1  # rows that nothing saved
        array()[1] += 0
        assert gradient().tolist() == ramp(6, 3)[1:3].tolist()

        x, array = shared(ramp(6, 3))
        gradient = PRODUCTS[product](x[1:3], weight(2, 3))
        array()[[1, 2]] = array()[[2, 1]]
        if product in ("checkpoint", "in place"):  # these may have a copy
            try:
                assert gradient().tolist() == ramp(6, 3)[1:3].tolist()
            except RuntimeError as error:
                assert "NumPy" in str(error)
        else:
            with noticed():
                gradient()


def test_a_buffer_that_is_filled_again_before_backward():
    buffer, model = np.ones((4, 3), np.float32), nn.Linear(3, 2)
    x = torch.from_numpy(buffer)
    loss = model(x).sum()
    buffer[:] = 2
    second = model(x).sum()
    with noticed():
        (loss + second).backward()
    model(x).sum().backward()
    assert model.weight.grad.tolist() == [[8.0] * 3] * 2


@pytest.mark.parametrize("lend", [torch.Tensor.numpy, np.asarray, np.from_dlpack, np.atleast_1d])
def test_a_saved_result_that_is_lent(lend):
    y = weight(3).exp()
    image = lend(y.detach())
    if not image.flags.writeable:
        pytest.skip("this NumPy takes DLPack's memory as read-only")
    y.sum().backward(retain_graph=True)
    image *= 255
    with noticed():
        y.sum().backward()


def test_pieces_that_are_lent_one_by_one():
    x, w = torch.tensor(ramp(4, 4)), weight(4)
    loss = (x[:, 1] * w).sum()
    x[0].numpy()[0] = x[2:].numpy()[1, 2] = 0
    assert torch.autograd.grad(loss, w, retain_graph=True)[0].tolist() == [2, 6, 10, 14]
    x[1].numpy()[1] = 0
    x.numpy()
    with noticed():
        loss.backward()


def test_sliding_windows_that_are_lent_take_bounded_memory():
    x, w = torch.tensor(ramp(500)), weight(3)
    early, late = (x[:3] * w).sum(), (x[250:253] * w).sum()
    for start in range(400):
        x[start : start + 100].numpy()[-1] = 0
        assert sum(piece.nbytes for piece in x._storage.sharing.copies.pieces.values()) <= 2 * 8 * 500
    assert torch.autograd.grad(early, w)[0].tolist() == [1, 2, 3]
    with noticed():
        late.backward()


def test_indices_and_masks_are_watched():
    for values in (np.array([0, 1, 1]), np.array([True, False, True])):
        w, x = weight(3), torch.from_numpy(values)
        loss = (w.where(x, 0.0) if x.dtype is torch.bool else w.gather(0, x)).sum()
        values[2] = 0
        with noticed():
            loss.backward()


def test_a_value_that_the_wanted_gradient_does_not_need():
    a, b = nn.Parameter(torch.from_numpy(ramp(2))), weight(2)
    loss = (a * b).sum()
    a.data.numpy()[0] = 7
    assert torch.autograd.grad(loss, a)[0].tolist() == [1, 1]


@pytest.mark.parametrize("shared", [borrowed, lent_before, lent_after, lent_again])
def test_checkpoint_does_not_recompute_from_changed_memory(shared):
    (x, array), w = shared(ramp(3000)), weight(3000)
    loss = checkpoint(lambda v: (x + v).square(), w).sum()
    array()[5] = 0
    if shared in (borrowed, lent_before):  # what depends on it was kept
        assert torch.autograd.grad(loss, w)[0].tolist() == (2 * ramp(3000) + 2).tolist()
    else:
        with noticed():
            loss.backward()


@pytest.mark.parametrize("shared", [borrowed, lent_after])
def test_a_compiled_call_needs_only_the_rows_that_it_reads(shared):
    compiled = torch.compile(lambda x, w: (x[1:3] @ w + x[4, 0] * 2 * w[0]).sum())
    for _ in range(2):
        (x, array), w = shared(ramp(6, 2)), weight(2)
        loss = compiled(x, w)
        array()[0] = array()[5] = 0
        assert torch.autograd.grad(loss, w, retain_graph=True)[0].tolist() == [44, 10]
        array()[2, 1] = 0
        with noticed():
            loss.backward()


def test_a_compiled_call_is_not_run_again_from_changed_memory():
    compiled = torch.compile(lambda x, w: ((x + w).exp()).sum())
    for _ in range(2):
        values, w = ramp(2), weight(2)
        loss = compiled(torch.from_numpy(values), w)
    values[0] = 0
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        torch.autograd.grad(loss, w, create_graph=True)


@pytest.mark.parametrize("part", [slice(None), slice(2)])
def test_that_holds_for_what_it_reads_of_a_large_input(part):
    compiled = torch.compile(lambda x, w: ((x[part] + w).exp()).sum())
    values, w = np.zeros(2**20 + 1, dtype=ramp(1).dtype), weight(1)
    for _ in range(2):
        loss = compiled(torch.from_numpy(values), w)
    values[part.stop or len(values) :] = 1
    torch.autograd.grad(loss, w, create_graph=True)
    values[0] = 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        torch.autograd.grad(loss, w, create_graph=True)


def test_a_write_inside_a_transform():
    values = ramp(3)

    def f(w):
        y = w * torch.from_numpy(values)
        values[0] = 0
        return y.sum()

    with noticed():
        func.grad(f)(weight(3))


def test_what_shares_nothing_is_not_watched(tmp_path):
    torch.save(torch.ones(3), tmp_path / "x.pt")
    pending = weight(3).exp()
    own = [torch.tensor(ramp(3)), torch.load(tmp_path / "x.pt")]
    own += [pickle.loads(pickle.dumps(own[0], protocol)) for protocol in (2, 5)]
    for x in own:
        assert x[0].item() == x.tolist()[0] == np.array(x)[0] == np.sqrt(x)[0] == 1 and "1." in repr(x)
        assert not x._storage.sharing
    pending.sum().backward()


def test_watching_ends_with_the_arrays_and_the_graph():
    gc.collect()
    x, w = torch.tensor(ramp(3)), weight(3)
    loss = (x * w).sum()
    for _ in range(3):
        x.numpy()
    assert len(x._storage.sharing.copies.pieces) == 1
    loss.backward()
    if not anything_saved():  # a failed test's traceback may hold a graph
        (x * w).sum().backward()
        assert not x._storage.sharing


def test_threads_that_lend_and_save_one_tensor():
    x, found = torch.tensor(ramp(50)), []

    def work():
        for _ in range(200):
            w = weight(50)
            loss = (x * w).sum()
            x.numpy()
            found.append(torch.autograd.grad(loss, w)[0].sum().item())

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == [1275] * 600


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.float64])
@pytest.mark.parametrize("index", [np.s_[:], np.s_[1:, :, 1:], np.s_[:, ::2, ::3], np.s_[1, 2, 3:4], np.s_[:, 1]])
def test_the_checksum_covers_exactly_its_elements(dtype, index):
    values, inside = ramp(3, 4, 7).astype(dtype), np.zeros((3, 4, 7), bool)
    inside[index] = True
    x = torch.from_numpy(values[index].T)
    before = checksum(x._layout, x._address)
    for place in np.ndindex(values.shape):
        values[place] += 1
        assert (checksum(x._layout, x._address) != before) == inside[place]
        values[place] -= 1


@pytest.mark.parametrize("transform", [torch.func.grad, torch.vmap, torch.func.functionalize])
def test_a_transform_refuses_to_undo_a_write_through_numpy(transform):
    x = torch.ones(2)
    array = x.numpy()

    def f(w, comes_last):
        array[0] = 10
        x.add_(1)
        array[1] += 5 * comes_last
        return (w * x).sum()

    transform(lambda w: f(w, False))(torch.ones(2))
    assert x.tolist() == [11, 2]
    with pytest.raises(RuntimeError, match="by add_, and then to its memory through NumPy"):
        transform(lambda w: f(w, True))(torch.ones(2))
