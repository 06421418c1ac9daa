"""Each op hands its call to a tensor-like, wherever that stands among its tensors."""

import subprocess
import sys
from types import MethodWrapperType

from numtensor.core.overriding.diverting import DIVERSIONS, divert_all
from tests.support.op_table import OPS, RANDOM_OPS
from tests.support.overriding import Witness
from tests.support.processes import python

MADE_OF_PUBLIC_OPS = {"multi_head_attention_forward"}  # the first of those that meets a tensor-like hands over


def test_the_first_tensor_like_of_a_program_is_noticed():
    """Until then no op searches its arguments, so each must fail on it. Tensors on "meta" need no kernels."""
    divert_all()
    for op in OPS + RANDOM_OPS:
        function = op.function()
        if op.through or op.short_name in MADE_OF_PUBLIC_OPS or isinstance(function, MethodWrapperType):
            continue
        if DIVERSIONS[function].is_factory:
            continue
        for case in op.cases("float32") or op.cases("int64"):
            tensors = case.tensors(device="meta")
            for place in range(op.short_name.startswith("__"), len(tensors)):  # an operator's `self` is a Tensor
                given = [*tensors[:place], Witness(), *tensors[place + 1 :]]
                found = case(*given, function=DIVERSIONS[function].original, device="meta")
                assert found is DIVERSIONS[function].reported, (case, place)


def test_a_program_is_diverted_only_when_it_needs_to_be():
    """Each trigger in a process of its own, since there is no way back."""
    script = """
import sys
import numtensor as torch
from numtensor.core.overriding.diverting import DIVERSIONS

class Sub(torch.Tensor):
    pass

class Like:
    __torch_function__ = classmethod(lambda cls, func, *_: func.__name__)

getitem = torch.Tensor.__getitem__
x = torch.nn.Parameter(torch.empty(1, device="meta")) + 1
assert not DIVERSIONS
if sys.argv[1] == "class":
    x.__class__ = Sub
    assert type(torch.special.erf(x[0])) is Sub  # of a namespace that loads later
else:
    assert x + Like() == "add"
assert DIVERSIONS and torch.Tensor.__getitem__ is getitem
"""
    for trigger in ("class", "like"):
        subprocess.run([sys.executable, "-c", script, trigger], check=True, timeout=120)


def test_an_operator_that_autocast_has_wrapped_notices_the_first_tensor_like():
    script = """
import numtensor as torch
class Wrapper:
    @classmethod
    def __torch_function__(cls, function, types, args, kwargs=None):
        return function.__name__
with torch.autocast("cpu"):
    pass
print(torch.ones(2) @ Wrapper())
"""
    assert python(script).strip() == "matmul"
