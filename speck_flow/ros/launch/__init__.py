"""Descriptions of the node graphs, and their launchers."""
