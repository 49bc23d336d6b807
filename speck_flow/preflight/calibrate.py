"""The workflow of `speck-flow calibrate`: acquire data, fit, and update the parameter file."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from speck_flow.core.settings import select_fields
from speck_flow.errors import UserError
from speck_flow.estimation.camera import CameraCalibration
from speck_flow.events.recording import Recording
from speck_flow.flow.model import SHIPPED_MODEL_DIRECTORY, find_model
from speck_flow.flow.pipeline import FlowPipeline
from speck_flow.interfaces.hover_thrust import read_hover_thrust
from speck_flow.parameters import Parameters, override_parameters
from speck_flow.preflight.calibration import MOTION_INSTRUCTION, CalibrationResult, fit_calibration
from speck_flow.preflight.capture import Capture, FlowSource, wait_for_gyro
from speck_flow.preflight.dependencies import find_missing_ros_packages
from speck_flow.preflight.parameter_file import read_for_update, update_parameters

MAX_THRUST_RATIO = 1.3  # assumed: of the 90th to the 10th percentile, in a steady hover

Diagnostics = dict[str, Any]  # by the released keys of `speck-flow calibrate --json`
Notify = Callable[[str], None]


@dataclass(frozen=True)
class CalibrationRequest:
    """What to calibrate, and from which data.

    Attributes:
        parameter_path: The ROS parameter file to read and update, if any.
        input_path: A recording, a PX4 .ulg log for `hover_thrust`, or None for a live or
            simulated capture.
        load_recording: Opens `input_path` as a recording.
        model: Overrides the parameter file's model, unless None. It is saved with a camera's
            calibration.
        lever_arm_ratio: The lens's distance below the grip divided by its height, if known.
        latency_s: The delay that the nodes add to the flow in flight.
        duration_s: The duration of a live or simulated capture.
        namespace: The ROS namespace of PX4's topics and of the file's sections.
        simulation_seed: Selects a simulated drone, or None for a real one.
    """

    parameter_path: Path | None
    input_path: Path | None
    load_recording: Callable[[], Recording]
    model: str | None
    lever_arm_ratio: float | None
    latency_s: float
    duration_s: float
    namespace: str
    simulation_seed: int | None


def run_calibration(
    request: CalibrationRequest,
    on_result: Callable[[dict[str, Any], Diagnostics], None],
    notify: Notify,
) -> None:
    """Calibrate the camera or the hover thrust, and save the result if a file was given.

    Args:
        request: What to calibrate.
        on_result: Receives the controller's new parameters and the diagnostics. It is called
            before the file is written, so a write error does not lose them.
        notify: Receives instructions and warnings for the user.
    """
    parameters = read_for_update(request.parameter_path, request.namespace)
    override_parameters(parameters, "speck_reader", model=request.model)
    model_name = request.model
    if request.input_path and request.input_path.suffix.lower() == ".ulg":
        model_name = None  # the hover thrust does not depend on it
        changes, diagnostics = _calibrate_hover_thrust(request.input_path, notify)
    elif request.simulation_seed is not None:
        changes, diagnostics = _calibrate_simulated_camera(
            FlowSource.from_parameters(parameters), request.simulation_seed, request.duration_s
        )
    else:
        source = FlowSource.from_parameters(parameters)
        changes, diagnostics = _calibrate_camera(source, request, notify)
    if model_name:  # a calibration includes its model's gain and lag
        changes.setdefault("speck_reader", {})["model"] = _make_model_reference(model_name)
    on_result(changes["controller"], diagnostics)
    if request.parameter_path:
        update_parameters(request.parameter_path, changes, request.namespace)
        notify(f"updated {request.parameter_path}")
    else:
        notify("give --params FILE to save these")


def _make_model_reference(name_or_path: str) -> str:
    """Return a shipped model's name, or a path that is valid from any working directory."""
    path = find_model(name_or_path)
    is_shipped_name = path == SHIPPED_MODEL_DIRECTORY / f"{name_or_path}.npz"
    return name_or_path if is_shipped_name else str(path.absolute())


