"""Files in the zip format of `torch.save`, built byte by byte."""

import io
import zipfile

import numpy as np

from tests.support.checkpoints.pickles import Code, call, code, name


def storage(kind="Float", key="0", count=6, device="cpu"):
    return Code(code(("storage", name(f"torch.{kind}Storage"), key, device, count)) + b"Q")


def tensor(offset=0, shape=(2, 3), strides=(3, 1), requires_grad=False, **where):
    return call("torch._utils._rebuild_tensor_v2", storage(**where), offset, shape, strides, requires_grad, {})


SIX = np.arange(6, dtype="<f4").tobytes()


def zipped(value, data=SIX, compression=zipfile.ZIP_STORED, **others):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for member, content in {"data.pkl": b"\x80\x02" + code(value) + b".", "data/0": data, **others}.items():
            if content is not None:
                archive.writestr(f"archive/{member}", content)
    return file.getvalue()


RICH = {"w": tensor(), "v": tensor(1, (2,), (2,), True), "n": [np.float32(1), np.eye(2), {1}, b"a"], "k": {(1,): 2}}
