"""NumPy takes any byte but 0 for True. The masks of Pillow's 1-bit images, for one, hold 255."""

import numpy as np
import pytest

import numtensor as torch


@pytest.mark.parametrize("convert", [torch.from_numpy, torch.tensor, torch.as_tensor, torch.from_dlpack])
@pytest.mark.parametrize("step", [1, -1])
def test_any_byte_but_0_is_true(convert, step):
    raw = np.array([255, 0, 2, 1], np.uint8)
    mask = convert(raw.view(bool)[::step])
    assert mask.long().tolist() == [1, 0, 1, 1][::step] and (~mask).tolist() == [False, True, False, False][::step]
    assert raw.tolist() == [255, 0, 2, 1]


def test_only_ordinary_bools_can_be_shared():
    array = np.array([False, True])
    torch.from_numpy(array)[0] = True
    assert array.all()
    with pytest.raises(BufferError, match="0 or 1"):
        torch.from_dlpack(np.array([255], np.uint8).view(bool), copy=False)
