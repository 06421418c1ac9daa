"""Train a digit classifier with a gradient penalty on several ranks: `mpiexec -n 2 python distributed_digits.py`.

Each rank takes its share of every batch, so any number of ranks that divides the batch gives the same weights.
"""

import argparse
import time
from pathlib import Path

from sklearn.datasets import load_digits

import numtensor as torch
import numtensor.distributed as dist
import numtensor.nn.functional as F
from numtensor import nn
from numtensor.utils.data import BatchSampler, DistributedSampler

TRAINING_IMAGES, PENALTY = 1536, 0.1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--batch", type=int, default=128, help="images in a step, over all ranks")
    parser.add_argument("--float64", action="store_true")
    parser.add_argument("--out", type=Path, help="where rank 0 saves the weights")
    args = parser.parse_args()
    dist.init_process_group()
    rank, ranks = dist.get_rank(), dist.get_world_size()
    if args.batch % ranks or TRAINING_IMAGES % ranks:
        parser.error(f"{ranks} ranks must divide the batch and the {TRAINING_IMAGES} training images")

    torch.set_default_dtype(torch.float64 if args.float64 else torch.float32)
    digits = load_digits()
    images, labels = torch.Tensor(digits.images[:, None] / 16), torch.tensor(digits.target)
    torch.manual_seed(rank)  # the wrapper hands rank 0's weights to all
    layers = [nn.Conv2d(1, 32, 3, padding=1), nn.Tanh(), nn.Conv2d(32, 32, 3, padding=1), nn.Tanh(), nn.Flatten()]
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers, nn.Linear(32 * 64, 10)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    sampler, seconds = DistributedSampler(range(TRAINING_IMAGES)), []

    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        start = time.perf_counter()
        for batch in BatchSampler(sampler, args.batch // ranks, drop_last=True):
            chosen = torch.tensor(batch)
            x = images[chosen].requires_grad_()
            losses = F.cross_entropy(model(x), labels[chosen], reduction="none")
            (slopes,) = torch.autograd.grad(losses.sum(), x, create_graph=True)
            optimizer.zero_grad()
            (losses + PENALTY * slopes.square().sum((1, 2, 3))).mean().backward()
            optimizer.step()
        seconds.append(time.perf_counter() - start)

    with torch.no_grad():
        share = slice(TRAINING_IMAGES + rank, None, ranks)
        right = (model(images[share]).argmax(1) == labels[share]).sum()
    dist.all_reduce(right)
    if rank == 0:
        print(f"{ranks} ranks: {right / (len(images) - TRAINING_IMAGES):.1%} of the held-out digits are right")
        print(f"the fastest epoch took {min(seconds, default=0) * 1000:.0f} ms")
        if args.out:
            torch.save(model.module.state_dict(), args.out)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
