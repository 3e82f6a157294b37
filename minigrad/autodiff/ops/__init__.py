"""The ops, each beside its gradient."""
