"""Converts messages from rclpy or from a bag to the stages' types. It does not import ROS."""

from typing import Any

import numpy as np

from speck_flow.core.signals import Events, FlowField, MeanFlow, SpikeWindow

DRIFT_FIELDS = ("drift_u_px", "drift_v_px", "drift_zoom")
MEAN_FLOW_FIELDS = (
    "u_px_s",
    "v_px_s",
    "divergence_per_s",
    "roll_rad_s",
    "confidence",
    *DRIFT_FIELDS,
)


def to_events(message: Any) -> Events:
    """Convert an events `message` to arrays of shape (N,), with absolute times in us."""
    t_us = np.asarray(message.offset_us).astype(np.int64) + message.since_us
    # Copy: a bag's arrays are read-only, which would make the emulator compile again.
    return Events(t_us, np.array(message.x), np.array(message.y), np.array(message.polarity))


def to_spike_window(message: Any) -> SpikeWindow:
    """Convert a spikes `message` to a window with counts of shape (channels, side, side)."""
    counts = np.asarray(message.counts).reshape(message.channels, message.side, message.side)
    return SpikeWindow(message.t_us, message.sequence, counts)


def to_flow_field(message: Any) -> FlowField:
    """Convert a flow `message` to flow (2, side, side) in px/s and confidence (side, side)."""
    shape = message.side, message.side
    flow_px_s = np.asarray(message.flow_px_s).reshape(2, *shape)
    confidence = np.asarray(message.confidence).reshape(shape)
    drift = _extract_fields(message, DRIFT_FIELDS)
    return FlowField(message.t_us, message.sequence, flow_px_s, confidence, **drift)


def to_mean_flow(message: Any) -> MeanFlow:
    """Convert a MeanFlow `message` to the dataclass."""
    return MeanFlow(message.t_us, message.sequence, **_extract_fields(message, MEAN_FLOW_FIELDS))


def _extract_fields(message: Any, names: tuple[str, ...]) -> dict[str, float]:
    """Return the fields in `names` that `message` has. Older bags lack the later fields."""
    return {name: getattr(message, name) for name in names if hasattr(message, name)}
