"""A parameter's `__torch_function__` gets its updates. It runs in a process of its own, since diverting is for good."""

from tests.support.processes import python

SCRIPT = """
import math, numtensor as torch
from tests.support.overridden_steps import trained

methods = {"SGD": "add_", "AdamW": "addcdiv_", "Rprop": "addcmul_", "Adafactor": "add_", "LBFGS": "add_"}
for name, method in methods.items():
    plain, _ = trained(torch, name)
    watched, heard = trained(torch, name, floor=-math.inf)
    torch.testing.assert_close(watched, plain, rtol=1e-14, atol=0)
    assert heard == {method}, name
    assert plain[0] < 1 == trained(torch, name, floor=1.0)[0][0], name
print("done")
"""


def test_an_override_sees_and_can_change_each_step():
    assert python(SCRIPT) == "done"
