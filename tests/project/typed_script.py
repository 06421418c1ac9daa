"""A user's script for mypy with strict settings. Each `type: ignore` marks a mistake that must be reported."""

from typing import assert_type

import numtensor as torch
import numtensor.nn.functional as F
from numtensor import Tensor, nn


class Net(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Linear(2, width)
        self.rest = nn.Sequential(nn.ReLU(), nn.Linear(width, 3))
        self.scale = nn.Parameter(torch.ones(1))

    def forward(self, x: Tensor) -> Tensor:
        hidden: Tensor = self.rest(self.first(x))
        return hidden * self.scale


def train(x: Tensor, labels: Tensor) -> float:
    model = Net(4).to("cpu").train()
    assert_type(model, Net)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2)
    optimizer.zero_grad()
    loss = assert_type(F.cross_entropy(model(x), labels), Tensor)
    (slope,) = torch.autograd.grad(loss, x, create_graph=True)
    assert_type(slope, Tensor)
    (loss + slope.norm()).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    schedule.step()
    with torch.no_grad():
        assert_type(model.first.weight.mul_(0.5), Tensor)
    model.load_state_dict(model.state_dict())
    return float(loss)


x = torch.randn(5, 2, requires_grad=True)
train(x, torch.zeros(5, dtype=torch.long))
assert_type(x.exp().sum(0, keepdim=True).mul(2).clamp(min=0).reshape(2, 1).float().detach().abs_(), Tensor)
assert_type(-((2 * x + 1) ** 2) / x @ x.T > 0, Tensor)
assert_type(
    (x == x, x[0, :1], x.mT, x.data, x.long() << 1, abs(x)), tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]
)
assert_type((x.shape[0], x.size(0), x.size()[1], x.stride(0), len(x)), tuple[int, int, int, int, int])
assert_type((x.shape[1:], x.requires_grad, x.is_leaf), tuple[torch.Size, bool, bool])
assert_type(x.grad, Tensor | None)
assert_type((x.max(), x.min(1).values, x.sort().indices, x.topk(1)[0]), tuple[Tensor, Tensor, Tensor, Tensor])
assert_type((torch.where(x > 0, x, 0.0), torch.cat([x, x]), torch.tanh(x)), tuple[Tensor, Tensor, Tensor])
assert_type((x.to(torch.float64), x.chunk(2)[0], F.relu(x), x.nonzero()), tuple[Tensor, Tensor, Tensor, Tensor])
y = x.detach().clone()
y += 1
y[0] = 2.0
y.requires_grad = True
y.grad = None
assert_type((x.sum(axis=0, keepdims=True), torch.cat([x, x], axis=1), x.max(axis=1)[0]), tuple[Tensor, Tensor, Tensor])
assert_type((torch.add(x, 1, out=y), torch.sort(x, out=(y, y)).values, x.median()), tuple[Tensor, Tensor, Tensor])
assert_type((torch.zeros_like(x, memory_format=torch.preserve_format), x.new_ones(2)), tuple[Tensor, Tensor])
assert_type((torch.ones(2, pin_memory=True), torch.sum(input=x), Tensor.sum(x, 0)), tuple[Tensor, Tensor, Tensor])
assert_type(torch.autograd.grad(x.sum(), {"x": x}, create_graph=True), dict[str, Tensor])
assert_type(x.sum().item(), bool | int | float)
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x), batch_size=2)


@torch.no_grad()
@torch.inference_mode()
def predict(x: Tensor) -> Tensor:
    return nn.init.normal_(x)


def mistakes() -> None:
    x.sum("rows")  # type: ignore[arg-type]
    x.summ()  # type: ignore[attr-defined]
    x.exp(base=2)  # type: ignore[call-arg]
    x.mul()  # type: ignore[call-arg]
    x.float(1, 2)  # type: ignore[call-arg]
    x.grad.zero_()  # type: ignore[union-attr]
    x.size(0).numel()  # type: ignore[attr-defined]
    torch.tanh([1.0])  # type: ignore[arg-type]
    torch.tanhh(x)  # type: ignore[attr-defined]
    nn.Linear("2", 3)  # type: ignore[arg-type]
    F.softmax(x, dims=1)  # type: ignore[call-arg]
    x.reshape(10, out=y)  # type: ignore[call-arg]
    x.add_(1, beta=2)  # type: ignore[call-overload]
    x.clip_(low=0)  # type: ignore[call-arg]
    x.sum("rows", keepdims=True)  # type: ignore[arg-type]
    torch.arcsin(x, x)  # type: ignore[call-arg]
    torch.zeros(2, device="cpu", dtype="float")  # type: ignore[arg-type]
    torch.linalg.inverse(x)  # type: ignore[attr-defined]
    x.item().upper()  # type: ignore[union-attr]
    predict(1.0)  # type: ignore[arg-type]
    torch.optim.SGD([x], rate=0.1)  # type: ignore[call-arg]
