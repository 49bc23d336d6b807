"""The arguments that `sim`, `hover` and `forward` share."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from speck_flow.parameters import Parameters


def add_flight_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of a simulated flight to `parser`."""
    parser.add_argument("--model", help="a shipped model's name, or a model file")
    parser.add_argument("--window-ms", type=int, metavar="MS", help="5 or 10 (default: 10)")
    parser.add_argument("--duration", type=float, metavar="S", help="flight time (default: 20)")
    parser.add_argument("--speed", type=float, metavar="M_S", help="in m/s (default: 0.5)")
    parser.add_argument("--seed", type=int, metavar="N", help="seeds floor, wind and noise")
    parser.add_argument("--floor", help="carpet, planks, tiles, stains or blank")
    parser.add_argument("--height", type=float, metavar="M", help="in m (default: 1.3)")
    parser.add_argument("--law", help="velocity, or the paper's: plain")
    parser.add_argument("--params", type=Path, metavar="FILE", help="a ROS parameter file")
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")


def build_flight_parameters(args: argparse.Namespace, mission: str | None) -> "Parameters":
    """Return the parameters by node for the options in `args`.

    A `mission` of `None` keeps the parameter file's.
    """
    from speck_flow.parameters import override_parameters, read_parameters

    parameters = read_parameters(args.params)
    override_parameters(
        parameters, "speck_reader", source="sim", model=args.model, window_ms=args.window_ms
    )
    mission_parameters = {"mission": mission, "duration_s": args.duration, "speed_m_s": args.speed}
    override_parameters(parameters, "controller", law=args.law, **mission_parameters)
    override_parameters(
        parameters, "simulator", seed=args.seed, floor=args.floor, height_m=args.height
    )
    return parameters
