"""`speck-flow evaluate`"""

import argparse
import json
from pathlib import Path

from speck_flow.cli.recording_options import add_read_options, parse_read_arguments
from speck_flow.errors import UserError

MAX_SEEDS = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "recordings",
        nargs="*",
        metavar="RECORDING",
        help="event files or directories; with none, simulated floors that training has not seen",
    )
    parser.add_argument(
        "--model", default="default", help="a shipped model's name, or a model file"
    )
    parser.add_argument(
        "--truth", type=Path, metavar="FILE.h5", help="one recording's flow, laid out as estimate's"
    )
    parser.add_argument(
        "--seeds", type=int, default=1, help="runs of each motion on each simulated floor"
    )
    parser.add_argument(
        "--picture", type=Path, metavar="FILE.png", help="draw the sparsification curve"
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")
    add_read_options(parser)


def run(args: argparse.Namespace) -> int:
    from speck_flow.evaluation.score_tables import format_report, save_sparsification
    from speck_flow.learn.experiments.evaluation_workflow import evaluate_model

    _validate_arguments(args)
    report = evaluate_model(
        args.model, args.recordings, parse_read_arguments(args), args.truth, args.seeds
    )
    print(json.dumps({"model": args.model, **report}) if args.json else format_report(report))
    if args.picture:
        if not (curve := report["overall"]["sparsification"]):
            raise UserError("the truth holds no motion, so there is no curve", "omit --picture")
        save_sparsification(curve, args.picture)
    return 0


def _validate_arguments(args: argparse.Namespace) -> None:
    from speck_flow.core.files import check_output_path

    if not 1 <= args.seeds <= MAX_SEEDS:
        raise UserError(f"--seeds is {args.seeds}", f"give 1 to {MAX_SEEDS}")
    if args.picture:
        check_output_path(args.picture, (".png", ".pdf", ".svg"))
        if args.recordings and not args.truth:
            raise UserError("the sparsification curve needs truth", "give --truth, or no recording")
