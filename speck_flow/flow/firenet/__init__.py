"""Spiking FireNet without torch: data structures, inference, quantisation and costs."""
