"""Prepares the next batch on the CPU while the GPU processes the current one."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import torch

from speck_flow.learn.data.batch import Batch


def prefetch_batches(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Yield `batches` in order. With a GPU, a thread computes them one batch ahead."""
    if not torch.cuda.is_available():
        yield from batches
        return
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(next, batches, None)
        while (batch := future.result()) is not None:
            future = pool.submit(next, batches, None)
            yield batch
