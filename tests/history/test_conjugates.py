"""`conj` gives a copy that must pass for a view."""

import gc
import weakref

import numpy as np
import pytest

import numtensor as torch
from numtensor import func
from numtensor.core.conjugates import followers
from numtensor.testing import assert_close


def matrix():
    return torch.tensor([[1 + 2j, 3 - 1j], [0.5j, -2 + 0.25j]], dtype=torch.complex128)


def stepped(z):
    z.grad = matrix()
    torch.optim.SGD([z], lr=0.5).step()


def twice(function):
    return lambda z: [function(matrix()), function(matrix()), function(z)]


def doubled(z):
    z.mul_(2)


WRITES = {
    "in place": lambda z: z.add_(1j),
    "an element": lambda z: z.__setitem__((0, 1), 7j),
    "a part": lambda z: z.imag.zero_(),
    "indices": lambda z: z.__setitem__(torch.tensor([1]), 5j),
    "out": lambda z: torch.mul(matrix(), 2, out=z),
    "data": lambda z: z.data.add_(1j),
    "bits": lambda z: z[..., None].view(torch.int64).zero_(),
    "its own conjugate": lambda z: z.add_(z.mH),
    "an optimiser": stepped,
    "vmap": func.vmap(lambda row: row.add_(1j)),
    "functionalize": func.functionalize(doubled),
    "a graph": lambda z: func.make_graph(doubled)(matrix())(z),
    "a compiled call": lambda z: twice(torch.compile(doubled))(z),
}
CONJUGATES = {
    "conj": (lambda z: z.conj(), np.conj),
    "mH": (lambda z: z.mH, lambda z: z.conj().T),
    "of a row": (lambda z: z[0].conj(), lambda z: z[0].conj()),
    "a view of it": (lambda z: z.H[1].imag, lambda z: -z[:, 1].imag),
    "detached": (lambda z: z.conj().detach(), np.conj),
    "twice": (lambda z: z.conj().conj(), lambda z: z),
    "transposed in place": (lambda z: z.conj().t_(), lambda z: z.conj().T),
    "from a replay": (lambda z: twice(torch.compile(lambda x: x.mH))(z)[-1], lambda z: z.conj().T),
    "from a graph": (func.make_graph(lambda z: z.conj()[0].detach())(matrix()), lambda z: z[0].conj()),
    "from vmap": (func.vmap(torch.conj), np.conj),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_conjugate_shows_later_writes_to_its_original(write):
    z = matrix()
    taken = {name: take(z) for name, (take, _) in CONJUGATES.items()}
    WRITES[write](z)
    assert not z.equal(matrix())
    for name, (_, reference) in CONJUGATES.items():
        assert taken[name].tolist() == reference(z.numpy()).tolist(), name


FROM_OUTSIDE = ["vmap", "functionalize", "a graph", "a compiled call"]


@pytest.mark.parametrize("write", [name for name in WRITES if name not in FROM_OUTSIDE])
@pytest.mark.parametrize("take", ["conj", "mH", "detached", "twice", "transposed in place", "from vmap"])
def test_a_write_to_a_conjugate_reaches_its_original(take, write):
    take, reference = CONJUGATES[take]
    z = matrix()
    written, sibling = take(z), z.conj()
    expected = written.clone()
    for each in (written, expected):
        WRITES[write](each)
    assert written.tolist() == expected.tolist() == reference(z.numpy()).tolist()
    assert sibling.equal(z.conj_physical())


def test_a_write_to_a_conjugate_leaves_the_other_elements_alone():
    z = matrix()
    column = z[:, 1].conj()
    z.numpy()[0, 1] = 9
    column[1] = 2j
    assert z.tolist() == [[1 + 2j, 9], [0.5j, -2j]]


def test_a_conjugate_of_a_leaf_is_written_only_under_no_grad():
    z = matrix().requires_grad_()
    with pytest.raises(RuntimeError, match="leaf"):
        z.conj().mul_(2j)
    with torch.no_grad():
        z.conj().mul_(2j)
    assert z.equal(matrix() * -2j) and z.is_leaf


@pytest.mark.parametrize("write", FROM_OUTSIDE)
def test_transforms_and_traces_refuse_to_write_to_a_conjugate_from_outside(write):
    z = matrix()
    conjugate = z.conj()
    z.mul_(1)  # which must leave it as protected as it was
    with pytest.raises(RuntimeError, match="resolve_conj"):
        WRITES[write](conjugate)
    assert z.equal(matrix()) and conjugate.equal(matrix().conj())
    WRITES[write](conjugate.resolve_conj())


def test_a_conjugate_and_its_parts_say_what_they_are():
    z = matrix()
    found = [(each.is_conj(), each.is_neg(), torch.is_complex(each)) for each in (z, z.mH, z.mH.imag)]
    assert found == [(False, False, True), (True, False, True), (False, True, False)]
    assert complex(z.mH[0, 0]) == 1 - 2j


def test_other_libraries_cannot_write_to_a_conjugate():
    conjugate = matrix().conj()
    assert not conjugate.numpy().flags.writeable and not np.asarray(conjugate.imag).flags.writeable
    with pytest.raises(BufferError, match="resolve_conj"):
        np.from_dlpack(conjugate)


def written_after_conj(x, w):
    z = x * 1
    whole, row = z.mH, z[1].conj()
    z[1] = w[0] * w[1]
    z *= w
    return (whole * w).imag.sum() + (row * row).real.sum()


def written_before_conj(x, w):
    z = torch.stack([x[0], w[0] * w[1]]) * w
    return (z.mH * w).imag.sum() + (z[1].conj() * z[1].conj()).real.sum()


def written_through_conj(x, w):
    z = x * 1
    whole, row = z.mH, z[1].conj()
    row.copy_((w[0] * w[1]).conj())
    whole[:, 0] *= w[0].conj()
    product = z[1].clone() * w[1]
    row.real[:], row.imag[:] = product.real, -product.imag
    return (whole * w).imag.sum() + (z[1].conj() * row).real.sum()


def backward(function):
    def run(x, w):
        x, w = x.clone().requires_grad_(), w.clone().requires_grad_()
        return torch.autograd.grad(function(x, w), (x, w))

    return run


def batched(function):
    return lambda x, w: func.vmap(function)(torch.stack([x, w]), torch.stack([w, x]))


def replayed(function):
    compiled = torch.compile(function)
    return lambda x, w: [compiled(x + turn, w) for turn in range(3)]


@pytest.mark.parametrize(
    "transform",
    [
        backward,
        replayed,
        func.functionalize,
        lambda f: func.grad(f, (0, 1)),
        lambda f: lambda x, w: func.jvp(f, (x, w), (w, x)),
        lambda f: batched(func.grad(f, (0, 1))),
        lambda f: backward(lambda x, w: batched(f)(x, w).sum()),
        lambda f: lambda x, w: func.make_graph(f)(w, x)(x, w),
    ],
)
@pytest.mark.parametrize("written", [written_after_conj, written_through_conj])
def test_derivatives_and_transforms_follow_the_write_too(transform, written):
    x, w = matrix(), matrix() * (0.5 - 1j) + 1
    assert_close(transform(written)(x, w), transform(written_before_conj)(x, w))


def test_a_product_in_place_with_its_own_conjugate_has_a_gradient():
    x = matrix().requires_grad_()
    z = x * 1
    z *= z.conj()
    z.real.sum().backward()
    assert_close(x.grad, 2 * matrix())


def test_backward_refuses_a_saved_conjugate_that_has_followed_a_write():
    z, w = matrix(), matrix().requires_grad_()
    loss = (z[0].conj() * w).real.sum()
    z[1] = 0
    loss.backward(retain_graph=True)
    z[0] = 0
    with pytest.raises(RuntimeError, match="a write to the original of conj"):
        loss.backward()


def test_a_transform_refuses_a_conjugate_from_outside_that_has_missed_its_write():
    z = matrix()
    conjugate = z.conj()
    with pytest.raises(RuntimeError, match="Take the conjugate inside"):
        func.functionalize(lambda x: x.add_(1j) + conjugate)(z)


def write_and_read(written, read):
    written.mul_(3)
    return read + 1


@pytest.mark.parametrize("take", [torch.conj, lambda z: z.conj().conj(), lambda z: z.conj().detach()])
@pytest.mark.parametrize("transform", [func.vmap, lambda f: lambda *args: func.jvp(f, args, (matrix(), matrix()))])
def test_a_transform_refuses_an_argument_that_is_a_conjugate_and_has_missed_its_write(transform, take):
    z = matrix()
    with pytest.raises(RuntimeError, match="Take the conjugate inside"):
        transform(write_and_read)(z, take(z))


@pytest.mark.filterwarnings("ignore:.*earlier_conj")
@pytest.mark.parametrize("trace", [torch.compile, lambda f: func.make_graph(f)(matrix(), matrix())])
def test_a_replay_for_unrelated_arguments_is_right_for_a_tensor_and_its_conjugate(trace):
    replay, z = trace(write_and_read), matrix()
    for _ in range(2):
        replay(matrix(), matrix())
    assert replay(z, z.conj()).equal(3 * matrix().conj() + 1)


def test_a_compiled_call_reads_an_earlier_conjugate_after_its_write():
    z = matrix()
    conjugate = z.conj()
    step = torch.compile(lambda: z.add_(1j) * conjugate)
    with pytest.warns(UserWarning, match="earlier_conj"):
        for _ in range(3):
            assert_close(step(), z * z.conj_physical())


def test_a_compiled_call_does_not_part_a_view_of_a_conjugate_from_its_original():
    z, imag = matrix(), torch.compile(lambda z: z.conj().imag)
    with pytest.warns(UserWarning, match="returns a view of a conjugate"):
        results = twice(imag)(z)
    z.zero_()
    assert not results[-1].any()


def test_nothing_is_kept_once_a_conjugate_is_gone():
    gc.collect()
    before = len(followers)
    z = matrix()
    conjugate, original = z.conj(), weakref.ref(z)
    assert len(followers) == before + 1
    del z, conjugate
    assert len(followers) == before and original() is None


def write_after_conj(z):
    conjugate = z.conj()
    z.add_(1j)
    return conjugate


def write_through_conj(z):
    conjugate = z.conj()
    conjugate[0] = 1j
    return conjugate[1:].imag


RETURNING_A_CONJUGATE = {
    "taken before the write": write_after_conj,
    "taken after it": lambda z: z.add_(1j)[1:].conj(),
    "written itself": write_through_conj,
    "detached": lambda z: write_after_conj(z).detach(),
    "twice": lambda z: write_after_conj(z).conj(),
}
LEAVING = {
    "vmap": func.vmap,
    "vmap of columns": lambda f: lambda z: func.vmap(f, in_dims=1)(z.T),
    "functionalize": lambda f: func.vmap(func.functionalize(f)),
    "jvp": lambda f: func.vmap(lambda z: func.jvp(f, (z,), (z + 1,))[0]),
}


@pytest.mark.parametrize("transform", LEAVING)
@pytest.mark.parametrize("name", RETURNING_A_CONJUGATE)
def test_a_conjugate_still_follows_once_it_has_left_a_transform_that_wrote_to_its_original(name, transform):
    f, z, rows = RETURNING_A_CONJUGATE[name], matrix(), matrix()
    got, want = LEAVING[transform](f)(z), list(map(f, rows))
    for each in (z, rows):
        each.mul_(2 + 1j)
    assert got.equal(torch.stack(want))
    for each in (got, *want):
        each.zero_()
    assert z.equal(rows)


@pytest.mark.parametrize("chunk_size", [None, 1])
def test_such_a_conjugate_has_the_history_of_the_write(chunk_size):
    def loss(mapped):
        x = matrix().requires_grad_()
        found = mapped(lambda z: z.mul_(z.real.clone()).conj())(x * 1)
        return found, torch.autograd.grad((found * matrix()).imag.sum(), x)

    assert_close(loss(lambda f: func.vmap(f, chunk_size=chunk_size)), loss(lambda f: f))
