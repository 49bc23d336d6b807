"""Networks and their training, in torch."""
