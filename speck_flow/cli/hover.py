"""`speck-flow hover`: a simulated hover through the ROS nodes."""

import argparse
import json
import signal
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

from speck_flow.cli.flight_options import add_flight_arguments, build_flight_parameters


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flight_arguments(parser)
    parser.add_argument(
        "--mission", choices=("hover", "forward", "square"), help="overrides the file's mission"
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="default: a new directory in flights/"
    )
    parser.add_argument(
        "--clock", choices=("lockstep", "free"), help="free does not wait for a slow node"
    )


def run(args: argparse.Namespace) -> int:
    return fly_mission(args, "hover")


def fly_mission(args: argparse.Namespace, default_mission: str) -> int:
    """Fly `--mission`, else the file's, else `default_mission`. Return the exit status."""
    from speck_flow.ros.launch.simulated_flight import name_output_directory, run_simulated_flight

    parameters = build_flight_parameters(args, args.mission)
    mission = parameters["controller"].setdefault("mission", default_mission)
    # SIGTERM raises KeyboardInterrupt, so that the nodes are terminated on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    output_directory = args.out or name_output_directory(mission)
    use_ros = bool(find_spec("rclpy") and find_spec("speck_flow.msg"))
    summary = run_simulated_flight(parameters, output_directory, args.clock, use_ros)
    print(
        json.dumps(asdict(summary))
        if args.json
        else f"{summary}\nsee {output_directory}/report.html"
    )
    return int(summary.outcome != "completed")
