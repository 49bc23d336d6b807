"""The workloads and baselines that `speck-flow bench` times."""
