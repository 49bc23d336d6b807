"""Comparison of the Speck's flow and the position estimate with references."""
