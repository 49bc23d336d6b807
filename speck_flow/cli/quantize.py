"""`speck-flow quantize`"""

import argparse
import json
from pathlib import Path

from speck_flow.cli.recipe_options import add_recipe_options, parse_recipe_overrides
from speck_flow.cli.recording_options import parse_read_arguments
from speck_flow.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a float FireNet's model file")
    parser.add_argument("--out", type=Path, required=True, help="the int8 model file to write")
    parser.add_argument(
        "--aware",
        choices=("weights", "neurons"),
        help="fine-tune after calibration, with quantised weights, or weights and neurons",
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    add_recipe_options(parser, "calibrate, and train, on these instead of on simulated clips")


def run(args: argparse.Namespace) -> int:
    from speck_flow.learn.experiments.quantisation_workflow import (
        format_quantization_table,
        quantize_and_save,
    )

    if args.set and not args.aware:
        raise UserError("--set changes the training, and there is none", "add --aware")
    report = quantize_and_save(
        args.model,
        args.out,
        aware=args.aware,
        recordings=args.recordings or [],
        read_options=parse_read_arguments(args),
        overrides=parse_recipe_overrides(args),
        work_directory=args.work,
    )
    if args.json:
        print(json.dumps(report))
    else:
        print(f"{format_quantization_table(report)}\nwrote {args.out}")
    return 0
