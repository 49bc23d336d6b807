"""The workflow of `speck-flow view`: selects a source and serves its page until interrupted."""

import importlib.util
import os
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

from speck_flow.chip.encoder import Encoder
from speck_flow.chip.options import ChipOptions
from speck_flow.core.settings import build_settings, select_fields
from speck_flow.errors import UserError
from speck_flow.events.recording import ReadOptions, open_recording
from speck_flow.parameters import Parameters
from speck_flow.ros.support.settings import ComparerSettings, ReaderSettings
from speck_flow.sim.monte_carlo import build_flight_config, build_model_settings
from speck_flow.view import sources
from speck_flow.view.hot_pixels import read_mask
from speck_flow.view.server import ADDRESS, serve_page
from speck_flow.view.state import ViewState, build_calibration

DEFAULT_MASK_PATH = Path("hot_pixels.txt")
NICE_INCREMENT = 19  # the lowest priority, for sources that can run beside a flight


@dataclass(frozen=True)
class ViewOptions:
    """The options of `speck-flow view`.

    Attributes:
        source: "chip", "camera", "recording", "sim" or "launch".
        location: The camera's topic or the recording's path.
        parameters: Parameters by node: the model, the chip's options, the calibration if known,
            and the simulated flight.
        read_options: How to read the recording; `scale` also applies to a camera.
        namespace: The ROS namespace of the camera or the launch.
        port: The page's TCP port; 0 selects a free one.
        mask_path: The hot-pixel file; None selects the chip's, or else `DEFAULT_MASK_PATH`.
        reference: The serial port of an MTF-01P; an empty `device` selects none.
    """

    source: str
    location: str
    parameters: Parameters
    read_options: ReadOptions
    namespace: str
    port: int
    mask_path: Path | None
    reference: ComparerSettings


def run_view(options: ViewOptions, notify: Callable[[str], None]) -> None:
    """Serve the page of `options` until an exception, and pass its address to `notify`."""
    if options.source in ("camera", "launch"):
        _require_ros(options.source)
        os.nice(NICE_INCREMENT)  # before any thread starts, as threads inherit it
    chip_options = build_settings(
        ChipOptions, select_fields(ChipOptions, options.parameters["speck_reader"])
    )
    if options.mask_path:
        read_mask(options.mask_path)  # reports an unusable path before the user needs it
        if options.mask_path.exists():
            chip_options = replace(chip_options, hot_pixel_file=str(options.mask_path))
    mask_path = options.mask_path or Path(chip_options.hot_pixel_file or DEFAULT_MASK_PATH)
    state, source = _create_source(options, chip_options)
    active_sources = [source]
    if (reference := options.reference).device:
        active_sources.append(
            sources.stream_reference_sensor(
                state, reference.device, reference.baud, reference.sensor_yaw_deg
            )
        )
    with ExitStack() as stack:
        port = stack.enter_context(serve_page(state, options.port, mask_path.expanduser()))
        for source in active_sources:
            next(stack.enter_context(closing(source)))  # raises if the source cannot be opened
        notify(
            f"http://{ADDRESS}:{port}/ (Ctrl-C stops). From another computer, first run: "
            f"ssh -L {port}:{ADDRESS}:{port} USER@HOST"
        )
        while True:
            time.sleep(max([next(source) for source in active_sources]))


def _create_source(
    options: ViewOptions, chip_options: ChipOptions
) -> tuple[ViewState, sources.Source]:
    parameters = options.parameters
    model = build_model_settings(parameters).load()
    calibration = (
        build_flight_config(parameters).calibration
        if options.source == "sim"
        else build_calibration(parameters["controller"])
    )
    name = f"{options.source} {options.location}".strip()
    state = ViewState(name, Encoder.from_records(model.encoder), model.window_us, calibration)
    match options.source:
        case "chip":
            return state, sources.stream_chip(state, model, chip_options)
        case "camera":
            topic = ReaderSettings(source="camera", camera=options.location).camera  # validates it
            scale = options.read_options.scale or bool(parameters["speck_reader"].get("scale"))
            return state, sources.stream_camera(state, model, topic, options.namespace, scale)
        case "recording":
            recording = open_recording(Path(options.location), options.read_options)
            return state, sources.stream_recording(state, model, recording)
        case "sim":
            return state, sources.stream_simulator(state, model, parameters)
        case _:
            return state, sources.stream_launch(state, options.namespace)


def _require_ros(source: str) -> None:
    for module in ("rclpy", "speck_flow.msg") if source == "launch" else ("rclpy",):
        if not importlib.util.find_spec(module):
            raise UserError(
                f"--{source} needs {module}", "source your ROS 2 workspace, or use ./run view"
            )
