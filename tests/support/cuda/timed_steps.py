"""Whole training steps, each written once for numtensor and PyTorch. A builder gives a model and its loss."""

import numpy as np


def _normal(lib, *shape):
    return lib.tensor(np.random.default_rng(shape).standard_normal(shape, np.float32), device="cuda")


def physics_informed(lib):
    """The residual of Burgers' equation at 4,096 points, for four tanh layers of 64."""
    nn, points = lib.nn, _normal(lib, 4096, 2)
    hidden = [layer for width in (2, 64, 64, 64) for layer in (nn.Linear(width, 64), nn.Tanh())]
    model = nn.Sequential(*hidden, nn.Linear(64, 1))

    def loss():
        x = points.detach().requires_grad_()
        u = model(x)[:, 0]
        (slopes,) = lib.autograd.grad(u.sum(), x, create_graph=True)
        (bends,) = lib.autograd.grad(slopes[:, 0].sum(), x, create_graph=True)
        return (slopes[:, 1] + u * slopes[:, 0] - 0.01 * bends[:, 0]).square().mean() + u.square().mean()

    return model, loss


def gradient_penalty(lib):
    """A Wasserstein critic of three strided convolutions, on 64 images of 3 x 32 x 32."""
    nn, (real, fake), share = lib.nn, _normal(lib, 2, 64, 3, 32, 32), _normal(lib, 64, 1, 1, 1).sigmoid()
    widths = (3, 32), (32, 64), (64, 128)
    blocks = [(nn.Conv2d(*pair, 4, 2, 1, padding_mode="reflect"), nn.SiLU()) for pair in widths]
    model = nn.Sequential(*(layer for block in blocks for layer in block), nn.Flatten(), nn.Linear(2048, 1))

    def loss():
        between = (share * real + (1 - share) * fake).requires_grad_()
        (slope,) = lib.autograd.grad(model(between).sum(), between, create_graph=True)
        penalty = (slope.square().sum((1, 2, 3)).sqrt() - 1).square().mean()
        return model(fake).mean() - model(real).mean() + 10 * penalty

    return model, loss


def resnet18(lib):
    """ResNet-18 on 64 images of 3 x 224 x 224."""
    nn, images, labels = lib.nn, _normal(lib, 64, 3, 224, 224), lib.arange(64, device="cuda")

    def normed(inputs, outputs, size, stride):
        return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))

    class Block(nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            stride = outputs // inputs
            self.long = nn.Sequential(normed(inputs, outputs, 3, stride), nn.ReLU(), normed(outputs, outputs, 3, 1))
            self.short = normed(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

        def forward(self, x):
            return (self.long(x) + self.short(x)).relu()

    widths = 64, 64, 64, 128, 128, 256, 256, 512, 512
    stem = normed(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    model = nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head)
    return model, lambda: nn.functional.cross_entropy(model(images), labels)


def step_of(optimizer, loss):
    def step():
        optimizer.zero_grad()
        value = loss()
        value.backward()
        optimizer.step()
        return value.detach()

    return step


def training_step(lib, build, weights=None):
    """A step with Adam, which gives its loss; and the model, which starts from `weights` if there are any."""
    model, loss = build(lib)
    model.cuda()
    if weights is not None:
        model.load_state_dict({name: lib.tensor(value.cpu().numpy()) for name, value in weights.items()})
    return step_of(lib.optim.Adam(model.parameters(), lr=1e-4), loss), model
