"""A parameter that its `__torch_function__` keeps within bounds is trained as in PyTorch."""

from tests.support.processes import python

SCRIPT = """
import numtensor, torch
from tests.support.overridden_steps import OPTIMIZERS, trained

for name in OPTIMIZERS:
    (ours, we_heard), (theirs, they_heard) = (trained(library, name, floor=0.999) for library in (numtensor, torch))
    assert we_heard == they_heard, name
    # PyTorch's Muon works in bfloat16.
    numtensor.testing.assert_close(ours, theirs, rtol=1e-2 if name == "Muon" else 1e-6, atol=0, msg=name)
print("done")
"""


def test_each_optimiser_calls_the_same_method_and_ends_at_the_same_values():
    assert python(SCRIPT) == "done"
