"""Optimizers, learning-rate schedules and gradient clipping."""

from minigrad.optim.clipping import clip_grad_norm, clip_grads
from minigrad.optim.descent import SGD, Adam, AdamW, RMSprop
from minigrad.optim.lbfgs import LBFGS
from minigrad.optim.optimizer import Optimizer
from minigrad.optim.schedules import CosineDecay, ExponentialDecay, StepDecay

__all__ = [
    "LBFGS",
    "SGD",
    "Adam",
    "AdamW",
    "CosineDecay",
    "ExponentialDecay",
    "Optimizer",
    "RMSprop",
    "StepDecay",
    "clip_grad_norm",
    "clip_grads",
]
