"""Runs the stages of a recipe and returns the trained model."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, replace
from functools import partial
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch

from speck_flow.core.signals import SENSOR_PX
from speck_flow.flow.model import Model, load_model
from speck_flow.learn.data.batch import Batch
from speck_flow.learn.data.clip_batches import iter_clip_batches
from speck_flow.learn.data.clip_dataset import ensure_simulated_clips
from speck_flow.learn.data.event_store import (
    compute_fingerprint,
    compute_reader_version,
    open_event_store,
)
from speck_flow.learn.data.prefetch import prefetch_batches
from speck_flow.learn.data.recorded_batches import Segment, iter_recorded_batches, split_segments
from speck_flow.learn.data.simulated_recordings import ensure_simulated_recordings
from speck_flow.learn.network import Network
from speck_flow.learn.networks import get_network_class, import_recipe_network
from speck_flow.learn.source_digest import compute_class_digest, compute_source_digest
from speck_flow.learn.training import distributed
from speck_flow.learn.training.checkpoint_selector import CheckpointSelector
from speck_flow.learn.training.recipe import Recipe, expand_stages
from speck_flow.learn.training.self_supervision import (
    add_teacher_targets,
    append_rehearsal_rows,
    compute_self_supervised_loss,
)
from speck_flow.learn.training.stage import Stage
from speck_flow.learn.training.trainer import Task, train
from speck_flow.learn.training.true_error import compute_true_error

TRUE_ERROR_BATCHES = 20


def run_recipe(settings: Mapping[str, Any], work_directory: Path) -> Model:
    """Train each stage from the previous stage's model, and the first from `start_from` if set.

    Args:
        settings: The recipe's keys and values.
        work_directory: Holds cached data, logs and checkpoints. Stages that have a checkpoint there
            are resumed, not repeated.
    """
    shared = dict(settings)
    initial_model = shared.pop("start_from", None)
    model = load_model(str(initial_model)) if initial_model else None
    import_recipe_network(settings, model)
    inherited_card = model.card if model else {}
    name = shared.pop("network", inherited_card.get("network", "trace"))
    network_class = get_network_class(name)
    options = inherited_card.get("options", {}) if name == inherited_card.get("network") else {}
    stages: list[Stage] = []
    for values in expand_stages(shared):
        is_fine_tuning = bool(model) or not all(earlier.recordings for earlier in stages)
        stages.append(Stage.from_settings(values, network_class.Options, options, is_fine_tuning))
    # A checkpoint is resumed only if the code, the initial weights and all stages so far match.
    lineage = hashlib.sha256(compute_training_version(network_class).encode())
    for weight in model.weights.values() if model else ():
        lineage.update(weight.tobytes())
    for stage in stages:
        fingerprints = [compute_fingerprint(recording) for recording in stage.recordings]
        resolved = stage.recipe, asdict(stage.options), stage.read_options, fingerprints
        lineage.update(repr((resolved, fingerprints and compute_reader_version())).encode())
        torch.manual_seed(stage.recipe.seed)
        net = network_class(stage.options)
        if model:
            net.start_from(model)
        directory = work_directory / f"{name}-{lineage.hexdigest()[:10]}"
        card = {
            "network": name,
            "options": asdict(stage.options),
            "recipe": _strip_directories(settings),
        }
        if stage.recordings:
            card["held_out"] = _train_on_recordings(net, stage, work_directory, directory)
        else:
            is_labelled = not stage.recipe.self_supervised
            make_task = _make_supervised_task if is_labelled else _make_self_supervised_task
            train(net, make_task(net, stage.recipe, work_directory), stage.recipe, directory)
        model = net.to_model(card)
    assert model is not None
    return model


def compute_training_version(network_class: type[Network]) -> str:
    """Hash the source of `network_class`, the trainer, the losses and the clip simulator."""
    return compute_source_digest(__name__) + compute_class_digest(network_class)


def _strip_directories(value: Any) -> Any:
    """Reduce paths to file names, so that a model card does not reveal the user's directories."""
    if isinstance(value, Mapping):
        return {name: v if name == "topic" else _strip_directories(v) for name, v in value.items()}
    if isinstance(value, list):
        return [_strip_directories(item) for item in value]
    return PurePath(value).name if isinstance(value, str) else value


