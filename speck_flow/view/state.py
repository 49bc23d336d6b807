"""The latest data of a source, and its conversion to the JSON snapshot that the page polls."""

import base64
import io
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from speck_flow.chip.encoder import Encoder
from speck_flow.chip.throughput import OUTPUT_SPIKES_PER_S
from speck_flow.control.supervisor import (
    CONTROLLER_STALLED,
    MISSION_COMPLETE,
    OFFBOARD_LOST,
    PILOT_TOOK_OVER,
    PX4_FAILSAFE,
)
from speck_flow.core.faults import Fault
from speck_flow.core.settings import build_settings, select_fields
from speck_flow.core.signals import Events, FlowField, MeanFlow, SpikeWindow, count_events
from speck_flow.estimation.camera import CameraCalibration
from speck_flow.flow.event_image import SpikeProjector, colorize_events
from speck_flow.interfaces.body_flow import BodyFlow, convert_mean_flow
from speck_flow.view import focus
from speck_flow.view.hot_pixels import HotPixelDetector

STALE_TIMEOUT_S = 1.5  # older values are not shown; diagnostics arrive once per second
IMAGE_SPAN_US = 30_000
RATE_SPAN_US = 100_000
FOCUS_INTERVAL_S = 0.1
FOCUS_AVERAGE_COUNT = 5
CALIBRATION_PARAMETERS = {"camera_yaw_deg", "camera_mirrored", "focal_px"}
REMEDY_BY_REASON = {fault.label: fault.value for fault in Fault} | {
    "already_in_offboard": "switch to Position, then back to Offboard",
    MISSION_COMPLETE: "the mission is over; the pilot has control",
    PILOT_TOOK_OVER: "the pilot has control",
    CONTROLLER_STALLED: "the computer paused, so PX4 left Offboard; free some CPU time",
    OFFBOARD_LOST: "PX4's failsafe ended Offboard; check the link to PX4",
    PX4_FAILSAFE: "PX4 is in a failsafe; select a flight mode to clear it",
}
REMEDY_BY_STATE = {"ready": "the pilot can switch to Offboard"}


