"""`speck-flow bench`"""

import argparse
import json

from speck_flow.errors import UserError

MAX_SECONDS = 3600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model", default="default", help="a shipped model's name, or a model file"
    )
    parser.add_argument("--seed", type=int, default=0, help="random seed of the simulated events")
    parser.add_argument(
        "--seconds", type=float, default=30, help="time to spend measuring, excluding set-up"
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run(args: argparse.Namespace) -> int:
    if not 0 <= args.seconds <= MAX_SECONDS:
        raise UserError(f"--seconds is {args.seconds:g}", f"give 0 to {MAX_SECONDS}")
    if args.seed < 0:
        raise UserError(f"--seed is {args.seed}", "give 0 or more")
    from speck_flow.bench.suite import format_report, run_benchmarks
    from speck_flow.flow.model import load_model

    report = run_benchmarks(load_model(args.model), args.seed, args.seconds)
    print(json.dumps(report) if args.json else format_report(report))
    return 0
