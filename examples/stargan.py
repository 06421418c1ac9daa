"""A small StarGAN: one generator recolours a digit into any of four domains, and never sees a matched pair.

The critic is trained with the Wasserstein loss and a gradient penalty, which needs double backward through its
convolutions. It also names the domain, and a round trip back to the first colour keeps the digit's shape.
"""

import argparse
from pathlib import Path

from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from tqdm import trange

import numtensor as torch
import numtensor.nn.functional as F
from numtensor import nn

COLOURS = {"red": (1.0, 0.1, 0.1), "green": (0.1, 1.0, 0.1), "blue": (0.2, 0.4, 1.0), "yellow": (1.0, 1.0, 0.1)}
SIZE, WIDTH, BATCH, HELD_OUT, SHOWN = 16, 16, 16, 300, 12
LEARNING_RATE, PENALTY_WEIGHT, ROUND_TRIP_WEIGHT = 2e-3, 0.5, 10


def reflected_conv(inputs, outputs, bias=True):
    return nn.Sequential(nn.ReflectionPad2d(1), nn.Conv2d(inputs, outputs, 3, bias=bias))


def normalised(layer, channels):
    return nn.Sequential(layer, nn.InstanceNorm2d(channels, affine=True), nn.ReLU(inplace=True))


class Generator(nn.Module):
    def __init__(self):
        super().__init__()
        # No norm here: the label maps add a constant to each channel, which instance norm would take away again.
        self.head = nn.Sequential(reflected_conv(3 + len(COLOURS), WIDTH), nn.ReLU(inplace=True))
        self.down = normalised(nn.Conv2d(WIDTH, 2 * WIDTH, 4, 2, 1, bias=False), 2 * WIDTH)
        self.residual = normalised(reflected_conv(2 * WIDTH, 2 * WIDTH, bias=False), 2 * WIDTH)
        self.up = normalised(nn.ConvTranspose2d(2 * WIDTH, WIDTH, 4, 2, 1, bias=False), WIDTH)
        self.tail = reflected_conv(2 * WIDTH, 3)

    def forward(self, images, domains):
        label_maps = F.one_hot(domains, len(COLOURS)).to(images.dtype)[:, :, None, None].expand(-1, -1, SIZE, SIZE)
        fine = self.head(torch.cat([images, label_maps], dim=1))
        coarse = self.down(fine)
        change = self.tail(torch.cat([fine, self.up(coarse + self.residual(coarse))], dim=1))
        # It starts near the input. From scratch it may learn to draw negatives, which also survive the round trip.
        return torch.tanh(images + change)


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, WIDTH, 4, 2, 1, padding_mode="reflect"),
            nn.LeakyReLU(0.2),
            nn.Conv2d(WIDTH, 2 * WIDTH, 4, 2, 1, padding_mode="reflect"),
            nn.LeakyReLU(0.2),
        )
        self.realness = nn.Conv2d(2 * WIDTH, 1, 3, padding=1, bias=False)
        self.domain = nn.Conv2d(2 * WIDTH, len(COLOURS), SIZE // 4, bias=False)

    def forward(self, images):
        features = self.features(images)
        return self.realness(features).mean((1, 2, 3)), self.domain(features).flatten(1)


class StarGAN(nn.Module):
    def __init__(self):
        super().__init__()
        self.generator, self.critic = Generator(), Critic()

    def optimisers(self):
        return [torch.optim.Adam(part.parameters(), LEARNING_RATE, (0.5, 0.99)) for part in self.children()]

    def step(self, optimisers, real, source, target, blend):
        """One update of the critic and one of the generator. `blend` places each penalty point on its line."""
        generator_optimiser, critic_optimiser = optimisers
        fake = self.generator(real, target)

        between = torch.lerp(real, fake.detach(), blend).requires_grad_()
        (slope,) = torch.autograd.grad(self.critic(between)[0].sum(), between, create_graph=True)
        # Towards a slope of 0. Held at 1, a critic that starts with the wrong sign cannot turn round.
        penalty = slope.square().sum((1, 2, 3)).mean()
        realness, domain = self.critic(real)
        distance = realness.mean() - self.critic(fake.detach())[0].mean()
        critic_optimiser.zero_grad()
        (F.cross_entropy(domain, source) - distance + PENALTY_WEIGHT * penalty).backward()
        critic_optimiser.step()

        realness, domain = self.critic(fake)
        round_trip = F.l1_loss(self.generator(fake, source), real)
        generator_optimiser.zero_grad()
        (F.cross_entropy(domain, target) - realness.mean() + ROUND_TRIP_WEIGHT * round_trip).backward()
        generator_optimiser.step()
        return {"critic's distance": distance.item(), "penalty": penalty.item(), "round trip": round_trip.item()}


def load_ink(device):
    """Digits as [N, 1, SIZE, SIZE], from 0 (no ink) to 1."""
    ink = torch.tensor(load_digits().images[:, None] / 16, dtype=torch.float32, device=device)
    return F.interpolate(ink, size=(SIZE, SIZE), mode="bilinear")


def palette(like):
    return torch.tensor(list(COLOURS.values()), dtype=like.dtype, device=like.device)


def paint(ink, domains):
    """Coloured digits on dark grey, inside the range that tanh reaches without saturating."""
    return 1.6 * ink * palette(ink)[domains][:, :, None, None] - 0.8


def seen_domain(images):
    """The colour nearest in hue to each image's mean: a judge that owes nothing to the critic."""
    return ((images + 0.8).mean((2, 3)) @ F.normalize(palette(images), dim=1).T).argmax(1)


def train(model, images, domains, steps):
    optimisers = model.optimisers()
    fades = [torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps) for optimiser in optimisers]
    history = []
    for _ in trange(steps, unit="step"):
        batch = torch.randint(len(images), (BATCH,), device=images.device)
        target = torch.randint(len(COLOURS), (BATCH,), device=images.device)
        blend = torch.rand(BATCH, 1, 1, 1, device=images.device)
        history.append(model.step(optimisers, images[batch], domains[batch], target, blend))
        for fade in fades:
            fade.step()
    return history


