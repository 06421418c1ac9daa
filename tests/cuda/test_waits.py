"""What waits for the GPU, and how many launches a step makes. Most are dry runs, which compile no kernel.

The section "Synchronisation" of docs/gpu.md gives these lists to users.
"""

import pytest

import numtensor as torch
import numtensor.nn.functional as F
from numtensor import nn
from numtensor.kernels.cuda.runtime.device import gpu
from numtensor.kernels.cuda.runtime.driver import STAGED_BYTES
from numtensor.optim import swa_utils
from tests.support.cuda import small_steps
from tests.support.cuda.dry_run import dry_run
from tests.support.op_table import OPS, RANDOM_OPS
from tests.support.op_table.calculus import gradients, tracked

WAITING = {
    "it leaves the GPU": "Tensor.cpu",
    "values set the result's shape, in at least one sample": """
        nonzero argwhere masked_select unique unique_consecutive bincount repeat_interleave index_put Tensor.__getitem__
        Tensor.__setitem__
    """,
    "PyTorch raises its error about values at once, so programs catch it": """
        histc histogram histogramdd cov istft normal nn.functional.gaussian_nll_loss
    """,
    "it computes on the CPU": """
        linalg.inv linalg.inv_ex linalg.det linalg.slogdet logdet linalg.solve linalg.solve_ex linalg.solve_triangular
        triangular_solve linalg.tensorinv linalg.tensorsolve linalg.lstsq linalg.pinv pinverse linalg.matrix_power
        linalg.cholesky linalg.cholesky_ex cholesky cholesky_solve cholesky_inverse linalg.lu linalg.lu_factor
        linalg.lu_factor_ex linalg.lu_solve lu lu_solve lu_unpack linalg.ldl_factor linalg.ldl_factor_ex
        linalg.ldl_solve linalg.qr qr linalg.householder_product orgqr ormqr linalg.eig linalg.eigvals linalg.eigh
        linalg.eigvalsh linalg.svd linalg.svdvals svd svd_lowrank pca_lowrank linalg.matrix_rank linalg.cond
        linalg.matrix_norm nuclear_norm linalg.matrix_exp matrix_exp
    """,
}


class Waited(BaseException):
    """It ends the op, which would go on with values that no kernel has made."""


@pytest.fixture
def launched(monkeypatch):
    """What is launched, in a dry run. A wait raises `Waited`."""
    device, upload = gpu(), gpu().upload

    def wait(*_):
        raise Waited

    with dry_run() as work, monkeypatch.context() as patch:
        patch.setattr(device, "upload", lambda *copy: upload(*copy) if copy[2] <= STAGED_BYTES else wait())
        for name in "download", "synchronize", "finish_stream":
            patch.setattr(device, name, wait)
        yield work


def waits(function, *args):
    try:
        function(*args)
    except Waited:
        return True
    return False


def forward_and_backward(case):
    tensors = case.tensors(device="cuda")
    if case.op in RANDOM_OPS or not case.op.is_differentiable or case.op.short_name.endswith("_"):
        case(*tensors, device="cuda")
    else:
        inputs = tracked(tensors)
        gradients(case(*inputs, device="cuda"), inputs)


def test_the_ops_that_wait_are_those_listed(launched):
    found = set()
    for op in OPS + RANDOM_OPS:
        cases = (op.cases("float32") or op.cases("complex64")) + op.cases("int64")
        if any(waits(forward_and_backward, case) for case in cases):
            found.add(op.name)
    assert found == {name for names in WAITING.values() for name in names.split()}


def empty(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="cuda", requires_grad=dtype.is_floating_point)


def labels(*shape):
    return empty(*shape, dtype=torch.int64)


def through(module, *inputs):
    out = module.cuda()(*inputs)
    return out[0] if isinstance(out, tuple) else out


def unvalidated(name, *parameters):
    return getattr(torch.distributions, name)(*parameters, validate_args=False)


def policy_gradient():
    policy = unvalidated("Categorical", empty(2, 3))
    return policy.log_prob(policy.sample())


def masked_write():
    x = empty(2, 3).clone()
    x[x > 0] = 0
    return x


