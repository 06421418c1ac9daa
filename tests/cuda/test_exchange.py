"""Both protocols, with producers and consumers made here. `test_hardware.py` has PyTorch and CuPy."""

import gc
from types import SimpleNamespace

import pytest

import numtensor as torch
from numtensor.kernels.cuda.runtime.device import gpu
from tests.support.cuda.comparing import ALL, numbered, whole


def foreign(tensor, **changes):
    return SimpleNamespace(owner=tensor, __cuda_array_interface__=tensor.__cuda_array_interface__ | changes)


@pytest.fixture
def waits(monkeypatch):
    seen = []
    monkeypatch.setattr(gpu(), "finish_stream", lambda stream: seen.append(("host", stream)))
    monkeypatch.setattr(gpu(), "hold_back", lambda stream: seen.append(("stream", stream)))
    return seen


def test_the_array_interface():
    x = numbered(3, 4).cuda()
    address = x._address
    want = {"version": 3, "shape": (3, 4), "strides": None, "typestr": "<f4", "data": (address, False), "stream": 1}
    assert x.__cuda_array_interface__ == want
    assert x.T[1:].__cuda_array_interface__ == want | {
        "shape": (3, 3),
        "strides": (4, 16),
        "data": (address + 4, False),
    }
    assert x[:0].__cuda_array_interface__["data"] == (0, False)
    with pytest.raises(RuntimeError, match="detach"):
        x.requires_grad_().__cuda_array_interface__  # noqa: B018


@pytest.mark.parametrize("dtype", [each for each in ALL if each.names.numpy], ids=str)
@pytest.mark.parametrize("share", [lambda x: torch.as_tensor(foreign(x)), lambda x: torch.from_dlpack(x.__dlpack__())])
def test_memory_is_shared_and_kept_alive(share, dtype):
    values = whole(3, 4, dtype=dtype)
    x = values.cuda()
    shared = share(x.T[1:])
    shared[0] = values[:, 1] = 1
    assert (shared.device, shared.dtype, shared.stride(), x.tolist()) == (x.device, dtype, (1, 4), values.tolist())
    assert share(x[:0]).shape == (0, 4)
    gc.collect()
    held = torch.cuda.memory_allocated()
    del x
    assert (torch.cuda.memory_allocated(), shared.tolist()) == (held, values.T[1:].tolist())
    del shared
    assert torch.cuda.memory_allocated() < held


def test_what_cannot_be_shared_is_copied():
    x = numbered(4).cuda()
    backwards = foreign(x, data=(x._address + 12, False), strides=(-4,))
    copies = torch.as_tensor(backwards), torch.as_tensor(foreign(x, data=(x._address, True))), torch.tensor(foreign(x))
    x.zero_()
    assert [each.tolist() for each in copies] == [[4, 3, 2, 1], [1, 2, 3, 4], [1, 2, 3, 4]]
    assert all(each.is_cuda for each in copies)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"typestr": "<u2"}, TypeError, "uint16"),
        ({"typestr": ">f4"}, TypeError, "big-endian"),
        ({"mask": object()}, TypeError, "masked"),
        ({"strides": (6,)}, BufferError, "aligned"),
        ({"stream": 0}, ValueError, "names no stream"),
        ({"data": (4096, False)}, RuntimeError, "not on the first visible GPU"),
    ],
)
def test_bad_interfaces(changes, error, message):
    with pytest.raises(error, match=message):
        torch.as_tensor(foreign(numbered(4).cuda(), **changes))


def test_a_consumer_of_the_array_interface_waits_for_another_stream(waits):
    x = numbered(4).cuda()
    for stream in None, 1, 2, 0x7000:
        torch.as_tensor(foreign(x, stream=stream))
    assert waits == [("host", 2), ("host", 0x7000)]


def test_a_dlpack_producer_holds_back_the_stream_of_the_consumer(waits):
    x = numbered(4).cuda()
    assert x.__dlpack_device__() == (2, 0)
    for stream in None, -1, 1, 2, 0x7000:
        x.__dlpack__(stream=stream)
    assert waits == [("stream", 2), ("stream", 0x7000)]
    with pytest.raises(ValueError, match="names no stream"):
        x.__dlpack__(stream=0)


def test_a_dlpack_consumer_names_its_stream():
    x, asked = numbered(4).cuda(), []

    def export(**options):
        asked.append(options)
        return x.__dlpack__(**options)

    assert (
        torch.from_dlpack(SimpleNamespace(__dlpack__=export, __dlpack_device__=x.__dlpack_device__))._address
        == x._address
    )
    assert asked == [{"stream": 1, "max_version": (1, 0)}]
    with pytest.raises(RuntimeError, match="CUDA_VISIBLE_DEVICES=3"):
        torch.from_dlpack(SimpleNamespace(__dlpack__=export, __dlpack_device__=lambda: (2, 3)))


def test_dlpack_to_the_other_device():
    x = numbered(4).cuda()
    for other in torch.from_dlpack(x.__dlpack__(dl_device=(1, 0))), torch.from_dlpack(x, device="cpu"):
        assert (other.is_cuda, other.tolist()) == (False, [1, 2, 3, 4])
    for call in (
        lambda: x.__dlpack__(dl_device=(1, 0), copy=False),
        lambda: torch.from_dlpack(x, device="cpu", copy=False),
    ):
        with pytest.raises(BufferError, match="cannot be shared"):
            call()
