"""`speck-flow estimate`"""

import argparse
from pathlib import Path

from speck_flow.cli.recording_options import add_recording_arguments, parse_read_arguments
from speck_flow.flow.dense import FULL_SATURATION_PX_S
from speck_flow.flow.providers import PROVIDER_HELP, PROVIDERS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recording_arguments(parser)
    parser.add_argument(
        "--model", default="default", help="a shipped model's name, or a model file"
    )
    parser.add_argument("--window-ms", type=int, default=0, help="5 or 10 (default: the model's)")
    parser.add_argument("--provider", choices=PROVIDERS, default="auto", help=PROVIDER_HELP)
    parser.add_argument(
        "--out", type=Path, help="FILE.csv for the mean flow, FILE.h5 for the dense flow too"
    )
    parser.add_argument(
        "--video",
        type=Path,
        metavar="FILE.mp4",
        help="a video of the colour-coded flow and the events",
    )
    parser.add_argument(
        "--video-px-s",
        type=float,
        default=FULL_SATURATION_PX_S,
        metavar="SPEED",
        help="the speed at which the colour saturates (default: %(default)g)",
    )
    parser.add_argument(
        "--weighting",
        choices=("confidence", "plain"),
        default="confidence",
        help="how cells are weighted in the mean flow; plain is the paper's mean",
    )


def run(args: argparse.Namespace) -> int:
    from speck_flow.analysis.flow_export import export_flow

    window_count = export_flow(
        args.file,
        parse_read_arguments(args),
        flow_path=args.out,
        video_path=args.video,
        full_saturation_px_s=args.video_px_s,
        model=args.model,
        window_ms=args.window_ms,
        weighting=args.weighting,
        provider=args.provider,
    )
    output_names = " and ".join(str(path) for path in (args.out, args.video) if path)
    print(f"wrote {window_count} windows to {output_names}")
    return 0
