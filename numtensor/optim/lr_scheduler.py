"""Schedules that move the learning rate of each parameter group. Call `step()` after the optimiser's.

The step, multi-step, exponential, multiplicative, constant, linear, polynomial and cosine schedules change the present
rate by a factor, so several of them on one optimiser combine, and a rate that you set by hand carries on from there.
"""

from numtensor.base.namespaces import publish
from numtensor.optim.schedules.base import LRScheduler
from numtensor.optim.schedules.combined import ChainedScheduler, SequentialLR
from numtensor.optim.schedules.cycles import CosineAnnealingWarmRestarts, CyclicLR, OneCycleLR
from numtensor.optim.schedules.factors import (
    ConstantLR,
    CosineAnnealingLR,
    ExponentialLR,
    LinearLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)
from numtensor.optim.schedules.functions import LambdaLR, MultiplicativeLR
from numtensor.optim.schedules.plateau import ReduceLROnPlateau

__all__ = [
    "ChainedScheduler", "ConstantLR", "CosineAnnealingLR", "CosineAnnealingWarmRestarts", "CyclicLR", "ExponentialLR",
    "LRScheduler", "LambdaLR", "LinearLR", "MultiStepLR", "MultiplicativeLR", "OneCycleLR", "PolynomialLR",
    "ReduceLROnPlateau", "SequentialLR", "StepLR",
]  # fmt: skip

_LRScheduler = LRScheduler  # the name that older scripts subclass

publish(__name__)
