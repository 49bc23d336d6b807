"""Compares the Speck's flow with a reference sensor's, as in section IV-C of the paper."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from speck_flow.analysis.comparison.alignment import (
    MIN_SAMPLES,
    FlowSeries,
    clean_series,
    compute_correlations,
    compute_moving_average,
    find_lag_s,
)
from speck_flow.analysis.flight_series import FlightSeries
from speck_flow.analysis.metrics import Agreement
from speck_flow.errors import UserError
from speck_flow.interfaces.body_flow import BodyFlow

SMOOTH_S = 0.5  # published
MAX_SAME_CLOCK_LAG_S = 0.5
MIN_EXCITATION_RAD_S = 0.2
MIN_CORRELATION = 0.5  # magnitude, at any rotation
MAX_ROTATION_DEG = 20
AXES = {"right": "imag", "forward": "real"}  # the paper's u and v
NO_REFERENCE_REMEDY = "pass PX4's flight log with --ulog, or record with compare.launch.py"


@dataclass(frozen=True)
class FlowComparison:
    """The agreement between the Speck's flow and the reference sensor's."""

    lag_s: float  # reference time minus Speck time, for the same motion
    scale: float  # reference flow divided by Speck flow
    smooth_s: float
    smoothed: dict[str, Agreement]  # by axis
    raw: dict[str, Agreement]
    notes: list[str]
    aligned: FlowSeries  # all reference samples, on the Speck's clock
    reference: FlowSeries  # the reference samples that were compared

    def to_dict(self) -> dict[str, Any]:
        """Return the output of `compare --json`."""
        return {
            **{axis: asdict(agreement) for axis, agreement in self.smoothed.items()},
            "raw": {axis: asdict(agreement) for axis, agreement in self.raw.items()},
            "scale": self.scale,
            "lag_s": self.lag_s,
            "smooth_s": self.smooth_s,
            "notes": self.notes,
            "samples": len(self.reference),
        }

    def __str__(self) -> str:
        t_s = self.reference.t_s
        return "\n".join(
            [
                *(f"{a:8} {self.smoothed[a]}   (unsmoothed: {self.raw[a]})" for a in AXES),
                f"{len(t_s)} samples over {t_s[-1] - t_s[0]:.1f} s, {self.smooth_s:g} s moving "
                f"average; the MTF-01P reads {self.scale:.3f} times the Speck's flow, "
                f"and its times are {self.lag_s:+.3f} s from the Speck's",
                *self.notes,
            ]
        )


def extract_flow_series(flight: FlightSeries, stream: str) -> FlowSeries:
    """Return the valid samples of `stream`, "speck" or "reference", from `flight`."""
    names = ("t_s", "span_us", "forward_rad_s", "right_rad_s", "quality")
    t_s, span_us, forward, right, quality = (flight.get_column(stream, name) for name in names)
    # A static scene has zero confidence, but its zero flow is still the Speck's measurement.
    is_valid = quality > 0 if stream == "reference" else np.ones(len(t_s), bool)
    return clean_series(FlowSeries(t_s, span_us * 1e-6, forward + 1j * right)[is_valid])


def build_flow_series(flows: list[BodyFlow]) -> FlowSeries:
    """Build a series on the sensor's clock from the valid samples in `flows`."""
    rows = [(f.t_us, f.span_us, f.forward_rad_s, f.right_rad_s) for f in flows if f.quality > 0]
    t_us, span_us, forward, right = np.array(rows, float).reshape(-1, 4).T
    return clean_series(FlowSeries(t_us * 1e-6, span_us * 1e-6, forward + 1j * right))


def compare_flight(
    flight: FlightSeries,
    external_reference: FlowSeries | None = None,
    smooth_s: float = SMOOTH_S,
    span_s: tuple[float, float] | None = None,
) -> FlowComparison:
    """Compare the Speck's flow in `flight` with the reference sensor's.

    Args:
        flight: The flight's time series.
        external_reference: Reference flow on any clock. Defaults to the flow in `flight`.
        smooth_s: The length of the moving average.
        span_s: The range of `t_s` to compare. Defaults to the time in control.
    """
    if external_reference is None and not flight.has_stream("reference"):
        raise UserError("the bag holds no MTF-01P flow", NO_REFERENCE_REMEDY)
    reference = (
        extract_flow_series(flight, "reference")
        if external_reference is None
        else external_reference
    )
    max_lag_s = MAX_SAME_CLOCK_LAG_S if external_reference is None else math.inf
    return compare_flows(
        extract_flow_series(flight, "speck"),
        reference,
        max_lag_s,
        smooth_s,
        span_s or flight.control_span_s,
    )


