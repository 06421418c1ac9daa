"""Optimisers and learning-rate schedules, with the signatures and `state_dict` keys of `torch.optim`."""

from numtensor.base.namespaces import publish
from numtensor.optim import lr_scheduler
from numtensor.optim.first_order import SGD, Adadelta, Adagrad, Adam, AdamW, RMSprop
from numtensor.optim.lbfgs import LBFGS
from numtensor.optim.optimizer import Optimizer

__all__ = ["LBFGS", "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler"]

publish(__name__)
