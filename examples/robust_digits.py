"""Train a digit classifier with and without a penalty on its input gradient, then attack both.

The penalty is a function of a gradient, so training on it needs double backward. The most influential training
images are those with the largest gradient of their own loss, and `vmap(grad(...))` gives all of these at once.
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

CHANNELS, BATCH, LEARNING_RATE, MOMENTUM = 16, 32, 0.01, 0.9
PENALTIES = {"plain": 0.0, "penalised": 0.3}
ATTACK = 0.1  # how far the attacker may move each pixel, on a scale from 0 to 1
SHOWN = 10


def load(device):
    """The training and the held-out set, each as images [N, 1, 8, 8] and labels [N]."""
    digits = load_digits()
    parts = train_test_split(digits.images[:, None] / 16, digits.target, stratify=digits.target, random_state=0)
    images = [torch.tensor(part, dtype=torch.float32, device=device) for part in parts[:2]]
    labels = [torch.tensor(part, dtype=torch.int64, device=device) for part in parts[2:]]
    return zip(images, labels)


class Convolution(nn.Module):
    """A 3x3 convolution of one channel, as a matrix product with the nine shifted copies of the padded image."""

    def __init__(self, channels):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(channels, 9).uniform_(-1 / 3, 1 / 3))
        self.bias = nn.Parameter(torch.empty(channels, 1).uniform_(-1 / 3, 1 / 3))

    def forward(self, images):
        height, width = images.shape[-2:]
        padded = F.pad(images, (1, 1, 1, 1), mode="reflect")
        shifted = torch.cat([padded[:, :, i : i + height, j : j + width] for i in range(3) for j in range(3)], dim=1)
        return (self.weight @ shifted.flatten(2) + self.bias).unflatten(2, (height, width))


def new_model():
    return nn.Sequential(Convolution(CHANNELS), nn.Tanh(), nn.Flatten(), nn.Linear(CHANNELS * 64, 10))


def step(model, optimiser, images, labels, penalty):
    """One update. Returns the batch's summed cross-entropy."""
    images = images.detach().requires_grad_(penalty > 0)
    loss = cross_entropy = F.cross_entropy(model(images), labels, reduction="sum")
    if penalty:
        (slope,) = torch.autograd.grad(cross_entropy, images, create_graph=True)
        loss = cross_entropy + penalty * slope.square().sum()
    optimiser.zero_grad()
    (loss / len(images)).backward()
    optimiser.step()
    return cross_entropy.item()


def train(model, images, labels, penalty, epochs, name):
    """Returns the mean cross-entropy of each epoch."""
    optimiser = torch.optim.SGD(model.parameters(), LEARNING_RATE, MOMENTUM)
    # The rate fades over the last third, so that the weights settle.
    fade = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda epoch: min(1, 3 * (1 - epoch / epochs)))
    curve = []
    for _ in (progress := trange(epochs, desc=f"{name:>9}", unit="epoch")):
        # Batches of nearly equal size: a last batch of three images would end each epoch on a noisy step.
        batches = torch.randperm(len(images), device=images.device).tensor_split(len(images) // BATCH)
        curve.append(sum(step(model, optimiser, images[i], labels[i], penalty) for i in batches) / len(images))
        fade.step()
        progress.set_postfix(loss=f"{curve[-1]:.3f}", refresh=False)
    return curve


def input_gradient(model, images, labels):
    images = images.detach().requires_grad_()
    return torch.autograd.grad(F.cross_entropy(model(images), labels, reduction="sum"), images)[0]


def accuracy(model, images, labels, attack):
    """The percentage that stays right when each pixel moves by `attack` in the direction that raises the loss."""
    attacked = (images + attack * input_gradient(model, images, labels).sign()).clamp(0, 1)
    with torch.no_grad():
        return 100 * (model(attacked).argmax(1) == labels).float().mean().item()


def influence(model, images, labels):
    """The norm of each image's own gradient with respect to all parameters."""

    def loss(weights, image, label):
        return F.cross_entropy(functional_call(model, weights, (image[None],)), label[None])

    def gradient_norm(image, label):
        return sum(g.square().sum() for g in grad(loss)(weights, image, label).values()).sqrt()

    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    return vmap(gradient_norm, chunk_size=128)(images, labels)


def draw(path, curves, attacks, accuracies, strips):
    figure = Figure(figsize=(10, 10), layout="constrained")
    top, *rows = figure.subfigures(1 + len(strips), height_ratios=[2.6] + [1] * len(strips), hspace=0.09)
    left, right = top.subplots(1, 2)
    for name in curves:
        left.semilogy(range(1, len(curves[name]) + 1), curves[name], label=name)
        right.plot(attacks, accuracies[name], "o-", label=name)
    left.set(title="Training", xlabel="epoch", ylabel="cross-entropy")
    right.set(title="Held-out digits under attack", xlabel="perturbation of each pixel", ylabel="accuracy (%)")
    right.set_xticks(attacks)
    left.legend()
    for row, (title, images, captions) in zip(rows, strips):
        row.suptitle(title)
        for axes, image, caption in zip(row.subplots(1, SHOWN), images.cpu().numpy(), captions):
            reach = abs(image).max()
            colours, lowest = ("RdBu_r", -reach) if image.min() < 0 else ("gray_r", 0)
            axes.imshow(image[0], cmap=colours, vmin=lowest, vmax=reach)
            axes.set(xticks=[], yticks=[], xlabel=caption)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--out", type=Path, default=Path("robust_digits.png"), help="the picture to write")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    if args.epochs < 1:
        parser.error("--epochs must be at least 1")

    (images, labels), (test_images, test_labels) = load(args.device)
    attacks = [0.0, ATTACK / 2, ATTACK, ATTACK * 1.5, ATTACK * 2]
    models, curves, accuracies = {}, {}, {}
    for name, penalty in PENALTIES.items():
        torch.manual_seed(args.seed)  # both models start from the same weights and see the same batches
        models[name] = new_model().to(args.device)
        curves[name] = train(models[name], images, labels, penalty, args.epochs, name)
        accuracies[name] = [accuracy(models[name], test_images, test_labels, attack) for attack in attacks]

    print(f"\nheld-out accuracy    clean   perturbed by {ATTACK}")
    for name, row in accuracies.items():
        print(f"{name:17} {row[0]:7.1f}% {row[attacks.index(ATTACK)]:8.1f}%")

    norms, top = influence(models["penalised"], images, labels).topk(SHOWN)
    print("\nmost influential training images:", *top.tolist())

    shown, shown_labels = test_images[:SHOWN], test_labels[:SHOWN]
    strips = [("Held-out digits", shown, shown_labels.tolist())]
    for name, model in models.items():
        slopes = input_gradient(model, shown, shown_labels)
        strips.append((f"Saliency of the {name} model (red: more ink raises the loss)", slopes, [""] * SHOWN))
    captions = [f"{label}: {norm:.1f}" for label, norm in zip(labels[top].tolist(), norms.tolist())]
    strips.append(("Most influential training images (label: gradient norm)", images[top], captions))
    draw(args.out, curves, attacks, accuracies, strips)
    print(f"wrote {args.out}")


if __name__ == "__main__":
    main()
