"""Trains and scores FireNet variants in worker processes."""

import hashlib
import json
import multiprocessing
import os
import signal
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import redirect_stderr
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from speck_flow.core.files import write_atomically
from speck_flow.errors import UserError
from speck_flow.evaluation.firenet_scores import iter_calibration_counts
from speck_flow.evaluation.mvsec import MvsecSequence
from speck_flow.evaluation.variants import Result, Variant, measure_variant
from speck_flow.flow.firenet.description import FloatFireNet
from speck_flow.flow.firenet.quantization import quantize_firenet
from speck_flow.flow.model import load_model, save_model
from speck_flow.learn.data.clip_dataset import ensure_simulated_clips
from speck_flow.learn.data.event_store import compute_fingerprint, compute_reader_version
from speck_flow.learn.models.firenet.network import FireNet, FireNetOptions
from speck_flow.learn.source_digest import compute_source_digest
from speck_flow.learn.training.recipe import apply_overrides, expand_stages
from speck_flow.learn.training.recipe_runner import compute_training_version, run_recipe
from speck_flow.learn.training.stage import Stage


def run_sweep(
    settings: Mapping[str, Any],
    variants: Sequence[Variant],
    mvsec_sequences: Sequence[MvsecSequence],
    output_directory: Path,
    work_directory: Path,
    job_count: int,
) -> list[Result]:
    """Return a float32 and an int8 result for each variant, reusing cached models and scores.

    Args:
        settings: A FireNet recipe.
        variants: The network sizes to train.
        mvsec_sequences: The test set. If empty, the simulator's test floors are used.
        output_directory: Receives models, logs and scores under `variants/`.
        work_directory: Holds cached data and checkpoints.
        job_count: Maximum number of worker processes.
    """
    if settings.get("network") != "firenet" or "start_from" in settings:
        raise UserError("a sweep trains FireNets from scratch", "give a recipe like firenet-sweep")
    recipes = {variant: apply_overrides(settings, variant._asdict()) for variant in variants}
    stages = [
        Stage.from_settings(values, FireNetOptions, {}, is_fine_tuning=index > 0)
        for recipe in recipes.values()
        for index, values in enumerate(expand_stages(_drop_key(recipe, "network")))
    ]
    if any(stage.options.quantised != "none" for stage in stages):
        raise UserError("a sweep quantises each variant itself", "remove quantised from the recipe")
    fingerprints = sorted(
        {repr(compute_fingerprint(path)) for stage in stages for path in stage.recordings}
    )
    version = compute_training_version(FireNet), compute_source_digest(__name__)
    if fingerprints:
        fingerprints.append(compute_reader_version())
    test_set_key = [
        (sequence.name, sequence.data_path.stat().st_size, sequence.truth_path.stat().st_size)
        for sequence in mvsec_sequences
    ]
    (output_directory / "variants").mkdir(parents=True, exist_ok=True)
    stems = {
        variant: output_directory
        / "variants"
        / f"{variant}-{_compute_digest(recipes[variant], fingerprints, version)}"
        for variant in variants
    }
    score_paths = {
        variant: stem.with_suffix(f".{_compute_digest(test_set_key)}.json")
        for variant, stem in stems.items()
    }

    if missing := [variant for variant in variants if not score_paths[variant].exists()]:
        for recipe in {stage.recipe for stage in stages if not stage.recordings}:
            ensure_simulated_clips(
                work_directory, recipe.clips, recipe.windows, recipe.clip_seed
            )  # for all workers
        tasks = [
            (
                variant,
                recipes[variant],
                mvsec_sequences,
                stems[variant],
                score_paths[variant],
                work_directory,
            )
            for variant in missing
        ]
        _run_in_parallel(tasks, min(job_count, len(tasks)))
    return [
        result for variant in variants for result in _read_results(score_paths[variant], variant)
    ]


def _run_in_parallel(tasks: list[tuple], job_count: int) -> None:
    thread_count = min(torch.get_num_threads(), max((os.cpu_count() or 1) // job_count, 1))
    context = multiprocessing.get_context("spawn")
    parent_pipe, write_end = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(job_count, context, _initialize_worker, (thread_count, parent_pipe))
    try:
        futures = [pool.submit(_train_and_score, *task) for task in tasks]
        for future in tqdm(as_completed(futures), "sweeping", len(futures), unit="variant"):
            future.result()
    except BrokenProcessPool:
        raise UserError(
            "a variant's process was killed, perhaps for memory", "run again with fewer --jobs"
        ) from None
    finally:
        write_end.close()
        pool.shutdown(cancel_futures=True)


def _initialize_worker(thread_count: int, parent_pipe: Connection) -> None:
    """Make the worker exit when `parent_pipe` closes, so that it cannot outlive the sweep."""

    def exit_on_pipe_close() -> None:
        parent_pipe.poll(None)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_on_pipe_close, daemon=True).start()
    tqdm.set_lock(threading.RLock())  # the default is a semaphore, which os._exit leaks
    torch.set_num_threads(thread_count)


def _train_and_score(
    variant: Variant,
    settings: Mapping[str, Any],
    mvsec_sequences: Sequence[MvsecSequence],
    stem: Path,
    score_path: Path,
    work_directory: Path,
) -> None:
    torch.set_flush_denormal(True)
    path = stem.with_suffix(".npz")
    with stem.with_suffix(".log").open("a") as log, redirect_stderr(log):
        try:
            if not path.exists():
                save_model(run_recipe(settings, work_directory), path)
            model = load_model(path)
            net = model.firenet
            assert isinstance(net, FloatFireNet)
            quantized_net = quantize_firenet(net, iter_calibration_counts(net.pool_px))
            save_model(replace(model, firenet=quantized_net), stem.with_suffix(".int8.npz"))
            results = measure_variant(variant, net, quantized_net, mvsec_sequences)
        except UserError as error:
            raise UserError(f"{variant}: {error.cause}", error.remedy) from None
    with write_atomically(score_path) as temporary_path:
        temporary_path.write_text(
            json.dumps([_drop_key(result._asdict(), "variant") for result in results])
        )


def _read_results(path: Path, variant: Variant) -> list[Result]:
    try:
        return [Result(variant, **record) for record in json.loads(path.read_text())]
    except (TypeError, ValueError):
        raise UserError(f"{path} is damaged", "delete it to score that variant again") from None


def _drop_key(values: Mapping[str, Any], name: str) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key != name}


def _compute_digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:8]
