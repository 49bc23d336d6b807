"""`speck-flow convert`"""

import argparse
import json
from pathlib import Path

from speck_flow.cli.recipe_options import add_recipe_options, parse_recipe_overrides
from speck_flow.cli.recording_options import parse_read_arguments
from speck_flow.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a shipped model's name, or a model file")
    parser.add_argument(
        "--out",
        type=Path,
        help="the model file to write; without it, any model's load on the chip is only reported",
    )
    parser.add_argument(
        "--until",
        choices=("plain", "calibrated", "tuned"),
        help="the last step; plain is the paper's (default: tuned)",
    )
    parser.add_argument(
        "--events-per-s",
        type=float,
        metavar="RATE",
        help="the event rate that the cores must keep up with (default: the model's own)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")
    add_recipe_options(parser, "calibrate, fine-tune and measure on these instead of in simulation")


def run(args: argparse.Namespace) -> int:
    from speck_flow.learn.experiments.conversion_workflow import (
        ConversionRequest,
        convert_and_measure,
    )

    request = None
    if args.out:
        if args.set and args.until not in (None, "tuned"):
            raise UserError(
                f"--set changes the fine-tuning, which --until {args.until} skips", "omit --until"
            )
        overrides = parse_recipe_overrides(args)
        if args.events_per_s is not None:
            overrides["events_per_s"] = args.events_per_s
        request = ConversionRequest(args.out, args.until, overrides, args.work)
    elif args.until or args.set or args.events_per_s is not None:
        raise UserError("--until, --set and --events-per-s change a conversion", "give --out")
    report = convert_and_measure(
        args.model, args.recordings or [], parse_read_arguments(args), request
    )
    print(json.dumps(report.to_dict()) if args.json else report.to_text())
    return 0
