"""Classify one of scikit-learn's sample photographs with a pretrained ResNet-18, and show which pixels decide.

The weights are timm/resnet18.a1_in1k from huggingface.co (47 MB, downloaded once). The saliency map averages the
input gradients of several noisy copies of the photograph, which `vmap(grad(...))` computes together.
"""

import argparse
import json
from pathlib import Path

from huggingface_hub import hf_hub_download
from matplotlib.figure import Figure
from sklearn.datasets import load_sample_image

import numtensor as torch
import numtensor.nn.functional as F
from numtensor import nn

WEIGHTS = ("timm/resnet18.a1_in1k", "model.safetensors")
CLASS_NAMES = ("microsoft/resnet-50", "config.json")  # the weights come without the names of ImageNet's classes
MEAN, DEVIATION, SIZE = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), 224
NOISE = 0.05


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs  # the picture halves where the channels double
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Identity()
        if stride > 1:
            self.downsample = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x):
        return F.relu(self.downsample(x) + self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))))


class ResNet18(nn.Module):
    """Takes images [N, 3, H, W] from 0 to 1. The attributes are named after the checkpoint's keys."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.tensor(MEAN)[:, None, None], persistent=False)
        self.register_buffer("deviation", torch.tensor(DEVIATION)[:, None, None], persistent=False)
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = nn.Sequential(Block(64, 128), Block(128, 128))
        self.layer3 = nn.Sequential(Block(128, 256), Block(256, 256))
        self.layer4 = nn.Sequential(Block(256, 512), Block(512, 512))
        self.fc = nn.Linear(512, 1000)

    def forward(self, images):
        x = F.max_pool2d(F.relu(self.bn1(self.conv1((images - self.mean) / self.deviation))), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(F.adaptive_avg_pool2d(x, 1).flatten(1))


def pretrained(path):
    model = ResNet18()
    model.load_state_dict(torch.load(path))
    return model.eval().requires_grad_(False)


def load_photograph(name):
    """The central square of a sample photograph, as [3, SIZE, SIZE]."""
    pixels = torch.tensor(load_sample_image(f"{name}.jpg")).permute(2, 0, 1) / 255
    _, height, width = pixels.shape
    square = pixels.narrow(2, (width - height) // 2, height)
    return F.interpolate(square[None], size=(SIZE, SIZE), mode="bilinear")[0]


def saliency(model, photograph, category, copies):
    slope = torch.func.grad(lambda image: model(image[None])[0, category])
    noisy = photograph + NOISE * torch.randn(copies, *photograph.shape, device=photograph.device)
    return torch.vmap(slope, chunk_size=4)(noisy).abs().mean((0, 1))


def draw(path, photograph, heat, chances):
    figure = Figure(figsize=(12, 4), layout="constrained")
    left, middle, right = figure.subplots(1, 3, width_ratios=[1, 1, 0.7])
    left.imshow(photograph.permute(1, 2, 0).clamp(0, 1).cpu().numpy())
    left.set(title="Photograph", xticks=[], yticks=[])
    brightest = heat.flatten().topk(heat.numel() // 200).values[-1].item()  # a few extreme pixels would dim the rest
    middle.imshow(heat.cpu().numpy(), cmap="inferno", vmax=brightest)
    middle.set(title=f"Saliency for: {chances[0][0]}", xticks=[], yticks=[])
    right.barh(*zip(*reversed(chances)))
    right.set(title="Likeliest classes", xlabel="probability")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photograph", choices=("china", "flower"), default="china")
    parser.add_argument("--copies", type=int, default=16, help="noisy copies in the saliency map")
    parser.add_argument("--weights", type=Path, help="a local checkpoint: nothing is downloaded, classes go by number")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("resnet.png"), help="the picture to write")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    if args.copies < 1:
        parser.error("--copies must be at least 1")

    torch.manual_seed(args.seed)
    model = pretrained(args.weights or hf_hub_download(*WEIGHTS)).to(args.device)
    names = {} if args.weights else json.loads(Path(hf_hub_download(*CLASS_NAMES)).read_bytes())["id2label"]
    photograph = load_photograph(args.photograph).to(args.device)

    likeliest, categories = (part.tolist() for part in model(photograph[None])[0].softmax(0).topk(5))
    chances = [(names.get(str(c), f"class {c}").split(",")[0], chance) for c, chance in zip(categories, likeliest)]
    for name, chance in chances:
        print(f"{chance:6.1%}  {name}")
    draw(args.out, photograph, saliency(model, photograph, categories[0], args.copies), chances)
    print(f"wrote {args.out}")


if __name__ == "__main__":
    main()
