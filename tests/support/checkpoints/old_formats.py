"""Files in the two formats of PyTorch before 1.6, built byte by byte as Python 2 wrote them."""

import io
import struct
import tarfile

from tests.support.checkpoints.pickles import Code, call, code, name
from tests.support.checkpoints.zip_format import SIX


def old_str(content):
    return Code(b"U" + bytes([len(content)]) + content)


def pickles(*values):
    return b"".join(b"\x80\x02" + code(value) + b"." for value in values)


def storage(kind="Float", count=6, view=None, device=b"cpu"):
    fields = old_str(b"storage"), name(f"torch.{kind}Storage"), old_str(b"94"), old_str(device), count, view
    return Code(code(fields) + b"Q")


def matrix(**where):
    return call("torch._utils._rebuild_tensor", storage(**where), 0, (3, 2), (1, 3))


def stream(value, stored=("94",), count=6):
    opening = pickles(0x1950A86A20F9469CFC6C, 1001, {"little_endian": True})
    return opening + pickles(value, list(stored)) + (struct.pack("<q", count) + SIX) * len(stored)


def tar(**members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for member, content in members.items():
            description = tarfile.TarInfo(member)
            description.size = len(content)
            archive.addfile(description, io.BytesIO(content))
    return file.getvalue()


PYTHON_2_STREAM = stream(
    {
        old_str("é".encode()): matrix(),
        "tail": call("torch._utils._rebuild_tensor_v2", storage(view=("95", 4, 2)), 1, (1,), (1,), False, None),
        "weight": call("torch.nn.parameter.Parameter", matrix()),
        "early": Code(call("torch.FloatTensor") + code((storage(), 2, (2,), (1,))) + b"b"),
        "steps": Code(b"I5000000000\n"),
    }
)
TAR_MEMBERS = {
    "storages": pickles(1, (7, "cpu", name("torch.FloatStorage")))
    + struct.pack("<q", 6)
    + SIX
    + pickles([(8, 7, 1, 5)]),
    "tensors": pickles(1, (9, 8, name("torch.FloatTensor"))) + struct.pack("<6q", 2, 2, 2, 1, 2, 1),
    "pickle": pickles({"weight": call("torch.nn.parameter.Parameter", Code(old_str(b"9") + b"Q"))}),
}
TAR = tar(sys_info=pickles({}), **TAR_MEMBERS)
