"""Accuracy metrics, data sets and score tables."""