NEVER_WAITING = {
    "repeat_interleave": lambda: empty(3).repeat_interleave(labels(3), output_size=5),
    "one_hot": lambda: F.one_hot(labels(2), 3) * empty(3),
    "index tensors": lambda: empty(3, 3)[labels(2), labels(2)].index_put((labels(1),), empty(1), accumulate=True),
    "masked write": masked_write,
    "ctc with lists": lambda: F.ctc_loss(empty(4, 2, 3), labels(3), [4, 3], [2, 1]),
    "ctc with lengths on the CPU": lambda: F.ctc_loss(empty(4, 2, 3), labels(3), *torch.tensor([[4, 3], [2, 1]])),
    "ctc with padded targets": lambda: F.ctc_loss(empty(4, 2, 3), labels(2, 2), labels(2), labels(2)),
    "cumulative batch norm": lambda: through(nn.BatchNorm1d(3, momentum=None), empty(2, 3)),
    "instance norm": lambda: through(nn.InstanceNorm1d(3, track_running_stats=True), empty(2, 3, 2)),
    "spectral norm": lambda: through(nn.utils.spectral_norm(nn.Linear(3, 2)), empty(3)),
    "parametrised spectral norm": lambda: through(nn.utils.parametrizations.spectral_norm(nn.Linear(3, 2)), empty(3)),
    "weight norm": lambda: through(nn.utils.parametrizations.weight_norm(nn.Linear(3, 2)), empty(3)),
    "LSTM": lambda: through(nn.LSTM(3, 2, bidirectional=True), empty(2, 2, 3)),
    "packed GRU": lambda: through(nn.GRU(3, 2), nn.utils.rnn.pack_padded_sequence(empty(2, 2, 3), [2, 1])).data,
    "Transformer": lambda: through(nn.Transformer(4, 2, 1, 1, 4), empty(2, 2, 4), empty(2, 2, 4), None, empty(2, 2)),
    "Normal": lambda: unvalidated("Normal", empty(2), empty(2)).rsample(),
    "Beta": lambda: unvalidated("Beta", empty(2), empty(2)).rsample(),
    "Categorical": policy_gradient,
}


@pytest.mark.parametrize("name", NEVER_WAITING)
def test_layers_and_common_uses_never_wait(name, launched):
    NEVER_WAITING[name]().sum().backward()
    assert launched


def test_ctc_reads_the_lengths_of_concatenated_targets(launched):
    assert waits(F.ctc_loss, empty(4, 2, 3), labels(3), [4, 3], labels(2))


@pytest.fixture
def model(launched):
    model = nn.Linear(3, 2).cuda()
    model(empty(3)).sum().backward()
    return model


def test_clipping_and_averaging_never_wait(model):
    nn.utils.clip_grad_norm_(model.parameters(), 1)
    nn.utils.clip_grad_value_(model.parameters(), 1)
    for function in None, swa_utils.get_ema_multi_avg_fn():
        average = swa_utils.AveragedModel(model, multi_avg_fn=function)
        for _ in range(2):
            average.update_parameters(model)
        assert average.n_averaged == 2


def test_loss_scaling_waits_once_for_each_step(monkeypatch):
    weight, downloads, download = torch.ones(2, device="cuda", requires_grad=True), [], gpu().download
    optimizer, scaler = torch.optim.SGD([weight], lr=0.25), torch.amp.GradScaler()
    torch.cuda.synchronize()
    monkeypatch.setattr(gpu(), "download", lambda *copy: downloads.append(download(*copy)))
    scaler.scale(weight.sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    assert len(downloads) == 1
    assert weight.tolist() == [0.75, 0.75]


# Matrix products do not count, since on a GPU they are calls of cuBLAS.
MOST_LAUNCHES = {
    "mlp": 30, "cnn": 80, "residual_block": 45, "frozen_batch_norm": 60, "transformer": 80, "discriminator": 40,
    "gradient_penalty": 70, "physics_informed": 90, "mixed_precision": 65,
}  # fmt: skip


@pytest.mark.parametrize("build", small_steps.BUILDERS, ids=lambda build: build.__name__)
def test_an_eager_step_makes_few_launches_and_never_waits(build, launched):
    step = small_steps.training_step(build)
    step()
    launched.clear()
    step()
    assert launched.count("update.apply") == 1
    assert sum(name not in ("cuBLAS", "matmul.tiled") for name in launched) <= MOST_LAUNCHES[build.__name__]
