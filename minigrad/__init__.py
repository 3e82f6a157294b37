"""Train small neural networks, fast."""

from minigrad import data as data
from minigrad.autodiff import *  # noqa: F403
from minigrad.autodiff import random as random

__version__ = "0.1.0"
