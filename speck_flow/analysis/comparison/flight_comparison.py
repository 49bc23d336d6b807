"""Compares one flight with every reference that it has."""

from dataclasses import dataclass, field
from typing import Any

from speck_flow.analysis.comparison.alignment import FlowSeries
from speck_flow.analysis.comparison.flow_comparison import SMOOTH_S, FlowComparison, compare_flight
from speck_flow.analysis.comparison.trajectory_error import TrajectoryComparison, compare_trajectory
from speck_flow.analysis.flight_series import FlightSeries
from speck_flow.errors import UserError


@dataclass
class FlightComparison:
    """The comparisons of `flight`. For each that failed, the error is set instead."""

    flight: FlightSeries
    flow: FlowComparison | None = None
    flow_error: UserError | None = None
    trajectory: TrajectoryComparison | None = None
    trajectory_error: UserError | None = None
    errors_as_notes: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Return the output of `compare --json` for this flight."""
        result = self.flow.to_dict() if self.flow else {"notes": []}
        return result | {
            "flight": self.flight.flight_number,
            "trajectory": self.trajectory.to_dict() if self.trajectory else None,
            "notes": [*result["notes"], *self.errors_as_notes, *self.flight.notes],
        }

    def __str__(self) -> str:
        parts = (self.flow, self.trajectory, *self.errors_as_notes, *self.flight.notes)
        return "\n".join(str(part) for part in parts if part)


def compare_with_references(
    flight: FlightSeries,
    external_reference: FlowSeries | None = None,
    smooth_s: float = SMOOTH_S,
    span_s: tuple[float, float] | None = None,
) -> FlightComparison:
    """Compare the flow and the trajectory of `flight`. The arguments are `compare_flight`'s."""
    result = FlightComparison(flight)
    try:
        result.flow = compare_flight(flight, external_reference, smooth_s, span_s)
    except UserError as error:
        result.flow_error = error
        result.errors_as_notes.append(f"There is no flow comparison: {error}.")
    if flight.motion_capture or (flight.has_stream("truth") and flight.took_control):
        try:
            result.trajectory = compare_trajectory(flight, span_s)
        except UserError as error:
            result.trajectory_error = error
            result.errors_as_notes.append(f"There is no trajectory error: {error}.")
    return result
