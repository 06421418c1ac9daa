"""A short piece of work for each library, written for PyTorch alone. `compare.py` runs this file on both sides.

Each job sets up its model, and returns a function that does one step and gives tensors. Weights and data come from
NumPy, since the random streams differ.
"""

import contextlib
import io
import os
import pickle
import sys
import time
import traceback
import types
import warnings

import numpy as np

JOBS = {}
STEPS = 2


def job(function):
    JOBS[function.__name__] = function
    return function


class Workshop:
    """What a job gets: `torch`, and numbers that are the same on both sides."""

    def __init__(self):
        import torch

        torch.set_num_threads(1)  # so that a thread's CPU time is the whole cost, even on a busy machine
        self.torch = torch
        self.nn = torch.nn
        self.numbers = np.random.default_rng(15)

    def normal(self, *shape):
        return self.torch.as_tensor(self.numbers.normal(size=shape), dtype=self.torch.get_default_dtype())

    def filled(self, model, spread=0.15):
        for parameter in model.parameters():
            values = self.normal(*parameter.shape)
            if parameter.is_complex():
                values = self.torch.complex(values, self.normal(*parameter.shape))
            parameter.data.copy_(values * spread)
        return model

    def classifier(self):
        nn = self.nn
        features = nn.Conv2d(2, 8, 3, padding=1), nn.GroupNorm(4, 8), nn.ELU(), nn.MaxPool2d(2)
        return self.filled(nn.Sequential(*features, nn.Flatten(), nn.LayerNorm(200), nn.Linear(200, 4)))

    def descent(self, model, loss_of, optimizer=None):
        """A training step, which gives the loss and all parameters."""
        optimizer = optimizer or self.torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.5)

        def step():
            optimizer.zero_grad()
            loss = loss_of()
            loss.backward()
            optimizer.step()
            return loss, self.torch.cat([each.flatten() for each in model.parameters()])

        return step


@job
def torchdiffeq(shop):
    """A neural ODE with an adaptive solver, directly and by the adjoint method."""
    import torchdiffeq

    class Dynamics(shop.nn.Sequential):
        def forward(self, t, state):
            return super().forward(state) - 0.1 * t * state

    field = shop.filled(Dynamics(shop.nn.Linear(3, 32), shop.nn.Softplus(), shop.nn.Linear(32, 3)))
    start, goal, times = shop.normal(16, 3), shop.normal(16, 3), shop.torch.tensor([0.0, 0.4, 1.0])

    def loss():
        direct = torchdiffeq.odeint(field, start, times, rtol=1e-5, atol=1e-6)
        adjoint = torchdiffeq.odeint_adjoint(field, start, times, method="midpoint", options={"step_size": 0.1})
        return (direct[-1] - goal).square().mean() + adjoint[1].abs().mean()

    return shop.descent(field, loss)


@job
def deepxde(shop):
    """Ten Adam steps of a physics-informed network for a damped oscillator."""
    os.environ["DDE_BACKEND"] = "pytorch"
    import deepxde as dde

    def residual(t, y):
        return dde.grad.hessian(y, t) + 0.3 * dde.grad.jacobian(y, t) + y

    span = dde.geometry.TimeDomain(0, 2)
    start = dde.icbc.IC(span, lambda t: 1, lambda _, is_initial: is_initial)
    problem = dde.data.PDE(span, residual, [start], num_domain=64, num_boundary=2, train_distribution="uniform")
    model = dde.Model(problem, shop.filled(dde.nn.FNN([1, 32, 32, 1], "tanh", "Glorot uniform"), 0.4))
    model.compile("adam", lr=0.005)

    def step():
        model.train(iterations=10, verbose=0)
        return [model.predict(span.uniform_points(7)), model.predict(span.uniform_points(7), operator=residual)]

    return step


@job
def higher(shop):
    """Meta-learning through two steps of SGD with momentum."""
    import higher

    model = shop.classifier()
    support, query, labels = shop.normal(8, 2, 10, 10), shop.normal(8, 2, 10, 10), shop.torch.arange(8) % 4
    criterion = shop.nn.CrossEntropyLoss()
    learner = shop.torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9)

    def loss():
        with higher.innerloop_ctx(model, learner, copy_initial_weights=False) as (adapted, inner):
            inner.step(criterion(adapted(support), labels))
            inner.step(criterion(adapted(support), labels))
            return criterion(adapted(query), labels)

    return shop.descent(model, loss)


@job
def zuko(shop):
    """A conditional spline flow, and an affine one with its inverse."""
    import zuko

    flows = shop.filled(shop.nn.ModuleList([zuko.flows.NSF(4, 3, transforms=2), zuko.flows.MAF(4, 3)]), 0.1)
    points, condition = shop.normal(32, 4), shop.normal(32, 3)

    def loss():
        spline, affine = (flow(condition) for flow in flows)
        return affine.transform.inv(points).square().mean() - (spline.log_prob(points) + affine.log_prob(points)).mean()

    return shop.descent(flows, loss)


