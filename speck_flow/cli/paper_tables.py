"""`speck-flow paper-tables`"""

import argparse
import json
from pathlib import Path

from speck_flow.cli.recipe_options import add_recipe_options, parse_recipe_overrides
from speck_flow.cli.recording_options import parse_read_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, help="directory for the models")
    parser.add_argument(
        "--recipe", default="paper-tables", help="trains each variant (default: %(default)s)"
    )
    parser.add_argument(
        "--variants", nargs="+", metavar="NAME", help="Table II is of the first (default: all six)"
    )
    parser.add_argument(
        "--score-on", nargs="+", default=[], metavar="PATH", help="score on these recordings too"
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")
    add_recipe_options(parser)


def run(args: argparse.Namespace) -> int:
    from speck_flow.learn.experiments.paper_tables_workflow import (
        format_paper_tables,
        train_and_score_variants,
    )

    report = train_and_score_variants(
        args.recipe,
        parse_recipe_overrides(args),
        variant_names=args.variants,
        training_recordings=args.recordings or [],
        test_recordings=args.score_on,
        read_options=parse_read_arguments(args),
        output_directory=args.out,
        work_directory=args.work,
    )
    print(json.dumps(report) if args.json else format_paper_tables(report))
    return 0
