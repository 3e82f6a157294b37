"""Train small neural networks, fast."""

from minigrad import data as data
from minigrad import losses as losses
from minigrad import metrics as metrics
from minigrad import nn as nn
from minigrad import optim as optim
from minigrad.autodiff import *  # noqa: F403
from minigrad.autodiff import random as random

__version__ = "0.1.0"
