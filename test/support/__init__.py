"""Fakes, harnesses and file generators for the tests and benchmarks."""
