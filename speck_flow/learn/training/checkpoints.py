"""Checkpoint files: written atomically, and loaded without executing code."""

import pickle
from pathlib import Path
from typing import Any

import torch

from speck_flow.core.files import write_atomically
from speck_flow.errors import UserError


def read_checkpoint(path: Path) -> dict[str, Any] | None:
    """Load the checkpoint at `path` onto the CPU, or return None if there is none."""
    if not path.exists():
        return None
    try:
        return torch.load(path, "cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
        raise UserError(
            f"{path} is damaged", "delete its directory to restart that stage"
        ) from None


def write_checkpoint(content: dict[str, Any], path: Path) -> None:
    """Write `content` to `path` atomically, creating its directory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        torch.save(content, temporary_path)
