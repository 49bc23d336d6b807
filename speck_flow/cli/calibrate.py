"""`speck-flow calibrate`: the camera's mounting from rocking the drone, or its hover thrust."""

import argparse
import json
import sys
from functools import partial
from pathlib import Path

from speck_flow.cli.recording_options import add_read_options, open_from_arguments
from speck_flow.errors import UserError

DEFAULT_LATENCY_MS = 2.0  # assumed: three hops between nodes
ARGUMENT_RANGES = {
    "duration": (6, 300),
    "height": (0.3, 10),
    "below_grip": (-0.25, 0.25),
    "latency_ms": (0, 100),
    "seed": (0, 2**31),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "file",
        type=Path,
        nargs="?",
        metavar="FILE",
        help="from `speck-flow record`, or a PX4 .ulg log for hover_thrust; default: live",
    )
    add("--params", "--out", type=Path, metavar="FILE", help="a ROS parameter file to update")
    add("--height", type=float, metavar="M", help="of the lens above the floor")
    add("--below-grip", type=float, metavar="M", help="how far the lens is below your hands")
    add("--duration", type=float, default=20.0, metavar="S", help="live or simulated (default: 20)")
    add("--namespace", default="", help="of PX4's topics")
    add("--model", help="a model's name or file, saved to --params; default: that of --params")
    add(
        "--latency-ms",
        type=float,
        default=DEFAULT_LATENCY_MS,
        metavar="MS",
        help="what the nodes add to the flow's delay in flight (default: %(default)g)",
    )
    add("--sim", action="store_true", help="calibrate a simulated hand-held drone")
    add("--seed", type=int, default=0, metavar="N", help="seeds --sim's drone, floor and motion")
    add("--json", action="store_true", help="print the result as JSON")
    add_read_options(parser)


def run(args: argparse.Namespace) -> int:
    from speck_flow.preflight.calibrate import CalibrationRequest, run_calibration

    _check_arguments(args)
    request = CalibrationRequest(
        parameter_path=args.params,
        input_path=args.file,
        load_recording=partial(open_from_arguments, args),
        model=args.model,
        lever_arm_ratio=args.below_grip / args.height if args.height else None,
        latency_s=args.latency_ms * 1e-3,
        duration_s=args.duration,
        namespace=args.namespace,
        simulation_seed=args.seed if args.sim else None,
    )
    run_calibration(request, partial(_print_result, args.json), _print_notice)
    return 0


def _check_arguments(args: argparse.Namespace) -> None:
    for name, (low, high) in ARGUMENT_RANGES.items():
        if (value := getattr(args, name)) is not None and not low <= value <= high:
            raise UserError(f"--{name.replace('_', '-')} is {value}", f"give {low} to {high}")
    if (args.height is None) != (args.below_grip is None):
        raise UserError("--height and --below-grip correct focal_px together", "give both")
    if args.sim and (args.file or args.height):
        raise UserError("--sim makes its own recording, height and grip", "leave them out")
    if args.sim and args.params and args.params.exists():
        raise UserError(f"{args.params} may be a real drone's", "give --sim a new file")


def _print_result(as_json: bool, values: dict[str, object], diagnostics: dict[str, object]) -> None:
    if as_json:
        print(json.dumps(values | diagnostics))
        return
    for name, value in values.items():
        print(f"{name}: {json.dumps(value)}")
    for name, value in diagnostics.items():
        print(f"# {name}: {value}")


def _print_notice(text: str) -> None:
    print(f"speck-flow calibrate: {text}", file=sys.stderr, flush=True)
