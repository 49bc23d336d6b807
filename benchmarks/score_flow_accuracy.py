"""Measure each model's relative endpoint error on recordings with a known global motion.

Usage: python -m benchmarks.score_flow_accuracy DIRECTORY [--model NAME ...]

Every .npz file in DIRECTORY is one recording with these arrays:

    t, x, y, p     events in time order, with t in microseconds from the start
    width, height  the sensor's size in pixels
    ref_t          sample times (N) of the reference, on the events' clock
    ref_uvw        the reference (N, 3): u and v in px/s at the sensor's centre, clockwise deg/s

Each event samples the estimated and the reference flow at its own pixel and time. The result is
sum |estimate - reference| / sum |reference| over the events in the model's field of view, so an
estimator that always outputs zero scores 1.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

from speck_flow import estimate_flow, load_model
from speck_flow.core.signals import SENSOR_PX
from speck_flow.errors import UserError

SHIPPED_MODELS = ("default", "paper", "firenet")
SETTLING_TIME_US = 300_000  # excluded, because a recurrent model starts from zero state


def load_reference_samples(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each scored event's time, flat pixel index in the crop, and reference flow u + iv."""
    with np.load(path) as archive:
        t_us, x, y = (archive[name].astype(np.int64) for name in ("t", "x", "y"))
        width, height = int(archive["width"]), int(archive["height"])
        reference_t_us, reference_motion = archive["ref_t"], archive["ref_uvw"]
    crop_yx = np.array([y - (height - SENSOR_PX) // 2, x - (width - SENSOR_PX) // 2])
    mask = ((crop_yx >= 0) & (crop_yx < SENSOR_PX)).all(axis=0)
    mask &= (t_us > SETTLING_TIME_US) & (t_us < reference_t_us[-1])
    t_us = t_us[mask]
    position_px = (x + 1j * y)[mask] - complex(width - 1, height - 1) / 2
    translation_px_s = np.interp(t_us, reference_t_us, reference_motion[:, :2] @ [1, 1j])
    roll_rad_s = np.interp(t_us, reference_t_us, np.deg2rad(reference_motion[:, 2]))
    pixel_index = np.ravel_multi_index(tuple(crop_yx[:, mask]), (SENSOR_PX, SENSOR_PX))
    return t_us, pixel_index, translation_px_s + 1j * roll_rad_s * position_px


def score_recording(path: Path, model_name: str) -> float:
    """Return the relative endpoint error of the model `model_name` on the recording at `path`."""
    t_us, pixel_index, reference_px_s = load_reference_samples(path)
    if not reference_px_s.any():
        raise UserError(f"{path} has no scored event with motion", "give a longer recording")
    error_sum_px_s, start = 0.0, 0
    for estimate in estimate_flow(path, load_model(model_name), provider="cpu"):
        stop = int(np.searchsorted(t_us, estimate.t_us))
        u, v = estimate.dense_flow_px_s.reshape(2, -1)[:, pixel_index[start:stop]]
        error_sum_px_s += np.abs(u + 1j * v - reference_px_s[start:stop]).sum()
        start = stop
    return float(error_sum_px_s / np.abs(reference_px_s).sum())


def score_directory(directory: Path, model_name: str) -> dict[str, float]:
    """Return the score of the model `model_name` on each recording in `directory`, by name."""
    paths = sorted(directory.glob("*.npz"))
    if not paths:
        raise UserError(f"{directory} has no .npz file", "give a directory of recordings")
    return {path.stem: score_recording(path, model_name) for path in paths}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", type=Path)
    parser.add_argument("--model", nargs="+", default=SHIPPED_MODELS, help="names or model files")
    args = parser.parse_args(argv)
    for model_name in args.model:
        scores = score_directory(args.directory, model_name)
        for name, score in [*scores.items(), ("mean", np.mean(list(scores.values())))]:
            print(f"{model_name:10} {name:20} {score:.3f}")


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(str(error))