class ViewState:
    """Collects a source's data in bounded memory. Thread-safe.

    Args:
        source_name: The source's description, for the page's heading.
        encoder: The encoder that produces the spikes.
        window_us: The window length.
        calibration: Converts mean flow to the body frame; None if the camera is not calibrated.
        read_clock_s: Returns the monotonic time, by which values expire.
    """

    def __init__(
        self,
        source_name: str,
        encoder: Encoder,
        window_us: int,
        calibration: CameraCalibration | None = None,
        read_clock_s: Callable[[], float] = time.monotonic,
    ) -> None:
        self._source_name, self._read_clock_s = source_name, read_clock_s
        self._lock = threading.RLock()
        self._latest: dict[str, tuple[float, Any]] = {}  # (receive time, value) by name
        self._hot_pixel_detector = HotPixelDetector()
        self._focus_scores: deque[float] = deque(maxlen=FOCUS_AVERAGE_COUNT)
        self._next_focus_s = 0.0
        self.configure(encoder, window_us, calibration)

    def configure(
        self, encoder: Encoder, window_us: int, calibration: CameraCalibration | None
    ) -> None:
        """Replace the constructor's `encoder`, `window_us` and `calibration`."""
        with self._lock:
            self._projector = SpikeProjector(encoder)
            self._window_us, self._calibration = window_us, calibration
            self._event_windows: deque[Events] = deque(maxlen=focus.SPAN_US // window_us or 1)
            self._spike_windows: deque[np.ndarray] = deque(maxlen=RATE_SPAN_US // window_us or 1)

    def add_events(self, events: Events) -> None:
        """Add the `events` of one window, in the Speck's frame."""
        with self._lock:
            self._event_windows.append(events)
            self._hot_pixel_detector.add_counts(count_events(events), self._window_us)
            self._store("events", self._event_windows)

    def add_spikes(self, window: SpikeWindow) -> None:
        """Add the spike counts of one `window`."""
        with self._lock:
            self._spike_windows.append(window.counts)
            self._store("spikes", self._spike_windows)

    def set_flow_field(self, field: FlowField) -> None:
        """Replace the flow `field`."""
        self._store("field", field)

    def set_mean_flow(self, flow: MeanFlow) -> None:
        """Replace the mean `flow`."""
        self._store("mean_flow", flow)

    def set_body_flow(self, flow: BodyFlow) -> None:
        """Replace the Speck's body-frame `flow`, which takes precedence over the calibration."""
        self._store("body_flow", flow)

    def set_reference_flow(self, flow: BodyFlow) -> None:
        """Replace the MTF-01P's `flow`."""
        self._store("reference_flow", flow)

    def set_status(self, status: Any) -> None:
        """Replace the controller's `status`, a `ControllerStatus` or its ROS message."""
        self._store("status", status)

    def set_warning(self, origin: str, text: str) -> None:
        """Show `text` from `origin` until it expires. An empty `text` clears it."""
        self._store(f"warning {origin}", text and f"{origin}: {text}")

    def get_hot_pixels(self) -> list[tuple[int, int]] | None:
        """Return the (x, y) of the hot pixels, or None if too few events have been received."""
        return self._hot_pixel_detector.pixels

    def build_snapshot(self) -> dict[str, Any]:
        """Return the current values as strict JSON types. Stale or missing ones are None."""
        with self._lock:
            now_s = self._read_clock_s()
            values: dict[str, Any] = {
                name: list(value) if isinstance(value, deque) else value
                for name, (received_s, value) in self._latest.items()
                if now_s - received_s <= STALE_TIMEOUT_S
            }
        events, spikes = values.get("events"), values.get("spikes")
        field, flow = values.get("field"), values.get("mean_flow")
        body_flow, reference_flow = values.get("body_flow"), values.get("reference_flow")
        if flow and self._calibration and not body_flow:
            body_flow = convert_mean_flow(flow, self._calibration, self._window_us)
        windows_per_s = 1e6 / self._window_us
        snapshot = {
            "source": self._source_name,
            "image": self._encode_image(events, spikes),
            "events_per_s": events and np.mean(list(map(len, events))) * windows_per_s,
            "spikes_per_s": spikes and sum(map(np.sum, spikes)) / len(spikes) * windows_per_s,
            "spike_budget_per_s": OUTPUT_SPIKES_PER_S,
            "flow_px_s": field and field.flow_px_s.astype(float).round(1),
            "confidence": field and field.confidence.astype(float).round(2),
            "mean_flow": flow and vars(flow),
            "body_flow": body_flow and vars(body_flow),
            "reference_flow": reference_flow and vars(reference_flow),
            "focus": self._update_focus(events, flow, now_s),
            "hot_pixels": self.get_hot_pixels(),
            "controller": _describe_status(values["status"]) if "status" in values else None,
            "warnings": [
                text for name, text in values.items() if name.startswith("warning ") and text
            ],
        }
        return _to_json_value(snapshot)

    def _store(self, name: str, value: Any) -> None:
        with self._lock:
            self._latest[name] = self._read_clock_s(), value

    def _encode_image(
        self, events: list[Events] | None, spikes: list[np.ndarray] | None
    ) -> str | None:
        """Return the latest `events`, or else the projected `spikes`, as a PNG data URL."""
        window_count = IMAGE_SPAN_US // self._window_us or 1
        if events:
            counts = np.sum([count_events(window) for window in events[-window_count:]], axis=0)
            rgb = colorize_events(counts)
        elif spikes and all(window.shape == self._projector.spike_shape for window in spikes):
            rgb = self._projector.render_image(np.sum(spikes[-window_count:], axis=0))
        else:
            return None
        png = io.BytesIO()
        Image.fromarray(rgb).save(png, "PNG", compress_level=1)
        return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()

    def _update_focus(
        self, events: list[Events] | None, flow: MeanFlow | None, now_s: float
    ) -> float | None:
        """Return the moving average of the focus score, updated once per `FOCUS_INTERVAL_S`."""
        if not (events and flow):
            return None
        if now_s >= self._next_focus_s:
            self._next_focus_s = now_s + FOCUS_INTERVAL_S
            score = focus.compute_focus_score(events, flow, self.get_hot_pixels() or ())
            self._focus_scores.append(math.nan if score is None else score)
        scores = [score for score in list(self._focus_scores) if math.isfinite(score)]
        return float(np.mean(scores)) if scores else None


def build_calibration(values: dict[str, Any]) -> CameraCalibration | None:
    """Return the calibration among the parameter `values`, or None if it is incomplete."""
    if not values.keys() >= CALIBRATION_PARAMETERS:
        return None
    return build_settings(CameraCalibration, select_fields(CameraCalibration, values))


def _describe_status(status: Any) -> dict[str, Any]:
    cause = status.fault or status.reason
    return {
        "state": status.state,
        "reason": status.reason,
        "fault": status.fault,
        "remedy": REMEDY_BY_REASON.get(cause, "") if cause else REMEDY_BY_STATE.get(status.state),
        "height_m": status.height_m,
        "height_source": status.height_source,
    }


def _to_json_value(value: Any) -> Any:
    """Convert numpy values in `value` to Python's, and non-finite numbers to None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_to_json_value, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
