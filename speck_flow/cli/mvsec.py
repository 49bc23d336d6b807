"""`speck-flow mvsec`"""

import argparse
import json
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "directory",
        type=Path,
        help="holds NAME_data.hdf5, and NAME_gt_flow_dist.npz or NAME_gt.hdf5",
    )
    parser.add_argument("--model", default="firenet", help="a FireNet, by name or file")
    parser.add_argument(
        "--resolution",
        type=int,
        choices=(32, 64, 128, 256),
        help="pool the 256x256 crop to this (default: by as much as the model pools)",
    )
    add_sequences_option(parser)
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def add_sequences_option(parser: argparse.ArgumentParser) -> None:
    """Add `--sequences` to `parser`."""
    parser.add_argument(
        "--sequences",
        nargs="+",
        metavar="NAME",
        help="MVSEC sequences (default: indoor_flying1 to 3, and outdoor_day1)",
    )


def run(args: argparse.Namespace) -> int:
    from speck_flow.evaluation.mvsec_workflow import evaluate_on_mvsec, format_mvsec_table

    report = evaluate_on_mvsec(args.model, args.directory, args.sequences, args.resolution)
    print(json.dumps(report) if args.json else format_mvsec_table(report))
    return 0
