"""Training data: simulated clips, recordings and batches."""
