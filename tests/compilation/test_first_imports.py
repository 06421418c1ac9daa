"""Namespaces load on first use, and that use may be in a compiled function."""

import pytest

from tests.support.processes import python

BODIES = {
    "attribute": "return torch.nn.functional.softplus(x)",
    "import": "import numtensor.nn.functional as F; return F.softplus(x)",
    "autocast": "with torch.autocast('cpu', dtype=torch.bfloat16): return x.sin()",
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_a_traced_call_may_be_the_first_to_use_a_namespace(body):
    script = f"""
import sys, numtensor as torch
def function(x):
    {body}
compiled, x = torch.compile(function, fullgraph=True), torch.ones(2)
assert "numtensor.nn" not in sys.modules
assert all(compiled(x).tolist() == function(x).tolist() for _ in range(3))
print(compiled.explain())
"""
    assert python(script).startswith("# traced")
