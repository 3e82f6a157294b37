"""The primitives, and graphs of them."""
