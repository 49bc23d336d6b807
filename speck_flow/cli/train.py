"""`speck-flow train`"""

import argparse
from pathlib import Path

from speck_flow.cli.recipe_options import add_recipe_options, parse_recipe_overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "recipe",
        nargs="?",
        help="a YAML file of training settings, or the name of a shipped model's "
        "(default: default, unless --from or --recordings is given)",
    )
    parser.add_argument("--out", type=Path, required=True, help="the model file to write")
    parser.add_argument(
        "--from", dest="start_from", metavar="MODEL", help="start from this model, by name or file"
    )
    add_recipe_options(parser)


def run(args: argparse.Namespace) -> int:
    from speck_flow.learn.training.workflow import format_held_out_scores, train_and_save

    recipe = args.recipe or (None if args.start_from or args.recordings else "default")
    overrides = {"start_from": args.start_from} if args.start_from else {}
    model = train_and_save(recipe, overrides | parse_recipe_overrides(args), args.out, args.work)
    if model is not None:
        if "held_out" in model.card:
            print(format_held_out_scores(model.card["held_out"]))
        print(f"wrote {args.out}")
    return 0
