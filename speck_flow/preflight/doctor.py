"""The workflow of `speck-flow doctor`: all preflight checks, in order. It publishes nothing."""

import importlib
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from speck_flow.chip import access
from speck_flow.core.checks import CheckResult
from speck_flow.core.telemetry import HoverThrust, Range
from speck_flow.errors import UserError
from speck_flow.events.recording import Recording
from speck_flow.interfaces.px4_files import read_px4_parameters, read_px4_version
from speck_flow.interfaces.px4_safety_checks import check_px4_parameters
from speck_flow.interfaces.telemetry_snapshot import TelemetrySnapshot
from speck_flow.parameters import Parameters, read_parameters
from speck_flow.preflight import camera_checks, file_checks, link_checks
from speck_flow.preflight.calibration import MOTION_INSTRUCTION
from speck_flow.preflight.capture import Capture, FlowSource, GyroPoll, wait_for_gyro
from speck_flow.preflight.dependencies import find_missing_ros_packages
from speck_flow.preflight.px4_setup_checks import VehicleSetup, check_px4_setup


def run_checks(
    parameter_path: Path | None,
    px4_path: Path | None,
    load_recording: Callable[[], Recording] | None,
    namespace: str,
    duration_s: float,
    notify: Callable[[str], None],
    setup: VehicleSetup,
) -> Iterator[CheckResult]:
    """Yield each check's result as it completes. A failed check does not stop the others.

    Args:
        parameter_path: The flight's ROS parameter file, or None for the shipped parameters.
        px4_path: PX4's parameter export or .ulg log, if any.
        load_recording: Opens the recording for the floor and mounting checks. If None, they use
            a live capture.
        namespace: The ROS namespace of PX4's topics.
        duration_s: The duration of a live capture.
        notify: Receives the instruction for the user when a live capture starts.
        setup: What the user states about the vehicle. The other fields are filled in here.
    """
    launch_result, parameters, source_name = _load_parameters(parameter_path, namespace)
    access_results = [] if source_name == "camera" else access.check_access()
    yield from access_results
    yield launch_result
    ros_result, snapshot = _probe_ros(namespace)
    yield ros_result
    settings, px4_hover_thrust = file_checks.build_control_settings(parameters), 0.0
    if snapshot:
        yield from link_checks.check_link(snapshot, settings)
        px4_hover_thrust = link_checks.replay_telemetry(snapshot, settings).hover_thrust
    else:
        for name in link_checks.CHECK_NAMES:
            yield CheckResult.from_skip(name, "it needs ROS", "see ros")
    received_types = {type(sample) for _, sample in snapshot.samples} if snapshot else set()
    setup = replace(
        setup,
        needs_dist_bottom=Range not in received_types and not settings.start_height_m,
        extra_topic_count=len(received_types & {Range, HoverThrust}),
    )
    yield from _check_px4_file(px4_path, setup)
    calibration = None
    if launch_result.ok:
        calibration_result, calibration = file_checks.check_calibration(parameters)
        yield calibration_result
        if not setup.flow_sensor_mode:
            yield file_checks.check_hover_thrust(parameters, px4_hover_thrust, px4_path)
    else:
        for name in ("calibration", "hover_thrust"):
            yield CheckResult.from_skip(name, "it needs valid parameters", "see parameters")

    if source_name == "camera":
        has_live_events, remedy = bool(snapshot) and launch_result.ok, "see parameters and ros"
    else:
        has_live_events = all(result.ok for result in access_results)
        remedy = "connect the Speck, or give --recording"
    if not (has_live_events or load_recording):
        yield from _skip_camera_checks("there are no events", remedy)
        return
    source = FlowSource.from_parameters(parameters)
    source_name = "recording" if load_recording else "camera" if source.topic else "chip"
    try:
        if load_recording:
            capture = source.capture_recording(load_recording())
        else:
            has_px4 = bool(snapshot and snapshot.samples)
            capture = _capture_live(source, namespace, has_px4, duration_s, notify)
            yield camera_checks.check_windows(capture, duration_s, source_name)
    except UserError as error:
        yield CheckResult.from_error(source_name, error)
        yield from _skip_camera_checks("there is no flow", f"see {source_name}")
        return
    yield camera_checks.check_floor(capture)
    yield camera_checks.check_mounting(capture, calibration)


