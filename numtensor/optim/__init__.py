"""Optimisers and learning-rate schedules, with the signatures and `state_dict` keys of `torch.optim`."""

from typing import TYPE_CHECKING

from numtensor.base.namespaces import publish

if TYPE_CHECKING:  # each is imported on first use
    from numtensor.optim import lr_scheduler, swa_utils
    from numtensor.optim.first_order import SGD, Adadelta, Adagrad, Adam, AdamW, RMSprop
    from numtensor.optim.lbfgs import LBFGS
    from numtensor.optim.matrix_methods import Adafactor, Muon
    from numtensor.optim.optimizer import Optimizer
    from numtensor.optim.swapping import swap_in_optimizer_params_and_state
    from numtensor.optim.variants import ASGD, Adamax, NAdam, RAdam, Rprop, SparseAdam

__all__ = [
    "ASGD", "LBFGS", "SGD", "Adadelta", "Adafactor", "Adagrad", "Adam", "AdamW", "Adamax", "Muon", "NAdam", "Optimizer",
    "RAdam", "RMSprop", "Rprop", "SparseAdam", "lr_scheduler", "swa_utils", "swap_in_optimizer_params_and_state",
]  # fmt: skip

publish(__name__)
