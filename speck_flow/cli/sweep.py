"""`speck-flow sweep`"""

import argparse
import json
import os
from pathlib import Path

from speck_flow.cli.mvsec import add_sequences_option
from speck_flow.cli.recipe_options import add_recipe_options, parse_recipe_overrides
from speck_flow.errors import UserError

SIRACUSA_MEMORY = ["128kB", "1.5MB", "32MB"]
MAX_DEFAULT_JOBS = 4  # the largest variant needs a few gigabytes of memory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "recipe",
        nargs="?",
        default="firenet-sweep",
        help="trains each variant (default: %(default)s)",
    )
    parser.add_argument(
        "--out", type=Path, required=True, help="directory for tables, plots, models"
    )
    axes = parser.add_argument_group("the variants; each list's first value is the baseline's")
    for name, values, default in (
        ("--channels", "32 16 8 4", [32, 16, 8, 4]),
        ("--resolution", "128 64 32, after 256 with --mvsec", None),
        ("--depth", "7 5", [7, 5]),
    ):
        axes.add_argument(
            name, type=int, nargs="+", default=default, metavar="N", help=f"default: {values}"
        )
    axes.add_argument(
        "--recurrence",
        nargs="+",
        choices=("yes", "no"),
        default=["yes", "no"],
        help="default: both",
    )
    axes.add_argument(
        "--grid", action="store_true", help="every combination, not one axis at a time"
    )
    parser.add_argument(
        "--mvsec", type=Path, metavar="DIRECTORY", help="score on MVSEC, not simulation"
    )
    add_sequences_option(parser)
    parser.add_argument(
        "--memory",
        nargs="+",
        default=SIRACUSA_MEMORY,
        metavar="SIZE",
        help=f"the levels of a memory hierarchy (default: Siracusa's {' '.join(SIRACUSA_MEMORY)})",
    )
    parser.add_argument(
        "--jobs",
        type=int,
        default=min(os.cpu_count() or 1, MAX_DEFAULT_JOBS),
        help="variants at once (default: %(default)s)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of the tables")
    add_recipe_options(parser)


def run(args: argparse.Namespace) -> int:
    from speck_flow.learn.experiments.sweep_workflow import SweepAxes, run_sweep_and_report

    if args.jobs < 1:
        raise UserError(f"--jobs is {args.jobs}", "give 1 or more")
    recurrences = [value == "yes" for value in args.recurrence]
    report = run_sweep_and_report(
        args.recipe,
        parse_recipe_overrides(args),
        SweepAxes(args.channels, args.resolution, args.depth, recurrences, args.grid),
        memory_sizes=args.memory,
        mvsec_directory=args.mvsec,
        sequence_names=args.sequences,
        output_directory=args.out,
        work_directory=args.work,
        job_count=args.jobs,
    )
    print(json.dumps(report.to_dict()) if args.json else f"{report.to_text()}\n\nwrote {args.out}")
    return 0
