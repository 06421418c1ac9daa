"""Training steps of typical models on the GPU, small enough for the simulator. A builder gives a model and its loss."""

import numtensor as torch
import numtensor.nn.functional as F
from numtensor import nn
from tests.support.cuda.timed_steps import step_of


def _data(*shape):
    return torch.randn(shape).cuda()


def _classifier(model, *shape):
    x, labels = _data(2, *shape), torch.arange(2).cuda()
    return model, lambda: F.cross_entropy(model(x), labels)


def _layers(activation, outputs):
    return nn.Sequential(nn.Linear(2, 3), activation(), nn.Linear(3, 3), activation(), nn.Linear(3, outputs))


def mlp():
    return _classifier(_layers(nn.ReLU, 2), 2)


def _normed(inputs):
    return nn.Conv2d(inputs, 2, 3, padding=1, bias=False), nn.BatchNorm2d(2)


def cnn():
    blocks = [layer for inputs in (1, 2, 2) for layer in (*_normed(inputs), nn.ReLU(), nn.MaxPool2d(2, ceil_mode=True))]
    return _classifier(nn.Sequential(*blocks, nn.Flatten(), nn.Linear(2, 2)), 1, 3, 3)


class _Residual(nn.Sequential):
    def forward(self, x):
        return (super().forward(x) + x).relu()


def residual_block():
    block = _Residual(*_normed(2), nn.ReLU(), *_normed(2))
    return _classifier(nn.Sequential(block, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2, 2)), 2, 2, 2)


def frozen_batch_norm():
    model, loss = residual_block()
    return model.eval(), loss


def transformer():
    layer = nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)
    return _classifier(nn.Sequential(layer, nn.Flatten(), nn.Linear(8, 2)), 2, 4)


def discriminator():
    model, x, targets = _layers(nn.LeakyReLU, 1), _data(2, 2), torch.ones(2, 1).cuda()
    return model, lambda: F.binary_cross_entropy(model(x).sigmoid(), targets)


def gradient_penalty():
    model, points = _layers(nn.LeakyReLU, 1), _data(2, 2)

    def loss():
        x = points.detach().requires_grad_()
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        return model(points).mean() + (slope.norm(dim=1) - 1).square().mean()

    return model, loss


def physics_informed():
    model, points = _layers(nn.Tanh, 1), _data(2, 2)

    def loss():
        x = points.detach().requires_grad_()
        (slopes,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        (bends,) = torch.autograd.grad(slopes[:, 0].sum(), x, create_graph=True)
        return (slopes[:, 1] - bends[:, 0]).square().mean()

    return model, loss


def mixed_precision():
    model, loss = mlp()
    return model, torch.autocast("cuda", torch.bfloat16)(loss)


BUILDERS = (
    mlp, cnn, residual_block, frozen_batch_norm, transformer, discriminator, gradient_penalty, physics_informed,
    mixed_precision,
)  # fmt: skip


def training_step(build):
    """A step with Adam, which gives its loss. Each call starts from the same weights and data."""
    torch.manual_seed(0)
    model, loss = build()
    return step_of(torch.optim.Adam(model.cuda().parameters()), loss)
