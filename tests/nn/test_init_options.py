"""Initialisers are not recorded, so they refuse an option that needs a derivative."""

import inspect

import pytest

import numtensor as torch
from numtensor.nn import init

OPTIONS = [
    (scheme, name)
    for scheme in init.__all__
    for name, parameter in inspect.signature(getattr(init, scheme)).parameters.items()
    if parameter.annotation == "float"
]


@pytest.mark.parametrize(("scheme", "name"), OPTIONS)
def test_a_tensor_as_an_option(scheme, name):
    def filled(value):
        torch.manual_seed(0)
        options = ({"sparsity": 0.5} if scheme == "sparse_" else {}) | {name: value}
        return getattr(init, scheme)(torch.zeros(4, 3), **options)

    value = torch.tensor(0.5)
    assert filled(value).allclose(filled(0.5))
    for differentiate in (torch.func.jacrev(filled), torch.func.jacfwd(filled, randomness="same")):
        with pytest.raises(RuntimeError, match="needs a derivative"):
            differentiate(value)