def _calibrate_hover_thrust(log_path: Path, notify: Notify) -> tuple[Parameters, Diagnostics]:
    estimate = read_hover_thrust(log_path)
    if estimate.percentile_90 > MAX_THRUST_RATIO * estimate.percentile_10:
        notify(
            f"the thrust varies from {estimate.percentile_10} to {estimate.percentile_90}; "
            "a log of a steady hover gives a better value"
        )
    diagnostics = {
        "tenth_percentile": estimate.percentile_10,
        "ninetieth_percentile": estimate.percentile_90,
    }
    return {"controller": {"hover_thrust": estimate.hover_thrust}}, diagnostics


def _calibrate_camera(
    source: FlowSource, request: CalibrationRequest, notify: Notify
) -> tuple[Parameters, Diagnostics]:
    if request.input_path:
        recording = request.load_recording()
        if recording.imu is None:
            raise UserError(
                f"{request.input_path} holds no gyro", "run `speck-flow record` with PX4 connected"
            )
        if recording.format != "hdf5":
            notify("assuming that the file's gyro is in the drone's axes: forward, right, down")
        capture = source.capture_recording(recording)
    else:
        capture = _capture_live(source, request, notify)
    if capture.imu is None:
        raise UserError("PX4's gyro stopped", "check the link with `speck-flow doctor`")
    lever_arm_ratio = request.lever_arm_ratio or 0.0
    result = fit_calibration(capture.flows, capture.imu, lever_arm_ratio, request.latency_s)
    if request.lever_arm_ratio is None:
        notify("focal_px assumes that the lens is level with your hands; see --below-grip")
    return {"controller": asdict(result.mounting)}, _summarize_fit(result)


def _capture_live(source: FlowSource, request: CalibrationRequest, notify: Notify) -> Capture:
    if missing := find_missing_ros_packages():
        raise UserError(
            f"subscribing to the gyro needs {' and '.join(missing)}",
            "source your ROS workspace, or give a recording or --sim",
        )
    from speck_flow.ros.support.gyro_listener import GyroListener

    with GyroListener(request.namespace) as gyro:
        if not wait_for_gyro(gyro.poll):
            raise UserError("PX4 sends no gyro", "check the link with `speck-flow doctor`")
        prompt = f"for {request.duration_s:g} s from now, {MOTION_INSTRUCTION}"
        return source.capture_live(
            request.duration_s, request.namespace, gyro.poll, lambda: notify(prompt)
        )


def _calibrate_simulated_camera(
    source: FlowSource, seed: int, duration_s: float
) -> tuple[Parameters, Diagnostics]:
    """The changes set `source: sim`, so the resulting file cannot fly a real drone."""
    from speck_flow.sim.rocking import Rocking, sample_rocking_conditions

    scenario, hand = sample_rocking_conditions(seed)
    rocking = Rocking(scenario, hand, duration_s)
    flows = [
        flow for _, flow in FlowPipeline(source.model, source.reducer).read(rocking.iter_spans())
    ]
    # Cancel the link's delay, so that only the lag of the pixels and the network remains.
    result = fit_calibration(flows, rocking.imu, rocking.lever_arm_ratio, hand.link_delay_s)
    truth = {
        f"true_{name}": value
        for name, value in select_fields(CameraCalibration, asdict(scenario)).items()
    }
    changes = {"controller": asdict(result.mounting), "speck_reader": {"source": "sim"}}
    return changes, _summarize_fit(result) | truth


def _summarize_fit(result: CalibrationResult) -> Diagnostics:
    return {
        "explained": round(result.explained_fraction, 3),
        "rate_rad_s": round(result.rate_rad_s, 2),
        "spread_yaw_deg": round(result.standard_errors.yaw_deg, 4),
        "spread_focal_share": round(result.standard_errors.focal_fraction, 4),
        "spread_delay_s": round(result.standard_errors.delay_s, 4),
    }
