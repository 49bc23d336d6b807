"""Conversion, evaluation and sweeps of trained networks."""
