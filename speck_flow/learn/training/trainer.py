"""Truncated backpropagation through time, on one process or under torchrun, with checkpoints."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import trange

from speck_flow.errors import UserError
from speck_flow.learn.data.batch import Batch
from speck_flow.learn.network import Network, Prediction, State, detach_state
from speck_flow.learn.training import distributed
from speck_flow.learn.training.checkpoints import read_checkpoint, write_checkpoint
from speck_flow.learn.training.recipe import Recipe
from speck_flow.learn.training.tensorboard_logger import TensorBoardLogger

WARM_UP_STEPS = 30
VALIDATION_BATCHES = 10

Losses = dict[str, Tensor]


@dataclass(frozen=True)
class Task:
    """Factories of infinite batch iterators, and the loss function."""

    training: Callable[[np.random.Generator], Iterator[Batch]]
    validation: Callable[[np.random.Generator], Iterator[Batch]]
    loss: Callable[[Prediction, Batch], Losses]
    # Called with the network and the step, at step 0 and at each checkpoint; returns metrics.
    on_checkpoint: Callable[[Network, int], dict[str, float]] | None = None


def train(net: Network, task: Task, recipe: Recipe, directory: Path) -> None:
    """Train `net` in place, and leave it on the CPU.

    Args:
        net: The network.
        task: The data and the loss.
        recipe: The stage's settings.
        directory: Receives TensorBoard logs and `checkpoint.pt`, from which a later call resumes.
    """
    device, checkpoint = distributed.select_device(), directory / "checkpoint.pt"
    net.to(device)
    optimiser = net.optimiser(recipe.learning_rate)
    peak_learning_rates = [group["lr"] for group in optimiser.param_groups]
    first_step, is_rank_zero = 0, distributed.get_rank() == 0
    if saved := distributed.broadcast_from_rank_zero(lambda: read_checkpoint(checkpoint)):
        try:
            net.load_state_dict(saved["net"])
            optimiser.load_state_dict(saved["optimiser"])
        except (RuntimeError, ValueError, KeyError):
            raise UserError(
                f"{checkpoint} does not fit this network", "delete its directory to restart"
            ) from None
        first_step = saved["step"]
    elif is_rank_zero:
        _run_checkpoint_hook(net, task, directory, 0)
    wrapped_net: nn.Module = net
    if torch.distributed.is_initialized():
        wrapped_net = nn.parallel.DistributedDataParallel(net, find_unused_parameters=True)

    rng = np.random.default_rng([recipe.seed, first_step, distributed.get_rank()])
    progress = trange(
        first_step,
        recipe.steps,
        initial=first_step,
        total=recipe.steps,
        desc="training",
        disable=not is_rank_zero,
    )
    history = []
    for step, (_, _, losses) in zip(
        progress, _iter_losses(wrapped_net, task, task.training(rng)), strict=False
    ):
        optimiser.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        if not nn.utils.clip_grad_norm_(net.parameters(), recipe.gradient_clip).isfinite():
            raise UserError(f"training diverged at step {step}", "lower learning_rate")
        schedule_factor = min((step + 1) / WARM_UP_STEPS, 1.0, 1.5 * (1 - step / recipe.steps))
        for group, peak in zip(optimiser.param_groups, peak_learning_rates, strict=True):
            group["lr"] = peak * schedule_factor
        optimiser.step()

        history.append({name: loss.item() for name, loss in losses.items()})
        completed_steps = step + 1
        if completed_steps % recipe.checkpoint_steps == 0 or completed_steps == recipe.steps:
            if is_rank_zero:
                # Before the checkpoint is written, because a resumed run skips this step.
                scores = _run_checkpoint_hook(net, task, directory, completed_steps)
                states = {"net": net.state_dict(), "optimiser": optimiser.state_dict()}
                write_checkpoint({**states, "step": completed_steps}, checkpoint)
                means = _validate(net, task, history, directory, completed_steps)
                progress.set_postfix(scores or means)
            history = []
    net.cpu()


def _iter_losses(
    net: nn.Module, task: Task, batches: Iterable[Batch]
) -> Iterator[tuple[Batch, Prediction, Losses]]:
    state: State | None = None
    device = distributed.select_device()
    for batch in batches:
        batch = batch.to(device)
        prediction, state = net(batch.counts, detach_state(state, batch))
        yield batch, prediction, {**task.loss(prediction, batch), **prediction.penalties}


def _validate(
    net: Network, task: Task, history: list[dict[str, float]], directory: Path, step: int
) -> dict[str, float]:
    batches = islice(task.validation(np.random.default_rng(0)), VALIDATION_BATCHES)
    scores = []
    net.eval()
    with torch.no_grad(), TensorBoardLogger(directory, step) as logger:
        for batch, prediction, losses in _iter_losses(net, task, batches):
            scores.append({name: loss.item() for name, loss in losses.items()})
            last = prediction.flow_px, batch.truth_px
        logger.add_losses("training", history)
        logger.add_flow(*last)
        means = logger.add_losses("validation", scores)
    net.train()
    return means


def _run_checkpoint_hook(net: Network, task: Task, directory: Path, step: int) -> dict[str, float]:
    if task.on_checkpoint is None:
        return {}
    with TensorBoardLogger(directory, step) as logger:
        return logger.add_losses("review", [task.on_checkpoint(net, step)])
