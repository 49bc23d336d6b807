"""`speck-flow report`"""

import argparse
from pathlib import Path

from speck_flow.cli.compare import add_log_arguments, build_log_selection


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_log_arguments(parser)
    parser.add_argument(
        "--out", type=Path, metavar="FILE.html", help="default: report.html beside the bag"
    )
    parser.add_argument(
        "--export",
        type=Path,
        metavar="DIR",
        help="also write every series as CSV, trajectories in TUM format, and the metrics as JSON",
    )


def run(args: argparse.Namespace) -> int:
    from speck_flow.analysis.workflows import report_bag

    for assessment, report_path in report_bag(build_log_selection(args), args.out, args.export):
        print(f"{assessment.headline}\nsee {report_path}")
    if args.export:
        print(f"exported to {args.export}")
    return 0
