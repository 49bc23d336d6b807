"""`speck-flow record`: the Speck's events, and PX4's gyro, to an HDF5 file."""

import argparse
import math
import sys
from pathlib import Path

from speck_flow.chip.options import NOISE_FILTERS, ChipOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", type=Path, metavar="OUT.h5", help="a file that does not exist yet")
    parser.add_argument(
        "--duration", type=float, default=math.inf, metavar="S", help="default: until Ctrl-C"
    )
    parser.add_argument("--noise-filter", choices=NOISE_FILTERS, default="off")
    parser.add_argument("--hot-pixel-file", default="", metavar="FILE", help="one `x y` per line")
    parser.add_argument("--swap-polarity", action="store_true", help="if selftest requires it")
    parser.add_argument("--dual-channel", action="store_true", help="use both output lines")


def run(args: argparse.Namespace) -> int:
    from speck_flow.preflight.record import record_events

    options = ChipOptions(
        noise_filter=args.noise_filter,
        hot_pixel_file=args.hot_pixel_file,
        swap_polarity=args.swap_polarity,
        dual_channel=args.dual_channel,
    )
    print(record_events(args.out, args.duration, options, _print_notice))
    return 0


def _print_notice(text: str) -> None:
    print(f"speck-flow record: {text}", file=sys.stderr)
