"""Compares a replay's setpoints with the original run's."""

import math
from array import array
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from speck_flow.analysis.replay.engine import Replay, ReplayStep, StepResult, open_replay
from speck_flow.analysis.replay.overrides import ReplayOverrides
from speck_flow.core.files import check_output_path, write_atomically
from speck_flow.core.geometry import to_euler_rad
from speck_flow.errors import UserError
from speck_flow.events.options import ReadOptions

SETPOINT_QUANTITIES = ("roll_deg", "pitch_deg", "throttle")
QUANTITIES = (*SETPOINT_QUANTITIES, "u_px_s", "v_px_s")
COLUMNS = ("t_s", *QUANTITIES, *(f"original_{name}" for name in QUANTITIES))
UNEXPLAINED_NOTE = (
    "Without overrides, a difference means lost messages, a different release, or a processor that "
    "rounds differently; --controller-only excludes the network."
)


class ReplayDifference:
    """Accumulates the differences between the original and replayed steps of `replay`."""

    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self._values = array("d")
        self._first_us: int | None = None
        self._differing_times_s: list[float] = []
        self._state_mismatch_count = 0

    def add_step(self, step: ReplayStep) -> dict[str, float]:
        """Record `step` and return its row of COLUMNS. `t_s` counts from the first step."""
        if self._first_us is None:
            self._first_us = step.now_us
        t_s = (step.now_us - self._first_us) * 1e-6
        row = t_s, *_extract_quantities(step.replayed), *_extract_quantities(step.original)
        self._values.extend(row)
        if step.replayed.decision != step.original.decision:
            self._differing_times_s.append(t_s)
            self._state_mismatch_count += (
                step.replayed.decision["state"] != step.original.decision["state"]
            )
        return dict(zip(COLUMNS, row, strict=True))

    def get_columns(self) -> dict[str, np.ndarray]:
        """Return each of COLUMNS as an array of shape (steps,), with NaN for absent values."""
        if not self._values:
            raise UserError("the recording ends before its first step", "record for longer")
        return dict(zip(COLUMNS, np.array(self._values).reshape(-1, len(COLUMNS)).T, strict=True))

    def to_dict(self) -> dict[str, Any]:
        """Return the output of `replay --json`.

        `identical` means bit-exact setpoints, states, heartbeats and mode requests.
        """
        columns = self.get_columns()
        unexplained = bool(self._differing_times_s) and not self._replay.override_descriptions
        summary: dict[str, Any] = {
            "identical": not self._differing_times_s,
            "steps": len(columns["t_s"]),
            "setpoints": int(np.isfinite(columns["throttle"]).sum()),
            "differing_steps": len(self._differing_times_s),
            "steps_in_another_state": self._state_mismatch_count,
            "first_difference_s": self._differing_times_s[0] if self._differing_times_s else None,
            "changes": self._replay.override_descriptions,
            "notes": self._replay.notes + [UNEXPLAINED_NOTE] * unexplained,
        }
        for name in QUANTITIES:
            errors = abs(columns[name] - columns[f"original_{name}"])
            errors = errors[np.isfinite(errors)]
            rms = math.sqrt(np.sum(errors**2) / max(len(errors), 1))
            summary[name] = {"rms": rms, "max": float(errors.max(initial=0))}
        return summary

    def __str__(self) -> str:
        summary = self.to_dict()
        lines = [f"changed: {', '.join(summary['changes']) or 'nothing'}"]
        if summary["identical"]:
            lines.append(
                f"identical: {summary['steps']} steps with {summary['setpoints']} setpoints"
            )
        else:
            lines += [
                f"{summary['differing_steps']} of {summary['steps']} steps differ, from "
                f"{summary['first_difference_s']:.2f} s on; "
                f"{self._state_mismatch_count} in another state",
                f"{'difference':12}{'rms':>10}{'largest':>10}",
                *(f"{n:12}{summary[n]['rms']:10.3g}{summary[n]['max']:10.3g}" for n in QUANTITIES),
            ]
        return "\n".join([*lines, *summary["notes"]])

    def save(self, path: Path) -> None:
        """Write both runs to `path`: a table for a .csv suffix, otherwise a figure."""
        columns = self.get_columns()
        if path.suffix.lower() == ".csv":
            table = np.column_stack(list(columns.values()))
            with write_atomically(path) as temporary_path:
                np.savetxt(
                    temporary_path, table, "%.10g", ",", header=",".join(COLUMNS), comments=""
                )
        else:
            from speck_flow.analysis.report.figures import plot_replay, save_figure, use_paper_style

            with use_paper_style():
                save_figure(plot_replay(columns), path)


def run_replay(
    path: Path,
    overrides: ReplayOverrides,
    options: ReadOptions | None = None,
    controller_only: bool = False,
    output_path: Path | None = None,
) -> ReplayDifference:
    """Replay a recording to its end and compare it with the original run.

    Args:
        path: A flight log or an event recording.
        overrides: The model and parameters to replace.
        options: How to read an event recording.
        controller_only: Use the recorded mean flow instead of recomputing it.
        output_path: A .csv, .png, .svg or .pdf file for both runs.
    """
    if output_path:
        check_output_path(output_path, (".csv", ".png", ".svg", ".pdf"))
        if output_path.resolve() == path.resolve():
            raise UserError(f"--out would overwrite the recording {path}", "choose another name")
    with open_replay(path, overrides, options, controller_only) as replay:
        difference = ReplayDifference(replay)
        for step in tqdm(replay.steps, "replaying", unit="step", leave=False, disable=None):
            difference.add_step(step)
    if output_path:
        difference.save(output_path)
    return difference


def _extract_quantities(result: StepResult) -> tuple[float, ...]:
    q, flow = result.decision["q"], result.flow
    setpoint = (*map(math.degrees, to_euler_rad(q)[:2]), result.decision["throttle"])
    return (
        *(setpoint if any(q) else [math.nan] * 3),
        *((flow.u_px_s, flow.v_px_s) if flow else [math.nan] * 2),
    )
