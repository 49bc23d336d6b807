"""Conversions between this package's ROS messages and the stages' types."""

import time
from array import array
from functools import cache
from typing import Any

import numpy as np
from ament_index_python.packages import get_package_share_path
from builtin_interfaces.msg import Time

from speck_flow import msg  # type: ignore[attr-defined]
from speck_flow.core.signals import SENSOR_PX, Events, FlowField, MeanFlow, SpikeWindow
from speck_flow.flow.dense import colorize_flow, upsample_cells
from speck_flow.interfaces.payloads import (
    DRIFT_FIELDS,
    MEAN_FLOW_FIELDS,
    to_events,
    to_flow_field,
    to_mean_flow,
    to_spike_window,
)

__all__ = ["to_events", "to_flow_field", "to_mean_flow", "to_spike_window"]


def read_definition(message_type: type) -> tuple[str, str]:
    """Return the full type name of `message_type` and the text of its .msg file."""
    package = message_type.__module__.partition(".")[0]
    file = get_package_share_path(package) / "msg" / f"{message_type.__name__}.msg"
    return f"{package}/msg/{message_type.__name__}", file.read_text("utf-8")


def read_package_definitions() -> dict[str, str]:
    """Return the .msg text of each message of this package, by full type name."""
    return dict(
        read_definition(message_type)
        for message_type in vars(msg).values()
        if isinstance(message_type, type)
    )


def to_stamp(t_us: int) -> Time:
    """Convert `t_us` to a ROS timestamp."""
    return Time(sec=t_us // 1_000_000, nanosec=t_us % 1_000_000 * 1000)


def fill_message(message_type: type, stamp: Time, t_us: int, sequence: int, **fields: Any) -> Any:
    """Fill and return the shared instance of `message_type`.

    Pass every field, and publish the result at once: the next call for that type overwrites it.

    Args:
        message_type: A message class of this package.
        stamp: The header's timestamp, on the ROS clock.
        t_us: The end of the window, on the sensor clock.
        sequence: The window's sequence number.
        **fields: The remaining fields.
    """
    message = _get_shared_message(message_type)
    for name, value in fields.items():
        setattr(message, name, value)
    message.header.stamp, message.t_us, message.sequence = stamp, t_us, sequence
    message.sent_ns = time.monotonic_ns()
    return message


@cache
def _get_shared_message(message_type: type) -> Any:
    return message_type()  # constructing a message costs more than filling it


def _pack_array(type_code: str, values: np.ndarray) -> array:
    # rclpy accepts an array.array unchecked, and checks any other sequence per element.
    return array(type_code, values.astype(type_code, copy=False).tobytes())


def from_events(events: Events, since_us: int, until_us: int, sequence: int, stamp: Time) -> Any:
    """Return the `EventWindow` message of `events`, which span `since_us` to `until_us`."""
    return fill_message(
        msg.EventWindow,
        stamp,
        until_us,
        sequence,
        since_us=since_us,
        offset_us=_pack_array("I", events.t_us - since_us),
        x=_pack_array("H", events.x),
        y=_pack_array("H", events.y),
        polarity=_pack_array("B", events.polarity),
    )


def from_spikes(window: SpikeWindow, stamp: Time) -> Any:
    """Return the `SpikeWindow` message of `window`."""
    channels, side, _ = window.counts.shape
    fields = {"channels": channels, "side": side, "counts": _pack_array("H", window.counts)}
    return fill_message(msg.SpikeWindow, stamp, window.t_us, window.sequence, **fields)


def from_field(field: FlowField, stamp: Time) -> Any:
    """Return the `FlowField` message of `field`."""
    return fill_message(
        msg.FlowField,
        stamp,
        field.t_us,
        field.sequence,
        side=len(field.confidence),
        flow_px_s=_pack_array("f", field.flow_px_s),
        confidence=_pack_array("f", field.confidence),
        **{name: getattr(field, name) for name in DRIFT_FIELDS},
    )


def from_mean(flow: MeanFlow, stamp: Time) -> Any:
    """Return the `MeanFlow` message of `flow`."""
    fields = {name: getattr(flow, name) for name in MEAN_FLOW_FIELDS}
    return fill_message(msg.MeanFlow, stamp, flow.t_us, flow.sequence, **fields)


def render_flow_image(field: FlowField, stamp: Time) -> Any:
    """Return `field` as a color-coded 128x128 `rgb8` image message."""
    from sensor_msgs.msg import Image  # most nodes do not need sensor_msgs

    data = _pack_array("B", colorize_flow(upsample_cells(field.flow_px_s)))
    image = Image(height=SENSOR_PX, width=SENSOR_PX, step=3 * SENSOR_PX, encoding="rgb8", data=data)
    image.header.stamp = stamp
    return image
