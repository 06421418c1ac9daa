"""Optimisers and learning-rate schedules, with the signatures and `state_dict` keys of `torch.optim`."""

from numtensor.base.missing import explain_missing as _explain_missing
from numtensor.optim import lr_scheduler
from numtensor.optim.first_order import SGD, Adadelta, Adagrad, Adam, AdamW, RMSprop
from numtensor.optim.lbfgs import LBFGS
from numtensor.optim.optimizer import Optimizer

globals()["__getattr__"] = _explain_missing(__name__)

__all__ = ["LBFGS", "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler"]
