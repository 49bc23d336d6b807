"""FireNet's flow errors at pixels with events, at its own resolution, as in the thesis."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from speck_flow.analysis.metrics import FlowErrors
from speck_flow.core.signals import SENSOR_PX, count_events
from speck_flow.flow.firenet.description import FireNet
from speck_flow.flow.firenet.engine import FireNetEngine
from speck_flow.sim.camera import PixelParameters
from speck_flow.sim.clips import (
    CELLS,
    Clip,
    build_camera_path,
    sample_random_trajectory,
    sample_training_clip,
)
from speck_flow.sim.floor import TEST_FLOORS, make_floor
from speck_flow.sim.scene import Scene

TEST_SPEEDS_PX_S = (30, 100, 300)
CLIP_WINDOWS, WARM_UP_WINDOWS = 120, 20
CALIBRATION_CLIPS = 16

RenderedClip = list[tuple[np.ndarray, np.ndarray]]  # each window's counts, and its flow on cells


class GroundTruth(NamedTuple):
    """The true displacement over one span."""

    flow_px: np.ndarray  # (2, row, column), in the camera's pixels
    valid_mask: np.ndarray | bool  # (row, column)
    step_count: float = 1.0  # its duration, in multiples of the network's last step


class Sample(NamedTuple):
    """One network input and the ground truth that its output is scored against."""

    counts: np.ndarray  # ((OFF, ON), row, column), already pooled
    truths: Mapping[str, GroundTruth]  # by span name, such as "dt1"


class MeanErrors(NamedTuple):
    """Means over equally weighted frames. The field names are JSON keys."""

    aee_px: float
    aae_rad: float
    outliers: float  # fraction of pixels

    @classmethod
    def average(cls, parts: Iterable[Sequence[Any]]) -> "MeanErrors":
        return cls(*np.mean(list(parts), axis=0).tolist())


def compute_errors(
    nets: Sequence[FireNet], sequences: Iterable[Iterable[Sample]], pool_px: int
) -> list[dict[str, MeanErrors]]:
    """Return each network's mean errors by span name.

    Args:
        nets: The networks. Their state is reset for each sequence.
        sequences: The samples of each sequence.
        pool_px: Side of one pixel of the samples' counts, in camera pixels.
    """
    frames: list[dict[str, list]] = [defaultdict(list) for _ in nets]
    for sequence in sequences:
        engines: list[FireNetEngine] = []
        for counts, truths in sequence:
            engines = engines or [FireNetEngine(net, counts.shape[-1]) for net in nets]
            event_mask = counts.sum(axis=0) > 0
            for net, engine, net_frames in zip(nets, engines, frames, strict=True):
                flow_px = engine.step(counts) * (pool_px / net.pool_px)
                for name, truth in truths.items():
                    frame = FlowErrors()
                    frame.add(
                        flow_px * truth.step_count, truth.flow_px, event_mask & truth.valid_mask
                    )
                    if frame.pixel_count:
                        net_frames[name].append(
                            (frame.aee_px, frame.aae_rad, frame.outlier_fraction)
                        )
    return [
        {name: MeanErrors.average(values) for name, values in net_frames.items()}
        for net_frames in frames
    ]


def compute_simulated_errors(nets: Sequence[FireNet]) -> list[MeanErrors]:
    """Return the errors of `nets`, which must have the same `pool_px`, on the test floors."""
    pool_px = nets[0].pool_px
    return [
        errors["dt1"] for errors in compute_errors(nets, iter_simulated_samples(pool_px), pool_px)
    ]


def iter_simulated_samples(pool_px: int) -> Iterator[list[Sample]]:
    """Yield the samples of each test clip, with counts summed over squares of `pool_px`."""
    repeats = SENSOR_PX // CELLS // pool_px
    for clip in _render_test_clips():
        samples = []
        for index, (counts, cells_px) in enumerate(clip):
            truth = GroundTruth(cells_px.repeat(repeats, 1).repeat(repeats, 2), True)
            samples.append(
                Sample(
                    sum_pool(counts, pool_px), {"dt1": truth} if index >= WARM_UP_WINDOWS else {}
                )
            )
        yield samples


def iter_calibration_counts(pool_px: int) -> Iterator[Iterator[np.ndarray]]:
    """Yield the counts of clips from the training distribution, pooled by `pool_px`."""
    for clip in _render_calibration_clips():
        yield (sum_pool(counts, pool_px) for counts, _ in clip)


def sum_pool(images: np.ndarray, pool_px: int) -> np.ndarray:
    """Sum `images` (..., row, column) over squares of side `pool_px`."""
    *leading_shape, rows, columns = images.shape
    bands = images.reshape(*leading_shape, rows // pool_px, pool_px, columns).sum(axis=-2)
    return bands.reshape(*leading_shape, rows // pool_px, -1, pool_px).sum(axis=-1)


@cache
def _render_calibration_clips() -> list[RenderedClip]:
    rngs = [np.random.default_rng([6, index]) for index in range(CALIBRATION_CLIPS)]
    return [_render_clip(sample_training_clip(rng, CLIP_WINDOWS), rng) for rng in rngs]


@cache
def _render_test_clips() -> list[RenderedClip]:
    clips = []
    for index, floor in enumerate(TEST_FLOORS):
        rng = np.random.default_rng([7, index])
        scene = Scene(make_floor(floor, rng), 0.006)
        for speed_px_s in TEST_SPEEDS_PX_S:
            path = sample_random_trajectory(rng, CLIP_WINDOWS, 2, 0.5)
            path *= speed_px_s / np.linalg.norm(path, axis=1).mean()
            roll_rad_s = (
                sample_random_trajectory(rng, CLIP_WINDOWS, 1, 0.5)[:, 0] * speed_px_s / SENSOR_PX
            )
            clip = Clip(
                scene, PixelParameters(), build_camera_path(rng, path, roll_rad_s=roll_rad_s)
            )
            clips.append(_render_clip(clip, rng))
    return clips


def _render_clip(clip: Clip, rng: np.random.Generator) -> RenderedClip:
    return [
        (count_events(events).clip(max=255).astype(np.uint8), flow_px)
        for _, events, flow_px in clip.render_windows(rng)
    ]
