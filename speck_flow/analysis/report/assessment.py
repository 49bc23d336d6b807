"""A flight's outcome, summary metrics and stage latencies."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from speck_flow.analysis.flight_series import FlightSeries
from speck_flow.analysis.series_sources import PIPELINE_TOPICS
from speck_flow.control.supervisor import MISSION_COMPLETE, PILOT_TOOK_OVER
from speck_flow.core.faults import Fault

# The stage that publishes each topic of PIPELINE_TOPICS after the first
STAGE_NAMES = ("chip emulator", "flow estimator", "mean flow", "controller")
END_TO_END_STAGE = "spikes to setpoint"


@dataclass(frozen=True)
class FlightAssessment:
    """A flight's outcome, with the text and formatted metrics of the report's header."""

    outcome: str  # completed, handed_back, crashed, never_started, unfinished or not_flown
    headline: str
    detail: str
    metrics: dict[str, str]


def assess_flight(flight: FlightSeries) -> FlightAssessment:
    """Assess `flight` from the simulator's truth, or from the controller's status without it."""
    start_s, end_s = flight.control_span_s
    duration = f"{end_s - start_s:.1f} s"
    if (summary := flight.manifest.summary) and summary["outcome"] == "never_started":
        detail = _describe_reason(summary["reason"].removeprefix("never_ready: "))
        return FlightAssessment("never_started", "The flight never started", detail, {})
    if summary and summary["duration_s"]:
        outcome, reason = summary["outcome"], summary["reason"]
        duration = f"{summary['duration_s']:.1f} s"
        metrics = {
            "furthest off the path": f"{summary['max_excursion_m']:.3f} m",
            "mean drift": f"{summary['mean_drift_m_s']:.4f} m/s",
            "height error, rms": f"{summary['height_rms_m']:.3f} m",
            "mean speed": f"{summary['mean_speed_m_s']:.2f} m/s",
        }
        source = "The figures are from the simulator's truth."
    elif flight.took_control:
        (outcome, reason), metrics = _find_outcome(flight), _format_estimated_metrics(flight)
        source = "The figures are the controller's own estimates"
        source += (
            f", except the trajectory error against {flight.motion_capture.topic}."
            if flight.motion_capture
            else "; nothing measured the truth."
        )
    else:
        reasons = [
            reason for reason in flight.get_column("status", "reason")[-1:].tolist() if reason
        ]
        detail = (
            "No controller ran."
            if not flight.has_stream("status")
            else "Offboard was never engaged."
        )
        headline = f"Recorded {duration} without taking control"
        return FlightAssessment(
            "not_flown", headline, " ".join([detail, *map(_describe_reason, reasons)]), {}
        )
    headlines = {
        "completed": f"Completed the {flight.mission_settings.mission} mission in {duration}",
        "handed_back": f"Handed back after {duration}",
        "crashed": f"Crashed after {duration}",
        "unfinished": f"The recording ends in flight, after {duration}",
    }
    detail = " ".join(
        filter(None, [_describe_reason(reason), _describe_faults(flight, reason), source])
    )
    headline = headlines.get(outcome, f"Ended as {outcome} after {duration}")
    return FlightAssessment(outcome, headline, detail, metrics)


def compute_latencies_ms(flight: FlightSeries) -> dict[str, np.ndarray]:
    """Return each stage's per-window latencies in `flight`, from input to output publication."""
    topic_pairs = dict(zip(STAGE_NAMES, pairwise(PIPELINE_TOPICS), strict=True)) | {
        END_TO_END_STAGE: (PIPELINE_TOPICS[1], PIPELINE_TOPICS[-1])
    }
    latencies = {}
    for name, (source, target) in topic_pairs.items():
        input_ns, output_ns = flight.sent_ns[source], flight.sent_ns[target]
        elapsed_ns = np.array(
            [output_ns[window] - input_ns[window] for window in input_ns.keys() & output_ns]
        )
        if len(elapsed_ns := elapsed_ns[elapsed_ns > 0]):
            latencies[name] = elapsed_ns * 1e-6
    return latencies


def _find_outcome(flight: FlightSeries) -> tuple[str, str]:
    last = np.flatnonzero(flight.in_control)[-1]
    states, reasons = flight.get_column("status", "state"), flight.get_column("status", "reason")
    if last == len(states) - 1 and states[last] == "flying":
        return "unfinished", ""
    reason = str(reasons[min(last + 1, len(states) - 1)])
    return "completed" if reason == MISSION_COMPLETE else "handed_back", reason


def _format_estimated_metrics(flight: FlightSeries) -> dict[str, str]:
    forward_m, right_m, forward_m_s, right_m_s, height_m = (
        flight.get_column("status", name)[flight.in_control]
        for name in ("forward_m", "right_m", "forward_m_s", "right_m_s", "height_m")
    )
    return {
        "furthest from the start": f"{np.nanmax(np.hypot(forward_m, right_m)):.2f} m",
        "mean forward speed": f"{np.nanmean(forward_m_s):.3f} m/s",
        "mean rightward speed": f"{np.nanmean(right_m_s):.3f} m/s",
        "height error, rms": f"{np.sqrt(np.nanmean((height_m - height_m[0]) ** 2)):.3f} m",
    }


def _describe_faults(flight: FlightSeries, reason: str) -> str:
    """Name the faults that `flight` continued through, other than the `reason` that it ended."""
    is_flying = flight.get_column("status", "state").astype(str) == "flying"
    if "fault" not in flight.list_columns("status"):
        return ""
    labels = sorted(set(flight.get_column("status", "fault")[is_flying].tolist()) - {"", reason})
    return f"The flight continued through {' and '.join(labels)}." if labels else ""


def _describe_reason(reason: str) -> str:
    if reason in ("", MISSION_COMPLETE):
        return ""
    if reason == PILOT_TOOK_OVER:
        return "The pilot took over."
    if reason == "shadow":
        return "The controller ran in shadow mode."
    fault = Fault.__members__.get(reason.upper())
    return f"The reason was {reason}: {fault.value}." if fault else f"The reason was {reason}."
