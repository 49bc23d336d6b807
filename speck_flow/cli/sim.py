"""`speck-flow sim`"""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from speck_flow.cli.flight_options import add_flight_arguments, build_flight_parameters
from speck_flow.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--mission", help="hover (the default), forward or square")
    add_flight_arguments(parser)
    parser.add_argument("--fault", help="such as chip-unplugged, or random; see docs/simulator.md")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="any parameter of the simulator or the controller, such as wind_m_s=4",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="write a report and the series")
    parser.add_argument(
        "--flights", type=int, metavar="N", help="fly N seeds in parallel, varying the conditions"
    )


def run(args: argparse.Namespace) -> int:
    from speck_flow.parameters import override_parameters
    from speck_flow.sim.controller_parameters import apply_assignments
    from speck_flow.sim.monte_carlo import fly_monte_carlo, fly_one, summarize_flights

    parameters = build_flight_parameters(args, args.mission)
    override_parameters(parameters, "simulator", fault=args.fault)
    apply_assignments(parameters, args.set)
    if args.flights is None:
        if args.out:
            from speck_flow.analysis.workflows import simulate_to_directory

            summary = simulate_to_directory(parameters, args.out)
        else:
            summary = fly_one(parameters, progress=True)
        print(json.dumps(asdict(summary)) if args.json else summary)
    elif args.flights < 1:
        raise UserError(f"--flights is {args.flights}", "give 1 or more")
    elif args.out:
        raise UserError("--out describes one flight", "leave --flights out, or use --json")
    else:
        flights = fly_monte_carlo(parameters, args.flights)
        statistics = summarize_flights(flights)
        lines = (f"{name}: {value:g}" for name, value in statistics.items() if value is not None)
        print(json.dumps(statistics | {"each": flights}) if args.json else "\n".join(lines))
    return 0
