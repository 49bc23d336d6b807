"""The arguments of every command that reads an event file."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from speck_flow.errors import UserError
from speck_flow.events.options import US_PER_UNIT, ReadOptions, parse_read_options, parse_size

if TYPE_CHECKING:
    from speck_flow.events.recording import Recording


def add_recording_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the positional FILE and the read options to `parser`."""
    parser.add_argument("file", type=Path, metavar="FILE", help="an event file or a ROS bag")
    add_read_options(parser)


def add_read_options(parser: argparse.ArgumentParser) -> None:
    """Add the read options to `parser`, without the positional FILE."""
    group = parser.add_argument_group("reading the recording")
    group.add_argument(
        "--time-unit", choices=list(US_PER_UNIT), help="the unit of the file's timestamps"
    )
    group.add_argument(
        "--columns",
        metavar="t,x,y,p",
        help="a table's columns in file order; _ skips one",
    )
    group.add_argument(
        "--sensor-size",
        type=_validate_size,
        metavar="WxH",
        help="the sensor's size, such as 346x260",
    )
    group.add_argument("--topic", help="which camera, in a file that holds several")
    group.add_argument(
        "--max-gap-s",
        type=float,
        default=ReadOptions.max_gap_s,
        metavar="S",
        help="reject a longer gap between events (default: %(default)g)",
    )
    group.add_argument(
        "--scale",
        action="store_true",
        help="resize the sensor's central square to 128x128 instead of cropping",
    )


def parse_read_arguments(args: argparse.Namespace) -> ReadOptions:
    """Return the read options in `args`, as defined by `add_read_options`."""
    values = {field.name: getattr(args, field.name) for field in fields(ReadOptions)}
    return parse_read_options({name: value for name, value in values.items() if value is not None})


def open_from_arguments(args: argparse.Namespace) -> "Recording":
    """Open `args.file` with the read options in `args`."""
    from speck_flow.events.recording import open_recording

    return open_recording(args.file, parse_read_arguments(args))


def _validate_size(text: str) -> str:
    """Report a malformed --sensor-size as a usage error."""
    try:
        parse_size(text)
    except UserError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text
