"""The hover thrust of a vehicle, from its PX4 flight log."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pyulog import ULog

from speck_flow.errors import UserError
from speck_flow.estimation.state_estimator import HOVER_THRUST_RANGE
from speck_flow.interfaces.px4_files import open_ulog

# The fields that are read, by topic. PX4's default profile logs all of them.
FIELDS_BY_TOPIC = {
    "vehicle_thrust_setpoint": ("xyz[2]",),
    "vehicle_land_detected": ("landed", "ground_contact"),
    "vehicle_attitude": ("q[1]", "q[2]"),
    "hover_thrust_estimate": ("hover_thrust", "valid"),
}
MIN_AIRBORNE_S = 5.0
MIN_SAMPLE_COUNT = 50
IDLE_THRUST = 0.02  # at or below it the motors are cut
CLAMP_TOLERANCE = 0.005
LOG_REMEDY = "log a 30 s hover in Position or Altitude mode, with the flying load"


@dataclass(frozen=True)
class HoverThrustStatistics:
    """The median and spread of the vertical thrust in the air, as fractions of full thrust."""

    hover_thrust: float
    percentile_10: float
    percentile_90: float


def read_hover_thrust(path: Path) -> HoverThrustStatistics:
    """Summarize the thrust in the air in the ULog at `path`.

    PX4's own estimate is used only if the log lacks the thrust, because that estimate is clamped
    and starts only above 1 m.
    """
    log = open_ulog(path, *FIELDS_BY_TOPIC)
    thrusts = _select_airborne_thrusts(log, path)
    if thrusts is None:
        thrusts = _select_px4_estimates(log, path)
    statistics = HoverThrustStatistics(
        *(round(x, 3) for x in np.percentile(thrusts, (50, 10, 90)).tolist())
    )
    if not HOVER_THRUST_RANGE[0] <= statistics.hover_thrust <= HOVER_THRUST_RANGE[1]:
        raise UserError(
            f"the vehicle hovers at {statistics.hover_thrust} of full thrust, and the controller "
            f"accepts {HOVER_THRUST_RANGE[0]} to {HOVER_THRUST_RANGE[1]}",
            "change its load or its motors",
        )
    return statistics


def _select_airborne_thrusts(log: ULog, path: Path) -> np.ndarray | None:
    setpoints = _read_columns(log, "vehicle_thrust_setpoint")
    land_states = _read_columns(log, "vehicle_land_detected")
    if setpoints is None or land_states is None:
        return None
    t_s, thrusts = setpoints[0], -setpoints[1]
    is_airborne = ~_sample_latest(land_states, t_s).any(axis=0) & (thrusts > IDLE_THRUST)
    if (attitudes := _read_columns(log, "vehicle_attitude")) is not None:
        thrusts = thrusts * (1 - 2 * (_sample_latest(attitudes, t_s) ** 2).sum(axis=0))  # cos(tilt)
    thrusts = thrusts[is_airborne]
    airborne_s = len(thrusts) * np.median(np.diff(t_s)) if len(thrusts) > 1 else 0.0
    if airborne_s < MIN_AIRBORNE_S:
        raise UserError(
            f"{path} has {airborne_s:.1f} s in the air, and {MIN_AIRBORNE_S:g} s are needed",
            LOG_REMEDY,
        )
    return thrusts


def _select_px4_estimates(log: ULog, path: Path) -> np.ndarray:
    columns = _read_columns(log, "hover_thrust_estimate")
    estimates = np.empty(0) if columns is None else columns[1, columns[2] != 0]
    if len(estimates) < MIN_SAMPLE_COUNT:
        raise UserError(
            f"{path} has no thrust, and {len(estimates)} valid estimates of hover thrust where "
            f"{MIN_SAMPLE_COUNT} are needed",
            f"set bit 0 of SDLOG_PROFILE, and {LOG_REMEDY}",
        )
    center, half_range = (
        log.initial_parameters.get(name, np.nan) for name in ("MPC_THR_HOVER", "HTE_THR_RANGE")
    )
    if abs(np.median(estimates) - center) >= half_range - CLAMP_TOLERANCE:
        raise UserError(
            f"{path} has no thrust, and PX4's estimate is clamped at MPC_THR_HOVER "
            f"{center:.2f} ± {half_range:.2f}",
            f"set bit 0 of SDLOG_PROFILE, and {LOG_REMEDY}",
        )
    return estimates


def _read_columns(log: ULog, topic: str) -> np.ndarray | None:
    """Return the finite samples of `topic` as (time in s and each field, N), or None if none."""
    names = ("timestamp", *FIELDS_BY_TOPIC[topic])
    for dataset in log.data_list:
        if (dataset.name, dataset.multi_id) == (topic, 0) and set(names) <= dataset.data.keys():
            with np.errstate(invalid="ignore"):  # a corrupt log can hold signalling NaNs
                columns = np.array([dataset.data[name] for name in names], float)
            columns[0] *= 1e-6
            columns = columns[:, np.isfinite(columns).all(axis=0)]
            return columns if columns.size else None
    return None


def _sample_latest(columns: np.ndarray, t_s: np.ndarray) -> np.ndarray:
    """Return the latest fields of `columns` at each time of `t_s`, shape (field, len(t_s))."""
    return columns[1:, (columns[0].searchsorted(t_s, "right") - 1).clip(0)]
