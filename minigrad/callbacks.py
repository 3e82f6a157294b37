"""What can happen between epochs. Any function of `(epoch, logs)` is a callback too."""

from minigrad.pages.report import Report
from minigrad.training.callback_base import Callback
from minigrad.training.callbacks import Checkpoint, EarlyStopping, Every, ReduceOnPlateau, TensorBoard

__all__ = ["Callback", "Checkpoint", "EarlyStopping", "Every", "ReduceOnPlateau", "Report", "TensorBoard"]
