"""The live page of `speck-flow view`."""
