"""DLPack on the CPU, with NumPy on the other side."""

import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import numtensor as torch
from numtensor.base import dtypes
from numtensor.interop import dlpack
from tests.support.dropping import finalisers_in_python

HAS_VERSIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
VIEWS = [
    lambda x: x,
    lambda x: x.T,
    lambda x: x[1:, ::2],
    lambda x: x[1, 2, ...],
    lambda x: x[:0],
    lambda x: x[:, None],
]


@pytest.mark.parametrize("dtype", [each for each in dtypes.ALL if each.names.numpy], ids=str)
@pytest.mark.parametrize("view", VIEWS)
def test_both_directions_share_memory(view, dtype):
    array = (np.arange(12).reshape(3, 4) % 5).astype(dtype.numpy)
    tensor = torch.from_dlpack(view(array))
    back = np.from_dlpack(tensor)
    assert (tensor.dtype, tensor.shape, back.dtype) == (dtype, view(array).shape, array.dtype)
    assert tensor.tolist() == back.tolist() == view(array).tolist()
    tensor.fill_(1)
    assert view(array).all()
    assert back.all()


def test_memory_lives_as_long_as_its_last_user():
    array = np.arange(4.0)
    owner = weakref.ref(array)
    back = np.from_dlpack(torch.from_dlpack(array)[1:])
    unused = torch.from_dlpack(array).__dlpack__()
    del array
    gc.collect()
    assert back.tolist() == [1, 2, 3]
    del back
    assert owner() is not None
    del unused
    assert owner() is None


def test_a_producer_from_before_versions_and_a_bare_capsule():
    array = np.arange(3)
    old = SimpleNamespace(__dlpack__=lambda stream=None: array.__dlpack__(), __dlpack_device__=array.__dlpack_device__)
    capsule = array.__dlpack__()
    assert torch.from_dlpack(old, device="cpu", copy=True).add_(1).tolist() == [1, 2, 3]
    assert torch.from_dlpack(old).tolist() == torch.from_dlpack(capsule).tolist() == [0, 1, 2]
    with pytest.raises(RuntimeError, match="only once"):
        torch.from_dlpack(capsule)


def test_what_cannot_be_shared_is_copied():
    array = np.arange(6).reshape(2, 3)
    backwards, asked = torch.from_dlpack(array[:, ::-1]), torch.from_dlpack(array, copy=True)
    tensor = torch.from_dlpack(array)
    exported = torch.from_dlpack(tensor.__dlpack__(max_version=(1, 0), copy=True))
    array[...] = 0
    assert backwards.tolist() == [[2, 1, 0], [5, 4, 3]]
    assert asked.tolist() == exported.tolist() == [[0, 1, 2], [3, 4, 5]]
    with pytest.raises(BufferError, match="negative strides"):
        torch.from_dlpack(array[::-1], copy=False)


class Producer:
    """Data on a device of any type, which it copies to the CPU if it is asked to."""

    def __init__(self, device_type, copies=True):
        self.device_type, self.copies, self.array, self.asked = device_type, copies, np.arange(3), []

    def __dlpack_device__(self):
        return self.device_type, 0

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        self.asked.append((stream, dl_device, copy))
        must_copy = copy or self.device_type != dlpack.CPU
        if must_copy and (copy is False or not self.copies):
            raise BufferError("no copy")
        self.given = torch.tensor(self.array) if must_copy else torch.from_numpy(self.array)
        capsule = self.given.__dlpack__(max_version=max_version)
        if must_copy and HAS_VERSIONS:
            dlpack._opened(capsule).flags |= dlpack.IS_COPIED
        return capsule


@pytest.mark.parametrize("device_type", [dlpack.CUDA, 8], ids=["cuda", "metal"])
def test_the_producer_brings_its_data_to_the_cpu(device_type):
    producer = Producer(device_type)
    assert torch.from_dlpack(producer, device="cpu").tolist() == [0, 1, 2]
    assert producer.asked == [(None, (dlpack.CPU, 0), None)]
    with pytest.raises(BufferError, match="no copy"):
        torch.from_dlpack(producer, device="cpu", copy=False)


def test_one_copy_is_made_by_whoever_can():
    willing, unwilling = Producer(dlpack.CPU), Producer(dlpack.CPU, copies=False)
    copies = [torch.from_dlpack(producer, copy=True).add_(1) for producer in (willing, unwilling)]
    assert [each.tolist() for each in (*copies, willing.array, unwilling.array)] == [[1, 2, 3]] * 2 + [[0, 1, 2]] * 2
    assert (copies[0].data_ptr() == willing.given.data_ptr()) == HAS_VERSIONS
    torch.from_dlpack(willing, copy=False).zero_()
    assert willing.asked == [(None, None, True), (None, None, False)] and not willing.array.any()


def test_read_only_memory_is_never_written():
    array = np.zeros(3)
    array.flags.writeable = False
    if HAS_VERSIONS:
        assert torch.from_dlpack(array).add_(1).tolist() == [1, 1, 1]
    else:  # without versions, NumPy has no way to mark it
        with pytest.raises(BufferError):
            torch.from_dlpack(array)
    assert not array.any()


def test_autograd_sees_a_write_through_a_tensor_made_from_a_tensor():
    x = torch.ones(2)
    y = x * torch.ones(2, requires_grad=True)
    torch.from_dlpack(x).zero_()
    with pytest.raises(RuntimeError, match="modified"):
        y.sum().backward()


def test_bad_input():
    x = torch.ones(2)
    elsewhere = SimpleNamespace(__dlpack__=x.__dlpack__, __dlpack_device__=lambda: (4, 0))
    misaligned = x.__dlpack__()
    dlpack._opened(misaligned).tensor.byte_offset = 1
    for error, message, call in [
        (TypeError, "expected an object with __dlpack__", lambda: torch.from_dlpack([1.0])),
        (TypeError, "uint16", lambda: torch.from_dlpack(np.ones(2, np.uint16))),
        (BufferError, "neither the CPU nor CUDA", lambda: torch.from_dlpack(elsewhere)),
        (BufferError, "not aligned", lambda: torch.from_dlpack(misaligned)),
        (BufferError, "detach", torch.ones(2, requires_grad=True).__dlpack__),
        (BufferError, "inside a transform", lambda: torch.vmap(np.from_dlpack)(x)),
        (BufferError, "cannot be shared", lambda: x.__dlpack__(dl_device=(4, 0))),
        (ValueError, "no streams", lambda: x.__dlpack__(stream=1)),
        (TypeError, "stream must be an int", lambda: x.__dlpack__(stream="default")),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_ctrl_c_cannot_be_lost_when_borrowed_memory_is_given_back():
    array = np.ones(3)
    alive, tensors = weakref.ref(array), [torch.from_dlpack(array.__dlpack__())]
    del array
    assert alive() is not None
    assert not finalisers_in_python(tensors.clear)
    assert alive() is None
