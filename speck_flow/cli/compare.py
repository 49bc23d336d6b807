"""`speck-flow compare`"""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from speck_flow.analysis.workflows import LogSelection


def add_log_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that `compare` and `report` have in common to `parser`."""
    parser.add_argument("bag", type=Path, metavar="BAG", help="a flight's bag, or its directory")
    parser.add_argument(
        "--ulog", type=Path, metavar="FILE", help="take the MTF-01P's flow from PX4's flight log"
    )
    parser.add_argument(
        "--mocap",
        metavar="TOPIC",
        help="the motion capture's pose or odometry topic (default: the bag's only one)",
    )
    parser.add_argument(
        "--flight", type=int, metavar="N", help="only the Nth takeover (default: each one)"
    )


def build_log_selection(args: argparse.Namespace) -> "LogSelection":
    """Collect the arguments of `add_log_arguments` from `args`."""
    from speck_flow.analysis.workflows import LogSelection

    return LogSelection(args.bag, args.ulog, args.mocap, args.flight)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_log_arguments(parser)
    parser.add_argument(
        "--smooth",
        type=float,
        default=0.5,
        metavar="S",
        help="moving average length (default: 0.5)",
    )
    parser.add_argument(
        "--span",
        type=float,
        nargs=2,
        metavar=("FROM_S", "TO_S"),
        help="on the report's time axis (default: from takeover to hand-back)",
    )
    parser.add_argument("--out", type=Path, metavar="FILE", help="a figure: .png, .svg or .pdf")
    parser.add_argument("--json", action="store_true", help="print the metrics as JSON")


def run(args: argparse.Namespace) -> int:
    from speck_flow.analysis.workflows import compare_bag

    comparison = compare_bag(build_log_selection(args), args.smooth, args.span, args.out)
    print(json.dumps(comparison.to_dict()) if args.json else comparison)
    return 0