def _load_parameters(path: Path | None, namespace: str) -> tuple[CheckResult, Parameters, object]:
    """Return the "parameters" check, the parameters, and the reader's `source`.

    Invalid parameters are replaced by the shipped ones, so that the other checks can run.
    """
    try:
        parameters = read_parameters(path, namespace=namespace or None)
    except UserError as error:
        return CheckResult.from_error("parameters", error), read_parameters(None), None
    result = file_checks.check_launch(parameters, namespace)
    source_name = parameters["speck_reader"].get("source")
    return result, parameters if result.ok else read_parameters(None), source_name


def _probe_ros(namespace: str) -> tuple[CheckResult, TelemetrySnapshot | None]:
    """Return the "ros" check and, if it passed, a snapshot of PX4's telemetry."""
    remedy = "build px4_msgs and speck_flow with colcon, and source that workspace"
    if missing := find_missing_ros_packages():
        cause = f"there is no {' and no '.join(missing)}"
        return CheckResult.from_failure("ros", cause, remedy), None
    try:
        # Importing the controller loads every message type that it uses.
        importlib.import_module("speck_flow.ros.nodes.controller")
        from speck_flow.ros.support.px4_probe import capture_telemetry_snapshot

        snapshot = capture_telemetry_snapshot(namespace)
    except ImportError as error:
        load_error = UserError(f"the nodes do not load ({error})", remedy)
        return CheckResult.from_error("ros", load_error), None
    except UserError as error:
        return CheckResult.from_error("ros", error), None
    domain = os.environ.get("ROS_DOMAIN_ID") or "0"
    return CheckResult.from_success("ros", f"the nodes load, and the domain is {domain}"), snapshot


def _check_px4_file(path: Path | None, setup: VehicleSetup) -> list[CheckResult]:
    def check_values(values: dict[str, float], setup: VehicleSetup) -> list[CheckResult]:
        # The flow-sensor mode never enters Offboard.
        safety_results = [] if setup.flow_sensor_mode else check_px4_parameters(values)
        return safety_results + check_px4_setup(values, setup)

    def skip_checks(cause: str, remedy: str) -> list[CheckResult]:
        return [CheckResult.from_skip(r.name, cause, remedy) for r in check_values({}, setup)]

    if path is None:
        return skip_checks("no --px4 export or log was given", "give --px4 FILE")
    try:
        values, version = read_px4_parameters(path), read_px4_version(path)
    except UserError as error:
        skipped_results = skip_checks("the --px4 file is invalid", "see px4_file")
        return [CheckResult.from_error("px4_file", error), *skipped_results]
    return check_values(values, replace(setup, version=version))


def _skip_camera_checks(cause: str, remedy: str) -> list[CheckResult]:
    return [CheckResult.from_skip(name, cause, remedy) for name in camera_checks.CHECK_NAMES]


def _capture_live(
    source: FlowSource,
    namespace: str,
    has_px4: bool,
    duration_s: float,
    notify: Callable[[str], None],
) -> Capture:
    with ExitStack() as stack:
        poll_gyro: GyroPoll = list
        if has_px4:
            from speck_flow.ros.support.gyro_listener import GyroListener

            poll_gyro = stack.enter_context(GyroListener(namespace)).poll
            wait_for_gyro(poll_gyro)
        prompt = f"for {duration_s:g} s from now, at flying height, {MOTION_INSTRUCTION}"
        return source.capture_live(duration_s, namespace, poll_gyro, partial(notify, prompt))