@job
def opacus(shop):
    """DP-SGD with clipped per-sample gradients. The noise is off, so that the results can be compared."""
    from opacus import PrivacyEngine

    data = shop.torch.utils.data
    loader = data.DataLoader(data.TensorDataset(shop.normal(32, 2, 10, 10), shop.torch.arange(32) % 4), batch_size=32)
    model = shop.classifier()
    model, optimizer, loader = PrivacyEngine().make_private(
        module=model, optimizer=shop.torch.optim.SGD(model.parameters(), lr=0.5), data_loader=loader,
        noise_multiplier=0.0, max_grad_norm=1.0, poisson_sampling=False,
    )  # fmt: skip

    def loss():
        images, labels = next(iter(loader))
        return shop.nn.functional.cross_entropy(model(images), labels)

    return shop.descent(model, loss, optimizer)


@job
def neuraloperator(shop):
    """A Fourier neural operator, with complex weights and the library's H1 loss."""
    from neuralop.losses import H1Loss
    from neuralop.models import FNO

    model = shop.filled(FNO(n_modes=(6, 6), in_channels=2, out_channels=1, hidden_channels=12, n_layers=2))
    source, solution = shop.normal(4, 2, 16, 16), shop.normal(4, 1, 16, 16)
    return shop.descent(model, lambda: H1Loss(d=2)(model(source), solution))


@job
def einops(shop):
    """A patch mixer made of its layers and functions."""
    import einops
    from einops.layers.torch import EinMix, Rearrange, Reduce

    patches = Rearrange("b c (h p) (w q) -> b (h w) (p q c)", p=4, q=4)
    mixer = EinMix("b t c -> b u c", weight_shape="t u", bias_shape="u", t=16, u=8)
    model = shop.filled(shop.nn.Sequential(patches, mixer, shop.nn.GELU(), Reduce("b t c -> b c", "mean")))
    images = shop.normal(8, 3, 16, 16)

    def loss():
        features = model(images)
        return einops.einsum(features, einops.repeat(features[0], "c -> k c", k=2), "b c, k c -> b k").square().mean()

    return shop.descent(model, loss)


def prepare_torchvision(shop):
    if shop.torch.__name__ == "torch":  # the wheel's compiled ops do not load beside PyTorch's CPU build
        for name in ("torchvision._meta_registrations", "torchvision._autograd_registrations"):
            sys.modules[name] = types.ModuleType(name)


@job
def torchvision(shop):
    """Both generations of its transforms, and ResNet-18 on their results."""
    prepare_torchvision(shop)
    from PIL import Image
    from torchvision import models, transforms
    from torchvision.transforms import v2

    photo = Image.fromarray(shop.numbers.integers(256, size=(90, 120, 3), dtype=np.uint8))
    older = transforms.Compose([transforms.ToTensor(), transforms.Resize(64), transforms.CenterCrop(64)])
    newer = v2.Compose([v2.ToImage(), v2.ToDtype(shop.torch.float32, scale=True), v2.Resize((64, 64))])
    model = shop.filled(models.resnet18(num_classes=10), 0.1).eval()

    def step():
        tilted = transforms.functional.affine(older(photo), 20, [3, 1], 1.1, [5, 0], v2.InterpolationMode.BILINEAR)
        batch = transforms.Normalize([0.4, 0.5, 0.6], [0.2] * 3)(shop.torch.stack([tilted, newer(photo)]))
        with shop.torch.no_grad():
            return batch, model(batch)

    return step


@job
def mnist(shop):
    """An epoch of the usual first script, on made-up files in the format of MNIST."""
    prepare_torchvision(shop)
    from torchvision import datasets, transforms

    torch, nn = shop.torch, shop.nn
    os.makedirs("MNIST/raw")
    for name, shape, top in ("images-idx3", (32, 28, 28), 256), ("labels-idx1", (32,), 10):
        header = np.array([0x800 + len(shape), *shape], ">i4").tobytes()
        for part in "train", "t10k":
            with open(f"MNIST/raw/{part}-{name}-ubyte", "wb") as file:
                file.write(header + shop.numbers.integers(top, size=shape, dtype=np.uint8).tobytes())
    images = datasets.MNIST(".", transform=transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.1, 0.3)]))
    device = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else "cpu"
    layers = nn.Conv2d(1, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(1352, 10), nn.LogSoftmax(1)
    model = shop.filled(nn.Sequential(*layers), 0.05).to(device)
    optimizer = torch.optim.Adadelta(model.parameters())
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.7)

    def step():
        for batch, labels in torch.utils.data.DataLoader(images, batch_size=16):
            optimizer.zero_grad()
            nn.functional.nll_loss(model(batch.to(device)), labels.to(device)).backward()
            optimizer.step()
        schedule.step()
        torch.save(model.state_dict(), "model.pt")
        return torch.load("model.pt", map_location="cpu").values()

    return step


def as_array(value):
    return value if isinstance(value, np.ndarray) else value.detach().numpy().copy()


def best_seconds(step, budget):
    times = []
    while sum(times) < budget:
        start = time.thread_time()
        step()
        times.append(time.thread_time() - start)
    return min(times, default=None)


def outcome_of(name, timing_budget):
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            step = JOBS[name](Workshop())
            arrays = [as_array(value) for _ in range(STEPS) for value in step()]
            return {"arrays": arrays, "seconds": best_seconds(step, timing_budget)}
    except Exception:
        return {"error": traceback.format_exc()}


def main(target, timing_budget, *names):
    warnings.simplefilter("ignore")
    outcomes = {name: outcome_of(name, float(timing_budget)) for name in names}
    with open(target, "wb") as file:
        pickle.dump((Workshop().torch.__name__, outcomes), file)


if __name__ == "__main__":
    main(*sys.argv[1:])
