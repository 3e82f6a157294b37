"""The `"strict"` device: array-api-strict, which offers the Python array API standard and nothing more."""

import array_api_strict
import numpy as np

from minigrad.backends import PRIMITIVES, Backend


class StrictBackend(Backend):
    def __init__(self) -> None:
        super().__init__(array_api_strict)
        # This library computes with NumPy, which warns of NaN and overflow. To minigrad those are values.
        for primitive in PRIMITIVES:
            setattr(self, primitive, np.errstate(all="ignore")(getattr(self, primitive)))
