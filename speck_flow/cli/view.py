"""`speck-flow view`"""

import argparse
from contextlib import suppress
from pathlib import Path

from speck_flow.chip.options import NOISE_FILTERS
from speck_flow.cli.recording_options import add_read_options, parse_read_arguments

DEFAULT_PORT = 8128


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "file", nargs="?", type=Path, metavar="FILE", help="play an event file or a ROS bag"
    )
    source.add_argument("--chip", action="store_true", help="open the Speck (the default)")
    source.add_argument("--camera", metavar="TOPIC", help="subscribe to an event camera")
    source.add_argument("--sim", action="store_true", help="fly the simulated drone")
    source.add_argument("--launch", action="store_true", help="subscribe to a running launch")
    parser.add_argument(
        "--port", type=int, default=DEFAULT_PORT, help="0 selects a free one (default: %(default)s)"
    )
    parser.add_argument("--model", help="a shipped model's name, or a model file")
    parser.add_argument("--window-ms", type=int, metavar="MS", help="5 or 10 (default: 10)")
    parser.add_argument("--params", type=Path, metavar="FILE", help="a ROS parameter file")
    parser.add_argument("--mission", help="of --sim: hover (the default), forward or square")
    parser.add_argument("--namespace", default="", help="of the launch or the camera")
    parser.add_argument("--noise-filter", choices=NOISE_FILTERS, help="the chip's event filter")
    parser.add_argument(
        "--hot-pixel-file",
        type=Path,
        metavar="FILE.txt",
        help="the mask that the chip applies and the page adds to (default: add to hot_pixels.txt)",
    )
    reference = parser.add_argument_group("an MTF-01P on a serial port")
    reference.add_argument("--device", default="", metavar="PORT", help="such as /dev/ttyUSB0")
    reference.add_argument("--baud", type=int, help="default: 115200")
    reference.add_argument(
        "--sensor-yaw-deg", type=float, metavar="DEG", help="its x axis, clockwise from the nose"
    )
    add_read_options(parser)


def run(args: argparse.Namespace) -> int:
    from speck_flow.core.settings import build_settings
    from speck_flow.parameters import override_parameters, read_parameters
    from speck_flow.ros.support.settings import ComparerSettings
    from speck_flow.view.workflow import ViewOptions, run_view

    parameters = read_parameters(args.params, namespace=args.namespace or None)
    override_parameters(
        parameters,
        "speck_reader",
        model=args.model,
        window_ms=args.window_ms,
        noise_filter=args.noise_filter,
    )
    override_parameters(parameters, "controller", mission=args.mission)
    is_selected = {
        "recording": args.file is not None,
        "camera": args.camera is not None,
        "sim": args.sim,
        "launch": args.launch,
    }
    reference_values = {
        name: value
        for name in ("device", "baud", "sensor_yaw_deg")
        if (value := getattr(args, name)) is not None
    }
    options = ViewOptions(
        source=next(filter(is_selected.get, is_selected), "chip"),
        location=str(args.file or args.camera or ""),
        parameters=parameters,
        read_options=parse_read_arguments(args),
        namespace=args.namespace,
        port=args.port,
        mask_path=args.hot_pixel_file,
        reference=build_settings(ComparerSettings, reference_values),
    )
    with suppress(KeyboardInterrupt):  # the normal way to stop
        run_view(options, lambda text: print(text, flush=True))
    return 0
