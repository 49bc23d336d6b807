"""`speck-flow replay`"""

import argparse
import json
from pathlib import Path

from speck_flow.cli.recording_options import add_read_options, parse_read_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bag", type=Path, metavar="BAG", help="a flight's bag, or an event file")
    parser.add_argument("--model", help="override the model: a shipped model's name, or a file")
    parser.add_argument("--params", type=Path, metavar="FILE", help="parameter overrides")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="override one parameter, such as kp_per_s=3; may be repeated",
    )
    parser.add_argument("--controller-only", action="store_true", help="use the recorded flow")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="both runs: .csv, .png, .svg, .pdf"
    )
    parser.add_argument("--json", action="store_true", help="print the difference as JSON")
    add_read_options(parser)


def run(args: argparse.Namespace) -> int:
    from speck_flow.analysis.replay.difference import run_replay
    from speck_flow.analysis.replay.overrides import ReplayOverrides

    overrides = ReplayOverrides.from_arguments(args.model, args.params, args.set)
    options = parse_read_arguments(args)
    difference = run_replay(args.bag, overrides, options, args.controller_only, args.out)
    print(json.dumps(difference.to_dict()) if args.json else difference)
    return 0
