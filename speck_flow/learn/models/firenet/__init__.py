"""The spiking FireNet."""
