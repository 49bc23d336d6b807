"""Optical flow from spike counts: model file, estimator, drift estimator and reducer."""
