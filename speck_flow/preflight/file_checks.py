"""Checks on the ROS parameter file of the flight."""

from dataclasses import asdict, fields
from pathlib import Path

from speck_flow.control.settings import ControlSettings
from speck_flow.core.checks import CheckResult
from speck_flow.core.settings import build_settings, select_fields
from speck_flow.errors import UserError
from speck_flow.estimation.camera import CameraCalibration
from speck_flow.estimation.state_estimator import HOVER_THRUST_RANGE
from speck_flow.interfaces.hover_thrust import read_hover_thrust
from speck_flow.interfaces.px4_files import is_ulog
from speck_flow.parameters import Parameters
from speck_flow.preflight.link_checks import PLACEHOLDER_CALIBRATION
from speck_flow.ros.launch.graph import build_flight_graph
from speck_flow.ros.support.settings import LIVE_SOURCES

MAX_THRUST_ERROR = 0.1  # the relative error that a takeover is designed to tolerate
PLACEHOLDER_VALUES = {"hover_thrust": 0.0, **asdict(PLACEHOLDER_CALIBRATION)}


def check_launch(parameters: Parameters, namespace: str) -> CheckResult:
    """Validate `parameters` and `namespace` as a launch does, except for the calibrated values."""
    if (source := parameters["speck_reader"].get("source", "chip")) not in LIVE_SOURCES:
        return CheckResult.from_failure(
            "parameters", f"the source is {source}", "give the drone's own file"
        )
    try:
        build_flight_graph(
            parameters | {"controller": PLACEHOLDER_VALUES | parameters["controller"]}, namespace
        )
    except UserError as error:
        return CheckResult.from_error("parameters", error)
    shadow = ", in shadow mode" if parameters["controller"].get("shadow") else ""
    return CheckResult.from_success("parameters", f"a launch would accept them{shadow}")


def build_control_settings(parameters: Parameters) -> ControlSettings:
    """Return the controller's settings from `parameters`, with placeholders for missing values."""
    return build_settings(
        ControlSettings,
        select_fields(ControlSettings, PLACEHOLDER_VALUES | parameters["controller"]),
    )


def check_calibration(parameters: Parameters) -> tuple[CheckResult, CameraCalibration | None]:
    """Check that `parameters` hold a camera calibration, and return it too if they do."""
    values = select_fields(CameraCalibration, parameters["controller"])
    if missing := [field.name for field in fields(CameraCalibration) if field.name not in values]:
        remedy = "run speck-flow calibrate --params FILE, and give doctor the same --params"
        return CheckResult.from_failure(
            "calibration", f"not set: {', '.join(missing)}", remedy
        ), None
    cause = ", ".join(f"{name} {value}" for name, value in values.items())
    return CheckResult.from_success("calibration", cause), build_settings(CameraCalibration, values)


def check_hover_thrust(
    parameters: Parameters, px4_estimate: float, px4_file: Path | None
) -> CheckResult:
    """Check that the controller has a plausible hover thrust.

    Args:
        parameters: The flight's parameters, by node.
        px4_estimate: The normalized hover thrust received from PX4, or 0 if none was.
        px4_file: PX4's parameter export or log. A logged hover is compared with `hover_thrust`.
    """
    name, remedy = "hover_thrust", "run speck-flow calibrate FLIGHT.ulg --params FILE"
    configured = parameters["controller"].get(name)
    if configured is None:
        return CheckResult.from_failure(name, "it is not set", remedy)
    if configured < HOVER_THRUST_RANGE[0]:
        has_estimate = px4_estimate >= HOVER_THRUST_RANGE[0]
        estimate = f"{px4_estimate:.2f}" if has_estimate else "not received"
        return CheckResult.from_condition(
            name, has_estimate, f"it waits for PX4's estimate, which is {estimate}", remedy
        )
    if not (logged := _read_logged_thrust(px4_file)):
        return CheckResult.from_success(
            name, f"it is set to {configured}, and no logged hover was compared"
        )
    within_tolerance = abs(configured / logged - 1) <= MAX_THRUST_ERROR
    return CheckResult.from_condition(
        name, within_tolerance, f"it is {configured}, and the log gives {logged}", remedy
    )


def _read_logged_thrust(path: Path | None) -> float | None:
    try:
        return read_hover_thrust(path).hover_thrust if path and is_ulog(path) else None
    except UserError:  # a ground test's log has PX4's parameters, but no hover
        return None
