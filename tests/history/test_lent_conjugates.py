"""A conjugate shows what NumPy writes to its original, however it is read."""

import copy
import gc
import io
import pickle

import numpy as np
import pytest

import numtensor as torch
from numtensor.core.observers import observed


def array():
    return (np.arange(32) * (1 + 2j)).reshape(16, 2)


def borrowed():
    values = array()
    return values, torch.from_numpy(values).conj()


def lent_later():
    z = torch.tensor(array())
    c = z.conj()
    return z.numpy(), c


def by_dlpack():
    z = torch.tensor(array())
    c = z.conj()
    return np.from_dlpack(z), c


def with_gaps():
    values = np.repeat(array(), 2, axis=1)[:, ::2]
    return values, torch.from_numpy(values).conj()


def three_times():
    z = torch.tensor(array())
    c = z.conj().conj().conj()
    return z.numpy(), c


def from_a_transform():
    values = array()
    return values, torch.func.functionalize(torch.conj)(torch.from_numpy(values))


def saved(c):
    file = io.BytesIO()
    torch.save(c, file)
    return torch.load(io.BytesIO(file.getvalue()))


def indexed_write(c):
    target = torch.zeros(16, 2, dtype=c.dtype)
    target[torch.arange(16)] = c
    return target


def stepped(c):
    param = torch.zeros_like(c).requires_grad_()
    param.grad = c
    torch.optim.SGD([param], lr=1, maximize=True).step()
    return param.detach()


READS = {
    "itself": lambda c: c,
    "an op": lambda c: c * 1,
    "rows": lambda c: torch.stack([row * 1 for row in c]),
    "parts": lambda c: torch.complex(c.real, c.imag),
    "copy_": lambda c: torch.zeros_like(c).copy_(c),
    "add_": lambda c: torch.zeros_like(c).add_(c),
    "addcmul_": lambda c: torch.zeros_like(c).addcmul_(c, torch.ones_like(c)),
    "an optimiser": stepped,
    "indexed write": indexed_write,
    "vmap": torch.vmap(lambda row: row * 1),
    "compile": torch.compile(lambda c: c * 1, fullgraph=True),
    "deepcopy": copy.deepcopy,
    "pickle": lambda c: pickle.loads(pickle.dumps(c)),
    "save": saved,
}


@pytest.mark.parametrize("make", [borrowed, lent_later, by_dlpack, with_gaps, three_times, from_a_transform])
def test_each_read_shows_the_write(make):
    values, c = make()
    if not values.flags.writeable:
        pytest.skip("this NumPy imports by DLPack as read-only")
    row, detached = c[3], c.detach()
    for name, read in [*READS.items()] * 2:
        values[3] += 1j
        assert read(c).tolist() == values.conj().tolist(), name
    for alias, place in ((row, 3), (detached, ...)):
        values[3] += 1
        assert alias.tolist() == values[place].conj().tolist()


def test_a_write_is_not_hidden_by_one_through_the_tensor():
    values = array()
    z = torch.from_numpy(values)
    c = z.conj()
    z[0] = 5
    values[...] = array()
    assert c.tolist() == array().conj().tolist()


def test_backward_refuses_a_saved_conjugate_only_if_it_has_changed():
    values, c = borrowed()
    w = torch.ones(16, 2, dtype=c.dtype, requires_grad=True)
    loss = (c * w).real.sum()
    assert torch.autograd.grad(loss, w, retain_graph=True)[0].tolist() == values.tolist()
    values[0] = 7
    with pytest.raises(RuntimeError, match="a write through NumPy to the original of conj"):
        loss.backward()


def test_ops_take_their_short_cuts_again_once_the_conjugate_or_the_array_is_gone():
    gc.collect()  # a trace leaves its inputs to the collector
    assert not observed
    values, c = borrowed()
    assert observed
    del c
    assert not observed
    values, c = lent_later()
    values[0] = 1j
    del values
    torch.ones(1).neg()
    assert not observed
    assert c[0].tolist() == [-1j, -1j]
