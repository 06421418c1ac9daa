"""The training step of examples/neural_operator.py, as a function of its tensors, for either library."""

import math

from .inputs import Complex

VISCOSITY, DT, SNAPSHOTS, DEPTH, MODES = 0.01, 0.05, 10, 4, 16


def shapes(batch, width, points):
    """Initial conditions, later snapshots and parameters."""
    layer = [Complex((width, width, MODES)), (width, width, 1), (width,)]
    ends = [(width, 1, 1), (width,), (SNAPSHOTS, width, 1), (SNAPSHOTS,)]
    return [(batch, points), (batch, SNAPSHOTS, points), *ends, *layer * DEPTH]


def network(T, initial, lift, lift_bias, project, project_bias, *layers):
    F = T.nn.functional
    x = F.conv1d(initial[:, None], lift, lift_bias)
    for per_mode, per_point, bias in zip(layers[::3], layers[1::3], layers[2::3]):
        mixed = T.einsum("bim,iom->bom", T.fft.rfft(x)[..., :MODES], per_mode)
        x = F.gelu(T.fft.irfft(mixed, x.shape[-1]) + F.conv1d(x, per_point, bias))
    return F.conv1d(x, project, project_bias)


def residual(T, initial, later):
    points = initial.shape[-1]
    wavenumbers = 2 * math.pi * T.fft.rfftfreq(points, 1 / points, dtype=initial.dtype)
    u = T.cat([initial[:, None], later], dim=1)
    spectrum, advection = T.fft.rfft(u), -0.5j * wavenumbers * T.fft.rfft(u * u)
    once, twice = (T.exp(-VISCOSITY * time * wavenumbers**2) for time in (DT, 2 * DT))
    advected = DT / 3 * (twice * advection[:, :-2] + 4 * once * advection[:, 1:-1] + advection[:, 2:])
    return T.fft.irfft(spectrum[:, 2:] - twice * spectrum[:, :-2] - advected, points)


def step(T, initial, later, *params):
    def relative_size(u):
        return (T.linalg.vector_norm(u.flatten(1), dim=1) / T.linalg.vector_norm(later.flatten(1), dim=1)).mean()

    params = [each.detach().requires_grad_() for each in params]
    found = network(T, initial, *params)
    return T.autograd.grad(relative_size(found - later) + 0.5 * relative_size(residual(T, initial, found)), params)
