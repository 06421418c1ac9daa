"""Train a digit classifier as DP-SGD does: clip each image's own gradient, add noise, and see what accuracy is left.

`vmap(grad(...))` gives all per-sample gradients of a batch in one pass. This shows the mechanics only: a privacy
guarantee also needs Poisson sampling, an accountant and a secure source of noise.
"""

import argparse
from pathlib import Path

from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import numtensor as torch
import numtensor.nn.functional as F
from numtensor import nn
from numtensor.func import functional_call, grad, vmap
from numtensor.utils.data import DataLoader, TensorDataset

BATCH, LEARNING_RATE, CLIP = 128, 0.3, 1.0
NOISES = (0, 0.5, 1, 2, 4, 8)  # the noise's standard deviation, in units of CLIP


def load(device):
    """The training and the held-out set."""
    digits = load_digits()
    parts = train_test_split(digits.images[:, None] / 8 - 1, digits.target, stratify=digits.target, random_state=0)
    images = [torch.tensor(part, dtype=torch.float32, device=device) for part in parts[:2]]
    labels = [torch.tensor(part, dtype=torch.int64, device=device) for part in parts[2:]]
    return map(TensorDataset, images, labels)


def new_model():
    # Group norm, because batch norm would let one image change the gradients of the others.
    convolution = nn.Conv2d(1, 16, 3, padding=1), nn.GroupNorm(4, 16), nn.Tanh(), nn.AvgPool2d(2)
    return nn.Sequential(*convolution, nn.Flatten(), nn.Linear(16 * 4 * 4, 10))


def per_sample_gradients(model, images, labels):
    """For each parameter, the gradients of all images, stacked along a new first dim."""

    def loss(weights, image, label):
        return F.cross_entropy(functional_call(model, weights, (image[None],)), label[None])

    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    return list(vmap(grad(loss), in_dims=(None, 0, 0))(weights, images, labels).values())


def looped_gradients(model, images, labels):
    """The same, one image at a time."""
    losses = (F.cross_entropy(model(image[None]), label[None]) for image, label in zip(images, labels))
    return [torch.stack(each) for each in zip(*(torch.autograd.grad(loss, model.parameters()) for loss in losses))]


def private_mean(gradients, noise):
    """The mean of the per-sample gradients, each first cut to a norm of at most CLIP, with noise on their sum."""
    norms = sum(g.flatten(1).square().sum(1) for g in gradients).sqrt()
    scale = CLIP / norms.clamp(min=CLIP)
    sums = [torch.tensordot(scale, g, dims=1) for g in gradients]
    return [(total + noise * CLIP * torch.randn_like(total)) / len(scale) for total in sums]


@torch.no_grad()
def accuracy(model, images, labels):
    return 100 * (model(images).argmax(1) == labels).float().mean().item()


def train(model, training, held_out, noise, epochs):
    """Returns the held-out accuracy after each epoch."""
    optimiser = torch.optim.SGD(model.parameters(), LEARNING_RATE, momentum=0.9)
    fade = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs)
    batches = DataLoader(training, BATCH, shuffle=True, drop_last=True)
    curve = []
    for _ in trange(epochs, desc=f"noise {noise:3}", unit="epoch"):
        for images, labels in batches:
            gradients = private_mean(per_sample_gradients(model, images, labels), noise)
            for parameter, gradient in zip(model.parameters(), gradients):
                parameter.grad = gradient
            optimiser.step()
        fade.step()
        curve.append(accuracy(model, *held_out.tensors))
    return curve


def draw(path, curves):
    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    for noise, curve in curves.items():
        left.plot(range(1, len(curve) + 1), curve, label=f"noise {noise}")
    left.set(title="Training", xlabel="epoch", ylabel="held-out accuracy (%)")
    left.legend()
    right.plot(list(curves), [curve[-1] for curve in curves.values()], "o-")
    right.set(title="Accuracy against noise", xlabel="noise / clipping norm", ylabel="held-out accuracy (%)")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--out", type=Path, default=Path("private_training.png"), help="the picture to write")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    if args.epochs < 1:
        parser.error("--epochs must be at least 1")

    training, held_out = load(args.device)
    curves = {}
    for noise in NOISES:
        torch.manual_seed(args.seed)
        model = new_model().to(args.device)
        curves[noise] = train(model, training, held_out, noise, args.epochs)

    batch = training[:BATCH]
    pairs = zip(per_sample_gradients(model, *batch), looped_gradients(model, *batch))
    difference = max(((batched - looped).norm() / looped.norm()).item() for batched, looped in pairs)
    print(f"\nrelative difference between vmap's gradients and a loop's: {difference:.1e}")
    print("\nnoise   held-out accuracy")
    for noise, curve in curves.items():
        print(f"{noise:5.1f} {curve[-1]:18.1f}%")
    draw(args.out, curves)
    print(f"wrote {args.out}")


if __name__ == "__main__":
    main()
