"""Deterministic replay of a flight log or an event recording."""
