"""Train small neural networks, fast."""

__version__ = "0.1.0"
