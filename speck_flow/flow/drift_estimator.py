"""Estimates the drift of integrated flow against a long-term gradient map of the floor.

An event frame, the signed event counts over a short displacement, equals the floor's gradient
times that displacement. Each frame is first aligned with the map's prediction, which measures the
drift, and then added to the map. Positions are complex numbers x + iy, in cells of the 64x64 event
frame, relative to its centre.
"""

import numpy as np

from speck_flow.core.signals import SENSOR_PX
from speck_flow.flow.gradient_map import IMAGE_SIDE, MAP_SIDE, add_event_frame, create_gradient_map

CELL_PX = SENSOR_PX / IMAGE_SIDE
# Tuned in simulation.
FRAME_DISPLACEMENT_RANGE_CELLS = (1.0, 5.0)  # noise dominates below it, motion blur above
FRAME_WINDOW_COUNT_RANGE = (3, 200)
RECENTER_THRESHOLD_CELLS = 16
MAX_ZOOM = 1.25


class DriftEstimator:
    """Accumulates the difference between integrated flow and the floor's measured motion.

    Attributes:
        drift_px: Integrated flow minus measured displacement since construction, as x + iy.
        drift_zoom: The same for zoom, which is half the integral of the divergence.
    """

    def __init__(self) -> None:
        self.drift_px = 0j
        self.drift_zoom = 0.0
        self._gradient_map = create_gradient_map()
        self._has_map_data = False
        self._event_frame = np.zeros((IMAGE_SIDE, IMAGE_SIDE), np.float32)
        self.reset()
        # Trigger JIT compilation before flight.
        add_event_frame(
            create_gradient_map(), self._event_frame, self._frame_start_pose, self._pose
        )

    def reset(self) -> None:
        """Clear the map and the pose. The accumulated drift is kept."""
        if self._has_map_data:  # fast flight resets on every window
            self._gradient_map[:] = 0
        self._has_map_data = False
        self._pose = 1 + 0j, 0j  # image position x is pose[0] * x + pose[1] on the map
        self._start_event_frame()

    def step(self, signed_counts: np.ndarray, shift_px: complex, zoom: complex) -> None:
        """Process one window.

        Args:
            signed_counts: ON minus OFF event counts (64, 64).
            shift_px: The window's image translation, u + iv.
            zoom: The window's relative change of scale + i roll in radians.
        """
        scale, offset = self._pose
        scale /= 1 + zoom
        self._pose = scale, offset - scale * shift_px / CELL_PX
        self._event_frame += signed_counts
        self._frame_window_count += 1
        displacement_cells = abs(self._pose[1] - self._frame_start_pose[1])
        if not (
            displacement_cells < FRAME_DISPLACEMENT_RANGE_CELLS[1]
            and 1 / MAX_ZOOM < abs(scale) < MAX_ZOOM
        ):
            self.reset()
        elif (
            displacement_cells > FRAME_DISPLACEMENT_RANGE_CELLS[0]
            and self._frame_window_count >= FRAME_WINDOW_COUNT_RANGE[0]
        ):
            self._finish_event_frame()
        elif self._frame_window_count > FRAME_WINDOW_COUNT_RANGE[1]:
            self._start_event_frame()

    def _start_event_frame(self) -> None:
        self._frame_start_pose = self._pose
        self._event_frame[:] = 0
        self._frame_window_count = 0

    def _finish_event_frame(self) -> None:
        zoom, shift = add_event_frame(
            self._gradient_map, self._event_frame, self._frame_start_pose, self._pose
        )
        self._has_map_data = True
        self.drift_px += shift * CELL_PX
        self.drift_zoom += zoom.real
        scale, offset = self._pose
        scale, offset = scale * (1 + zoom), offset + scale * shift
        if abs(offset) > RECENTER_THRESHOLD_CELLS:
            columns, rows = round(offset.real), round(offset.imag)
            self._gradient_map = _shift_map(self._gradient_map, rows, columns)
            offset -= complex(columns, rows)
        self._pose = scale, offset
        self._start_event_frame()


def _shift_map(sums: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Translate the map so that the cell at offset (`rows`, `columns`) becomes its centre."""

    def slice_overlap(offset: int) -> slice:
        return slice(max(offset, 0), MAP_SIDE + min(offset, 0))

    shifted = np.zeros_like(sums)
    shifted[:, slice_overlap(-rows), slice_overlap(-columns)] = sums[
        :, slice_overlap(rows), slice_overlap(columns)
    ]
    return shifted
