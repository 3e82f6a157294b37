"""Train small neural networks, fast."""

from minigrad import data as data
from minigrad import losses as losses
from minigrad import metrics as metrics
from minigrad import nn as nn
from minigrad import optim as optim
from minigrad.autodiff import *  # noqa: F403
from minigrad.autodiff import random as random
from minigrad.compiler.jit import jit as jit
from minigrad.compiler.recording import EagerWarning as EagerWarning
from minigrad.training.predict import predict as predict

__version__ = "0.1.0"
