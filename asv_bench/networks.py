"""The networks of `models.py`. Each builder takes the library as `T`, and returns one of its modules."""

from itertools import pairwise

import numpy as np


def with_fixed_weights(T, module, dtype):
    """The libraries draw different random numbers, so NumPy draws the weights for all of them."""
    rng = np.random.default_rng(7)
    for parameter in module.parameters():
        noise = rng.standard_normal(tuple(parameter.shape))
        values = noise / np.sqrt(noise[0].size) if noise.ndim > 1 else 0.5 + noise / 10
        parameter.detach().copy_(T.tensor(values))
    return module.to(dtype)


def _wired(T, forward, **children):
    """A module of these children, which computes `forward(module, x)`."""
    module = type("Wired", (T.nn.Module,), {"forward": forward})()
    for name, child in children.items():
        module.add_module(name, child)
    return module


def _with_skip(T, *layers):
    return _wired(T, lambda self, x: x + self.branch(x), branch=T.nn.Sequential(*layers))


def perceptron(T, widths):
    network = T.nn.Sequential(T.nn.Linear(*widths[:2]))
    for inputs, outputs in pairwise(widths[1:]):
        network.append(T.nn.Tanh()).append(T.nn.Linear(inputs, outputs))
    return network


def resnet18(T):
    nn = T.nn

    def normalised(inputs, outputs, kernel, stride):
        conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(outputs))

    def forward(self, x):
        return (self.second(self.first(x).relu_()) + self.skip(x)).relu_()

    def basic_block(inputs, outputs):
        stride = 1 if inputs == outputs else 2
        skip = nn.Identity() if stride == 1 else normalised(inputs, outputs, 1, stride)
        first = normalised(inputs, outputs, 3, stride)
        return _wired(T, forward, first=first, second=normalised(outputs, outputs, 3, 1), skip=skip)

    network = nn.Sequential(normalised(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, stride=2, padding=1))
    for inputs, outputs in pairwise([64, 64, 128, 256, 512]):
        network.append(basic_block(inputs, outputs)).append(basic_block(outputs, outputs))
    return network.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 100)])


def mobile(T):
    """Inverted residual blocks, with depthwise 5 x 5 convolutions at four times the width."""
    nn = T.nn
    network = nn.Sequential()
    for inputs, width, blocks in [(3, 24, 1), (24, 48, 2)]:
        network.append(nn.Conv2d(inputs, width, 3, stride=2, padding=1))
        inner = 4 * width
        for _ in range(blocks):
            layers = []
            for conv in nn.Conv2d(width, inner, 1), nn.Conv2d(inner, inner, 5, padding=2, groups=inner):
                layers += [conv, nn.BatchNorm2d(inner), nn.SiLU()]
            network.append(_with_skip(T, *layers, nn.Conv2d(inner, width, 1)))
    return network


def unet(T):
    nn, F = T.nn, T.nn.functional

    def convolved(inputs, outputs):
        conv = nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="reflect")
        return nn.Sequential(conv, nn.GroupNorm(8, outputs), nn.SiLU())

    def forward(self, x):
        fine = self.encode(x)
        coarse = self.inner(F.avg_pool2d(fine, 2))
        return self.decode(T.cat([F.interpolate(coarse, scale_factor=2, mode="bilinear"), fine], dim=1))

    def level(inputs, width, *deeper):
        encode = convolved(inputs, width)
        if not deeper:
            return encode
        return _wired(
            T, forward, encode=encode, inner=level(width, *deeper), decode=convolved(deeper[0] + width, width)
        )

    return level(3, 32, 64, 128)


def generator(T):
    nn = T.nn
    network = nn.Sequential()
    for width in 128, 64, 32:
        network.extend([nn.ConvTranspose2d(2 * width, width, 4, stride=2, padding=1), nn.BatchNorm2d(width), nn.SiLU()])
    return network.extend([nn.Conv2d(32, 3, 7, padding=3), nn.Tanh()])


def critic(T):
    nn = T.nn
    network = nn.Sequential()
    for inputs, width in pairwise([3, 64, 128, 256]):
        halving = nn.Conv2d(inputs, width, 4, stride=2, padding=1)
        network.extend([halving, nn.InstanceNorm2d(width, affine=True), nn.SiLU()])
    return network.append(nn.Conv2d(256, 1, 3, padding=1))


def digit_classifier(T):
    nn = T.nn
    network = nn.Sequential()
    for inputs, width in pairwise([1, 16, 32]):
        network.extend([nn.Conv2d(inputs, width, 5), nn.Tanh(), nn.MaxPool2d(2)])
    return network.extend([nn.Flatten(), perceptron(T, [512, 64, 10])])


def decoder(T, width=256, heads=4, depth=2, words=1000):
    """A causal transformer with its norms before the layers. It takes embedded tokens."""
    nn = T.nn

    def attend(self, x):
        batch, tokens, _ = x.shape
        projected = self.project(x).view(batch, tokens, 3 * heads, width // heads).transpose(1, 2)
        mixed = nn.functional.scaled_dot_product_attention(*projected.chunk(3, dim=1), is_causal=True)
        return self.merge(mixed.transpose(1, 2).reshape(x.shape))

    network = nn.Sequential()
    for _ in range(depth):
        attention = _wired(T, attend, project=nn.Linear(width, 3 * width), merge=nn.Linear(width, width))
        network.append(_with_skip(T, nn.LayerNorm(width), attention))
        wide = 4 * width
        network.append(_with_skip(T, nn.LayerNorm(width), nn.Linear(width, wide), nn.GELU(), nn.Linear(wide, width)))
    return network.extend([nn.LayerNorm(width), nn.Linear(width, words), nn.LogSoftmax(dim=-1)])
