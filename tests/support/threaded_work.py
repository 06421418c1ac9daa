"""Work for many threads and processes, whose result shows any difference in a single bit."""

import hashlib

import numtensor as torch


def digest(seed=0):
    """A hash of results that each come from a threaded kernel, and that depend on the order of their sums."""
    x = torch.randn(6, 211, 307, generator=torch.Generator().manual_seed(seed)).requires_grad_()
    padded = torch.pad(x, (3, 400, 2, 1), "reflect")
    results = [x, x.sum(), x.sum(0), x.sum((0, 1)), x.mean(2), x.mT.sum(1), x.cumsum(1), x.amax(1), x @ x.mT]
    results += [torch.cat([x, x.exp()], 2), x.mT.contiguous(), *torch.autograd.grad(padded, x, padded.tanh())]
    return hashlib.sha256(b"".join(each.detach().numpy().tobytes() for each in results)).hexdigest()


# A spawned child can only run functions that it can import.
def in_a_child(x):
    return x * 2, digest()


def first_digest(samples):
    return digest(samples[0])
