"""The MVSEC protocol of LIF FireNet's authors and of the thesis. See docs/firenet.md."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
from tqdm import tqdm

from speck_flow.core.signals import count_events
from speck_flow.errors import UserError
from speck_flow.evaluation.firenet_scores import (
    GroundTruth,
    MeanErrors,
    Sample,
    compute_errors,
    sum_pool,
)
from speck_flow.evaluation.mvsec_truth import (
    HEIGHT_PX,
    WIDTH_PX,
    open_truth,
    require_increasing,
    translate_format_errors,
)
from speck_flow.events.options import ReadOptions
from speck_flow.events.pixels import to_speck_frame
from speck_flow.events.recording import open_recording
from speck_flow.events.timestamps import to_microseconds
from speck_flow.events.windowing import iter_windows_at_edges
from speck_flow.flow.firenet.description import FireNet

SEQUENCES = ("indoor_flying1", "indoor_flying2", "indoor_flying3", "outdoor_day1")
SPANS = {"dt1": 1, "dt4": 4}  # in grey frames
CROP_PX = 256
TOP_PX, LEFT_PX = (HEIGHT_PX - CROP_PX) // 2, (WIDTH_PX - CROP_PX) // 2
BONNET_ROW = 190  # outdoors, the car fills the image from here down, and the truth ignores it
HOT_WINDOW_FRACTION, HOT_AFTER_WINDOWS, MAX_HOT_PIXELS = 0.8, 5, 100

Scores = dict[str, MeanErrors]  # by span


@dataclass(frozen=True)
class MvsecSequence:
    """The event file and the ground-truth file of one sequence."""

    name: str
    data_path: Path
    truth_path: Path


def find_sequences(directory: Path, names: Sequence[str] = SEQUENCES) -> list[MvsecSequence]:
    """Find the sequences `names` in or below `directory`, and validate their file layout."""
    if not directory.is_dir():
        raise UserError(
            f"there is no directory {directory}", "give the one that holds MVSEC's files"
        )
    files = {path.name: path for path in sorted(directory.rglob("*_*.*"), reverse=True)}
    sequences = []
    for name in dict.fromkeys(names):
        data_path = files.get(f"{name}_data.hdf5")
        truth_path = files.get(f"{name}_gt_flow_dist.npz") or files.get(f"{name}_gt.hdf5")
        if not (data_path and truth_path):
            missing = (
                f"{name}_gt_flow_dist.npz or {name}_gt.hdf5" if data_path else f"{name}_data.hdf5"
            )
            raise UserError(f"{directory} holds no {missing}", "download it, or change --sequences")
        sequences.append(MvsecSequence(name, data_path, truth_path))
        with open_truth(truth_path) as maps:
            _read_frame_times_s(data_path, maps.t_s)
    return sequences


def score_mvsec(
    nets: Sequence[FireNet], sequences: Sequence[MvsecSequence], resolution: int
) -> list[dict[str, Scores]]:
    """Return each network's errors by sequence name, and their average as "mean".

    Args:
        nets: The networks.
        sequences: The sequences to score on.
        resolution: Side of the image after pooling the central 256x256 crop.
    """
    pool_px = CROP_PX // resolution
    results: list[dict[str, Scores]] = [{} for _ in nets]
    for sequence in sequences:
        errors = compute_errors(nets, [iter_mvsec_samples(sequence, pool_px)], pool_px)
        for result, span_errors in zip(results, errors, strict=True):
            if span_errors.keys() != SPANS.keys():
                raise UserError(
                    f"{sequence.data_path} has no events where the truth is known",
                    f"check that it belongs with {sequence.truth_path}",
                )
            result[sequence.name] = span_errors
    for result in results:
        result["mean"] = {
            span: MeanErrors.average(scores[span] for scores in result.values()) for span in SPANS
        }
    return results


def iter_mvsec_samples(sequence: MvsecSequence, pool_px: int) -> Iterator[Sample]:
    """Yield one sample per grey frame of `sequence`, pooled by `pool_px`.

    Each has "dt1" ground truth, and every fourth also "dt4", over the last four frames.
    """
    read_options = ReadOptions(sensor_size=(WIDTH_PX, HEIGHT_PX), topic="davis/left/events")
    chunks = open_recording(sequence.data_path, read_options).chunks()
    cropped = (to_speck_frame(chunk, WIDTH_PX, HEIGHT_PX, False, CROP_PX) for chunk in chunks)
    row_count = BONNET_ROW - TOP_PX if sequence.name.startswith("outdoor") else CROP_PX
    hot_pixels = HotPixelFilter()
    with open_truth(sequence.truth_path) as maps:
        t_s = _read_frame_times_s(sequence.data_path, maps.t_s)
        windows = iter_windows_at_edges(cropped, to_microseconds(t_s, "s"))
        progress = tqdm(windows, sequence.name, len(t_s) - 1, unit="frame", disable=None)
        for end, window in enumerate(progress, 1):
            truths = {}
            for span, frame_count in SPANS.items():
                if end % frame_count == 0:
                    since_s, until_s = t_s[end - frame_count], t_s[end]
                    step_count = (until_s - since_s) / (until_s - t_s[end - 1])
                    truths[span] = GroundTruth(
                        *_pool_truth(maps.integrate_flow(since_s, until_s), row_count, pool_px),
                        step_count,
                    )
            counts = hot_pixels.filter_counts(count_events(window.events, CROP_PX))
            yield Sample(sum_pool(counts, pool_px), truths)


class HotPixelFilter:
    """Removes pixels that have fired in nearly every window so far."""

    def __init__(self) -> None:
        self._window_count = 0
        self._fired_counts = np.zeros((CROP_PX, CROP_PX), int)

    def filter_counts(self, counts: np.ndarray) -> np.ndarray:
        """Return one window's `counts` (2, 256, 256) with the hot pixels set to zero."""
        self._window_count += 1
        self._fired_counts += counts.any(axis=0)
        if self._window_count <= HOT_AFTER_WINDOWS:
            return counts
        hot = np.flatnonzero(self._fired_counts > HOT_WINDOW_FRACTION * self._window_count)
        hottest = hot[np.argsort(-self._fired_counts.flat[hot], kind="stable")[:MAX_HOT_PIXELS]]
        filtered = counts.copy()
        filtered.reshape(2, -1)[:, hottest] = 0
        return filtered


def _pool_truth(flow_px: np.ndarray, row_count: int, pool_px: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the crop's mean flow over the valid pixels of each square, and its valid mask."""
    crop_px = flow_px[:, TOP_PX : TOP_PX + CROP_PX, LEFT_PX : LEFT_PX + CROP_PX].copy()
    crop_px[:, row_count:] = 0
    valid_counts = sum_pool((crop_px[0] != 0) | (crop_px[1] != 0), pool_px)
    mean_px = sum_pool(crop_px, pool_px) / valid_counts.clip(min=1)
    return mean_px, mean_px.any(axis=0)


def _read_frame_times_s(data_path: Path, truth_t_s: np.ndarray) -> np.ndarray:
    with translate_format_errors(data_path), h5py.File(data_path) as file:
        t_s = require_increasing(file["davis/left/image_raw_ts"][:])
    t_s = t_s[(truth_t_s[0] <= t_s) & (t_s <= truth_t_s[-1])]
    if len(t_s) <= max(SPANS.values()):
        raise UserError(
            f"the truth covers under five frames of {data_path}",
            "give this sequence's ground truth",
        )
    return t_s
