"""Tracing, and turning traces into machine code."""
