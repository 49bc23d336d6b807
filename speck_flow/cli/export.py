"""`speck-flow export`: export a FireNet as ONNX, as C, or through Deeploy."""

import argparse
import json
from pathlib import Path

from speck_flow.cli.recording_options import add_read_options, parse_read_arguments
from speck_flow.events.options import ReadOptions
from speck_flow.export import TARGETS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", default="firenet", help="a FireNet: a shipped model's name, or a model file")
    add("--out", type=Path, required=True, metavar="DIR", help="a new directory")
    add(
        "--target",
        nargs="+",
        action="extend",
        choices=(*TARGETS, "all"),
        help="default: onnx, and c for an int8 model",
    )
    add("--deeploy", type=Path, metavar="VENV", help="your virtual environment with Deeploy")
    add("--steps", type=int, default=20, help="windows to verify and measure (default: 20)")
    add(
        "--recording",
        type=Path,
        dest="file",
        metavar="FILE",
        help="read those windows from the start of FILE instead of simulating them",
    )
    add("--json", action="store_true", help="print the report as JSON")
    add_read_options(parser)


def run(args: argparse.Namespace) -> int:
    from speck_flow.export.workflow import export_model

    read_options = parse_read_arguments(args) if args.file else ReadOptions()
    report = export_model(
        args.model, args.out, args.target, args.steps, args.deeploy, args.file, read_options
    )
    if args.json:
        print(json.dumps(report))
        return 0
    for section, entries in report.items():
        print(section if section == "network" else args.out / section)
        for name, value in entries.items():
            print(f"  {name:24} {value:{',' if isinstance(value, int) else ''}}")
    return 0
