"""The torchrun process group. Without torchrun there is one process, of rank 0."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

import torch
from torch import distributed

from speck_flow.errors import UserError

T = TypeVar("T")
PROCESS_GROUP_TIMEOUT = timedelta(hours=6)  # ranks block while one of them fills a data cache


@contextmanager
def join_process_group() -> Iterator[None]:
    """Initialise the process group for the duration of the context, if under torchrun."""
    if not distributed.is_torchelastic_launched():
        yield
        return
    if torch.cuda.is_available():
        if _get_local_rank() >= (gpu_count := torch.cuda.device_count()):
            raise UserError(
                f"this machine has {gpu_count} GPUs", f"give torchrun --nproc-per-node={gpu_count}"
            )
        torch.cuda.set_device(select_device())
    distributed.init_process_group(
        "nccl" if torch.cuda.is_available() else "gloo", timeout=PROCESS_GROUP_TIMEOUT
    )
    try:
        yield
    finally:
        distributed.destroy_process_group()


def get_rank() -> int:
    """Return this process's global rank."""
    return distributed.get_rank() if distributed.is_initialized() else 0


def select_device() -> torch.device:
    """Return the GPU of this process's local rank, or the CPU if there is no GPU."""
    return (
        torch.device("cuda", _get_local_rank())
        if torch.cuda.is_available()
        else torch.device("cpu")
    )


def broadcast_from_rank_zero(function: Callable[[], T]) -> T:
    """Call `function` on rank 0 and return its result on all ranks, which may not share a disk."""
    if not distributed.is_initialized():
        return function()
    results = [function() if get_rank() == 0 else None]
    distributed.broadcast_object_list(results)
    return results[0]  # type: ignore[return-value]


def run_local_rank_zero_first(function: Callable[[], T]) -> T:
    """Call `function`, which fills a disk cache, on local rank 0 and then on all ranks."""
    if distributed.is_initialized():
        if _get_local_rank() == 0:
            function()
        distributed.barrier()
    return function()


def _get_local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))
