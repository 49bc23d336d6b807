"""Offline analysis of flights and flow: replay, reports, sensor comparison and metrics."""
