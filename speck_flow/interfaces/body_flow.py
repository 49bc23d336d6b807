"""Converts the Speck's and the reference sensor's flow to the body frame.

Flow is forward + i right, in rad/s, positive when the vehicle moves in that direction over the
floor. It is not derotated, because both sensors measure the same rotation.
"""

import cmath
import math
from dataclasses import dataclass

from speck_flow.core.signals import WINDOW_US, MeanFlow
from speck_flow.estimation.camera import CameraCalibration, to_body_flow_rad_s


@dataclass(frozen=True)
class BodyFlow:
    """The mean flow over the `span_us` that ends at `t_us`. The fields match BodyFlow.msg."""

    t_us: int
    span_us: int
    forward_rad_s: float
    right_rad_s: float
    quality: float  # 0 to 1
    distance_m: float  # NaN without a range measurement


@dataclass(frozen=True)
class IntegratedFlow:
    """A PX4 or MAVLink flow sample: angles about the sensor's axes, integrated over `span_us`."""

    t_us: int
    span_us: int
    integrated_x_rad: float
    integrated_y_rad: float
    quality: int  # 0 to 255
    distance_m: float


class WindowLengthEstimator:
    """Measures the window length from the timestamps and sequence numbers of mean flows.

    Attributes:
        window_us: The shortest interval between consecutive windows, or None before the second.
    """

    def __init__(self) -> None:
        self.window_us: int | None = None
        self._previous_flow: MeanFlow | None = None

    def update(self, flow: MeanFlow) -> int | None:
        """Take the next `flow` into account, and return `window_us`."""
        previous, self._previous_flow = self._previous_flow, flow
        if previous and flow.sequence == previous.sequence + 1 and flow.t_us > previous.t_us:
            interval_us = flow.t_us - previous.t_us  # a jump of the sensor's clock lengthens it
            self.window_us = min(interval_us, self.window_us or interval_us)
        return self.window_us


def convert_mean_flow(
    flow: MeanFlow, calibration: CameraCalibration, window_us: int = WINDOW_US
) -> BodyFlow:
    """Convert `flow`, the mean over `window_us`, from px/s to body rad/s using `calibration`."""
    rate_rad_s = -to_body_flow_rad_s(flow, calibration)
    return BodyFlow(
        flow.t_us, window_us, rate_rad_s.real, rate_rad_s.imag, flow.confidence, math.nan
    )


def convert_integrated_flow(angles: IntegratedFlow, sensor_yaw_deg: float = 0.0) -> BodyFlow:
    """Convert integrated flow to body rad/s. A non-finite rate gets quality 0.

    Args:
        angles: The sample, in the sensor's frame.
        sensor_yaw_deg: The direction of the sensor's x axis, clockwise from the nose.
    """
    span_s = angles.span_us * 1e-6 or math.nan
    rotation = cmath.rect(1, math.radians(sensor_yaw_deg))
    rate_rad_s = (
        complex(angles.integrated_y_rad / span_s, -angles.integrated_x_rad / span_s) * rotation
    )
    return BodyFlow(
        angles.t_us,
        angles.span_us,
        rate_rad_s.real,
        rate_rad_s.imag,
        angles.quality / 255 if cmath.isfinite(rate_rad_s) else 0.0,
        angles.distance_m if angles.distance_m > 0 else math.nan,
    )
