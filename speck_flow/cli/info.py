"""`speck-flow info`: validate a recording and describe it."""

import argparse
import json

from speck_flow.cli.recording_options import add_recording_arguments, open_from_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recording_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    metadata = open_from_arguments(args).describe()
    if args.json:
        print(json.dumps(metadata))
    else:
        for name, value in metadata.items():
            print(f"{name:<18}{value}")
    return 0
