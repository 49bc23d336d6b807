"""The arguments of every command that runs a recipe."""

import argparse
from pathlib import Path
from typing import Any

from speck_flow.cli.recording_options import add_read_options, parse_read_arguments
from speck_flow.errors import UserError
from speck_flow.events.options import ReadOptions


def add_recipe_options(
    parser: argparse.ArgumentParser,
    recordings_help: str = "train on these event files or directories",
) -> None:
    """Add `--recordings`, `--set`, `--work` and the read options to `parser`."""
    parser.add_argument("--recordings", nargs="+", metavar="PATH", help=recordings_help)
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change a setting of the recipe, in every stage",
    )
    parser.add_argument(
        "--work", type=Path, default=Path("runs"), help="directory for clips, logs and checkpoints"
    )
    add_read_options(parser)


def parse_recipe_overrides(args: argparse.Namespace) -> dict[str, Any]:
    """Return the recipe settings that `args` override."""
    overrides = {
        "recordings": args.recordings,
        "reading": _serialize_read_options(parse_read_arguments(args)),
    }
    return {key: value for key, value in overrides.items() if value} | _parse_assignments(args.set)


def _parse_assignments(assignments: list[str]) -> dict[str, Any]:
    from ruamel.yaml import YAML, YAMLError

    values = {}
    for assignment in assignments:
        try:
            key, text = assignment.split("=", 1)
            values[key] = YAML(typ="safe").load(text)
        except (ValueError, YAMLError):
            raise UserError(f"cannot read --set {assignment}", "write it as steps=100") from None
    return values


def _serialize_read_options(options: ReadOptions) -> dict[str, Any]:
    """Return the non-default `options` in the form of a recipe's `reading` key."""
    return {
        name: ",".join(map(str, value)) if isinstance(value, tuple) else value
        for name, value in vars(options).items()
        if value != getattr(ReadOptions, name)
    }
