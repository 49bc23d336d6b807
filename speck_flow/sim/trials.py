"""The four motions on which a model's accuracy for flight is evaluated."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from speck_flow.core.signals import WINDOW_US
from speck_flow.events.windowing import Window
from speck_flow.sim.camera import PixelParameters
from speck_flow.sim.clips import Clip, build_camera_path, sample_random_trajectory
from speck_flow.sim.floor import make_floor
from speck_flow.sim.scene import Scene

CASES = {
    "peaks": "peaks of 650 px/s",
    "hover": "hover, 10 px/s",
    "steady": "steady 800 px/s",
    "still": "still, flickering",
}
WARM_UP_WINDOWS = 30  # not scored
FLICKERING = PixelParameters(noise_hz=1.0, flicker=0.15)


@dataclass(frozen=True)
class Trial:
    """One motion `case` of `CASES`, over the pattern `floor`."""

    case: str
    floor: str
    seed: int

    def render_windows(self) -> Iterator[tuple[Window, np.ndarray]]:
        """Yield each window and its ground-truth flow in px per window (2, 16, 16)."""
        rng = np.random.default_rng([9, self.seed])
        views = build_camera_path(rng, self._sample_flow_px_s(rng))
        sensor = FLICKERING if self.case == "still" else PixelParameters()
        clip = Clip(Scene(make_floor(self.floor, rng), 0.006), sensor, views)
        for t_us, events, truth_px in clip.render_windows(rng):
            yield Window(events, t_us - WINDOW_US, t_us), truth_px

    def _sample_flow_px_s(self, rng: np.random.Generator) -> np.ndarray:
        path = sample_random_trajectory(rng, 600, 2, 0.5)
        speed = np.linalg.norm(path, axis=1)
        return {
            "peaks": path * 650 / speed.max(),
            "hover": path * 10 / speed.mean(),
            "steady": np.tile([640.0, 480.0], (100, 1)),
            "still": 0 * path[:300],
        }[self.case]


def compute_flight_error(case: str, flow_px_s: np.ndarray, truth_px_s: np.ndarray) -> float:
    """Return the error of `flow_px_s` against `truth_px_s`, both (window, 2).

    It is the mean error over the mean speed, or the bias in px/s if `case` is "still".
    """
    error_px_s = flow_px_s - truth_px_s
    if case == "still":
        return float(np.linalg.norm(error_px_s.mean(axis=0)))
    return float(np.hypot(*error_px_s.T).mean() / np.hypot(*truth_px_s.T).mean())
