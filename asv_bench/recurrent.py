"""A training step of a recurrent layer: its forward pass, and the gradients of all its weights."""

from functools import cache

GATES = {"LSTM": 4, "GRU": 3}


def shapes(kind, steps, batch, units, layers, directions):
    """The input, which has as many features as the layer has units, and then the parameters."""
    gates = GATES[kind] * units
    found = [(steps, batch, units)]
    for inputs in [units] + [directions * units] * (layers - 1):
        found += [(gates, inputs), (gates, units), (gates,), (gates,)] * directions
    return found


def step(kind, steps, batch, units, layers, directions):
    @cache
    def layer_with(T, *weights):
        """Built once for a race's inputs. Larger weights would make the gradients of a long sequence explode."""
        layer = getattr(T.nn, kind)(units, units, layers, bidirectional=directions == 2, dtype=weights[0].dtype)
        layer.load_state_dict({name: x * (3 / units**0.5) for name, x in zip(layer.state_dict(), weights)})
        return layer

    def run(T, x, *weights):
        layer = layer_with(T, *weights)
        return T.autograd.grad(layer(x)[0].square().sum(), list(layer.parameters()))

    return run