def _ensure_clips(recipe: Recipe, work_directory: Path) -> list[Path]:
    return distributed.run_local_rank_zero_first(
        lambda: ensure_simulated_clips(
            work_directory, recipe.clips, recipe.windows, recipe.clip_seed
        )
    )


def _make_supervised_task(net: Network, recipe: Recipe, work_directory: Path) -> Task:
    paths = _ensure_clips(recipe, work_directory)
    held_out_count = _count_held_out_clips(recipe)
    iter_training = partial(iter_clip_batches, paths[held_out_count:], recipe, net.pool_px)
    return Task(
        lambda rng: prefetch_batches(iter_training(rng)),
        partial(iter_clip_batches, paths[:held_out_count], recipe, net.pool_px),
        net.supervised_loss,
    )


def _make_self_supervised_task(net: Network, recipe: Recipe, work_directory: Path) -> Task:
    """Train on the clips' events. The held-out clips' flow is used only for the logged error."""
    held_out_count = _count_held_out_clips(recipe)
    clip_settings = recipe.windows, recipe.clip_seed
    range_px_s = recipe.slowest_px_s, recipe.fastest_px_s

    def make_batch_factory(indices: range) -> Callable[[np.random.Generator], Iterator[Batch]]:
        stores = distributed.run_local_rank_zero_first(
            lambda: ensure_simulated_recordings(work_directory, indices, *clip_settings, range_px_s)
        )
        segments = [Segment(store, 0, recipe.windows) for store in stores]
        return lambda rng: prefetch_batches(
            iter_recorded_batches(segments, recipe, SENSOR_PX, net.pool_px, rng)
        )

    labelled_paths = distributed.run_local_rank_zero_first(
        lambda: ensure_simulated_clips(work_directory, held_out_count, *clip_settings)
    )

    def score_checkpoint(net: Network, _: int) -> dict[str, float]:
        batches = iter_clip_batches(labelled_paths, recipe, net.pool_px, np.random.default_rng(0))
        return compute_true_error(net, islice(batches, TRUE_ERROR_BATCHES))

    return Task(
        make_batch_factory(range(held_out_count, recipe.clips)),
        make_batch_factory(range(held_out_count)),
        partial(compute_self_supervised_loss, recipe, net.pool_px),
        score_checkpoint,
    )


def _count_held_out_clips(recipe: Recipe) -> int:
    return max(round(recipe.validation * recipe.clips), 1)


def _train_on_recordings(
    net: Network, stage: Stage, work_directory: Path, directory: Path
) -> dict[str, Any]:
    """Train `net`, load the selected checkpoint into it, and return that checkpoint's scores."""
    recipe = stage.recipe
    open_store = partial(
        open_event_store,
        work_directory,
        options=stage.read_options,
        side_px=net.side_px,
        window_events=recipe.window_events,
    )
    stores = distributed.run_local_rank_zero_first(
        lambda: [open_store(path) for path in stage.recordings]
    )
    training, held_out = split_segments(stores, recipe)
    clips = _ensure_clips(recipe, work_directory) if recipe.rehearsal else []
    teacher = deepcopy(net) if recipe.distillation else None

    def iter_batches(segments: Sequence[Segment], rng: np.random.Generator) -> Iterator[Batch]:
        stream = iter_recorded_batches(segments, recipe, net.side_px, net.pool_px, rng)
        if clips:
            crop_px = min(recipe.crop_px, net.side_px)
            rehearsal_recipe = replace(recipe, batch=recipe.rehearsal, crop_px=crop_px)
            stream = append_rehearsal_rows(
                stream, iter_clip_batches(clips, rehearsal_recipe, net.pool_px, rng)
            )
        stream = prefetch_batches(stream)
        return add_teacher_targets(teacher, stream) if teacher else stream

    selector = CheckpointSelector(net, held_out, recipe, directory)
    loss = partial(compute_self_supervised_loss, recipe, net.pool_px)
    task = Task(
        partial(iter_batches, training), partial(iter_batches, held_out), loss, selector.update
    )
    train(net, task, recipe, directory)
    selection = distributed.broadcast_from_rank_zero(selector.load_selection)
    net.load_state_dict(selection.pop("net"))
    return selection
