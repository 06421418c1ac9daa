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


def new_parameters(device):
    def uniform(fan_in, *shape):
        return ((2 * torch.rand(shape, device=device) - 1) / fan_in**0.5).requires_grad_()

    features = CHANNELS * 64
    return [uniform(9, CHANNELS, 9), uniform(9, CHANNELS, 1), uniform(features, features, 10), uniform(features, 10)]


def classify(parameters, images):
    kernel, kernel_bias, weight, bias = parameters
    # A 3x3 convolution is a matrix product with the nine shifted copies of the padded image.
    padded = F.pad(images, (1, 1, 1, 1), mode="reflect")
    shifted = torch.cat([padded[:, :, i : i + 8, j : j + 8] for i in range(3) for j in range(3)], dim=1)
    return torch.tanh(kernel @ shifted.flatten(2) + kernel_bias).flatten(1) @ weight + bias


def summed_loss(parameters, images, labels):
    return -classify(parameters, images).log_softmax(1).gather(1, labels[:, None]).sum()


def train(parameters, images, labels, penalty, epochs, name):
    """Returns the cross-entropy of each epoch."""
    velocities = [torch.zeros_like(p) for p in parameters]
    curve = []
    for epoch in (progress := trange(epochs, desc=f"{name:>9}", unit="epoch")):
        rate = LEARNING_RATE * min(1, 3 * (1 - epoch / epochs))  # fades over the last third, so the weights settle
        total = 0.0
        # Batches of nearly equal size: a last batch of three images would end each epoch on a noisy step.
        for batch in torch.randperm(len(images), device=images.device).tensor_split(len(images) // BATCH):
            inputs = images[batch].requires_grad_(penalty > 0)
            loss = summed_loss(parameters, inputs, labels[batch])
            total += loss.item()
            if penalty:
                (slope,) = torch.autograd.grad(loss, inputs, create_graph=True)
                loss = loss + penalty * slope.square().sum()
            (loss / len(batch)).backward()
            with torch.no_grad():
                for p, velocity in zip(parameters, velocities):
                    p -= rate * velocity.mul_(MOMENTUM).add_(p.grad)
                    p.grad = None
        curve.append(total / len(images))
        progress.set_postfix(loss=f"{curve[-1]:.3f}", refresh=False)
    return curve


def input_gradient(parameters, images, labels):
    images = images.detach().requires_grad_()
    return torch.autograd.grad(summed_loss(parameters, images, labels), images)[0]


def accuracy(parameters, images, labels, attack):
    """The percentage that stays right when each pixel moves by `attack` in the direction that raises the loss."""
    attacked = (images + attack * input_gradient(parameters, images, labels).sign()).clamp(0, 1)
    with torch.no_grad():
        return 100 * (classify(parameters, attacked).argmax(1) == labels).float().mean().item()


def influence(parameters, images, labels):
    """The norm of each image's own gradient with respect to all parameters."""

    def gradient_norm(image, label):
        gradients = torch.func.grad(summed_loss)([p.detach() for p in parameters], image[None], label[None])
        return sum(g.square().sum() for g in gradients).sqrt()

    return torch.vmap(gradient_norm, chunk_size=128)(images, labels)


def draw(path, curves, attacks, accuracies, strips):
    figure = Figure(figsize=(10, 9.5), layout="constrained")
    top, *rows = figure.subfigures(1 + len(strips), height_ratios=[2.6] + [1] * len(strips))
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
        models[name] = new_parameters(args.device)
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
