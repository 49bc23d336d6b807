"""The networks of the Speck paper."""
