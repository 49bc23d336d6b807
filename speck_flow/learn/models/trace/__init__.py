"""The trace network, which the `default` model uses."""