def draw(path, history, rows):
    figure = Figure(figsize=(10, 7.5), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=[1, 2])
    for axes, name in zip(top.subplots(1, len(history[0])), history[0]):
        axes.plot([losses[name] for losses in history], linewidth=0.6)
        axes.set(title=name, xlabel="step")
    sheet = torch.cat([torch.cat(images[:SHOWN].unbind(), dim=2) for images in rows.values()], dim=1)
    axes = bottom.subplots()
    axes.imshow(((sheet + 0.8) / 1.6).clamp(0, 1).permute(1, 2, 0).cpu().numpy())
    axes.set(title="Held-out digits, and what the generator makes of them", xticks=[])
    axes.set_yticks([SIZE * (row + 0.5) for row in range(len(rows))], list(rows))
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=800)
    parser.add_argument("--out", type=Path, default=Path("stargan.png"), help="the picture to write")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")

    torch.manual_seed(args.seed)
    ink = load_ink(args.device)
    domains = torch.randint(len(COLOURS), (len(ink),), device=args.device)
    images = paint(ink, domains)
    model = StarGAN().to(args.device)
    history = train(model, images[HELD_OUT:], domains[HELD_OUT:], args.steps)

    rows = {"input": images[:HELD_OUT]}
    print("\nasked for   took that colour   mean pixel error (0 to 1)")
    for domain, name in enumerate(COLOURS):
        asked = torch.full((HELD_OUT,), domain, device=args.device)
        with torch.no_grad():
            rows[name] = model.generator(rows["input"], asked)
        share = (seen_domain(rows[name]) == asked).float().mean().item()
        error = F.l1_loss(rows[name], paint(ink[:HELD_OUT], asked)).item() / 1.6
        print(f"{name:9} {share:18.1%} {error:18.3f}")
    draw(args.out, history, rows)
    print(f"wrote {args.out}")


if __name__ == "__main__":
    main()