def compare_flows(
    speck: FlowSeries,
    reference: FlowSeries,
    max_lag_s: float,
    smooth_s: float = SMOOTH_S,
    span_s: tuple[float, float] = (-math.inf, math.inf),
) -> FlowComparison:
    """Fit the lag and scale between two series, and measure their agreement on each axis.

    Args:
        speck: The Speck's flow.
        reference: The reference sensor's flow.
        max_lag_s: The largest absolute lag to search.
        smooth_s: The length of the moving average.
        span_s: The time range to compare, on the clock of `speck`.
    """
    for name, series in (("Speck", speck), ("MTF-01P", reference)):
        if len(series) < MIN_SAMPLES:
            raise UserError(
                f"the {name} has only {len(series)} valid samples",
                "record for longer, over a lit and patterned floor",
            )
    lag_s = find_lag_s(speck, reference, max_lag_s)
    aligned = reference = FlowSeries(reference.t_s - lag_s, reference.span_s, reference.rate_rad_s)
    # Average the Speck's flow over the reference's intervals, so that a sparse log is comparable.
    speck_rad_s = speck.average_over(reference.t_s, reference.span_s)
    is_compared = (
        np.isfinite(speck_rad_s) & (span_s[0] <= reference.t_s) & (reference.t_s <= span_s[1])
    )
    if is_compared.sum() < MIN_SAMPLES:
        raise UserError(
            f"the two sensors overlap in only {is_compared.sum()} samples",
            "use a longer time span of the same flight",
        )
    reference, speck_rad_s = reference[is_compared], speck_rad_s[is_compared]
    a, b = (
        compute_moving_average(reference.t_s, x, smooth_s)
        for x in (speck_rad_s, reference.rate_rad_s)
    )
    scale = float(max(abs(np.vdot(a, b)), abs(np.dot(a, b))) / (np.vdot(a, a).real + 1e-12))

    def compute_axis_agreement(x: np.ndarray, y: np.ndarray) -> dict[str, Agreement]:
        return {
            n: Agreement.from_signals(scale * getattr(x, p), getattr(y, p)) for n, p in AXES.items()
        }

    notes = _build_warnings(speck_rad_s, reference, b, smooth_s)
    raw = compute_axis_agreement(speck_rad_s, reference.rate_rad_s)
    return FlowComparison(
        lag_s, scale, smooth_s, compute_axis_agreement(a, b), raw, notes, aligned, reference
    )


def _build_warnings(
    speck_rad_s: np.ndarray, reference: FlowSeries, smoothed_rad_s: np.ndarray, smooth_s: float
) -> list[str]:
    rotated, mirrored = compute_correlations(speck_rad_s, reference.rate_rad_s)
    rotation_deg = math.degrees(np.angle(rotated))
    notes = []
    if max(abs(rotated), abs(mirrored)) < MIN_CORRELATION:
        notes.append("The flows are weakly correlated, so the lag and the scale are unreliable.")
    elif abs(mirrored) > 1.5 * abs(rotated):
        notes.append("One flow is the other's mirror image; check camera_mirrored.")
    elif abs(rotation_deg) > MAX_ROTATION_DEG:
        notes.append(
            f"The MTF-01P's flow is rotated {rotation_deg:.0f}° clockwise from the Speck's; "
            "check camera_yaw_deg, and SENS_FLOW_ROT or sensor_yaw_deg."
        )
    unexcited_axes = [
        n
        for n, part in AXES.items()
        if np.ptp(getattr(smoothed_rad_s, part)) < MIN_EXCITATION_RAD_S
    ]
    if unexcited_axes:
        notes.append(
            f"There is little motion {' or '.join(unexcited_axes)}, "
            "so its r and NRMSE are unreliable."
        )
    if (period_s := np.median(np.diff(reference.t_s))) > max(smooth_s / 4, 0.05):
        notes.append(
            f"The MTF-01P was sampled only every {period_s:.2f} s, too sparsely to average; "
            "see docs/mtf-01p.md for a higher rate."
        )
    return notes
