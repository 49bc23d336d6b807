"""`speck-flow selftest`: compares a real Speck's spikes with the emulator's."""

import argparse

from speck_flow.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default="default", help="a shipped model or a model file")
    parser.add_argument("--swap-polarity", action="store_true", help="expect channel 0 to be ON")
    parser.add_argument("--dual-channel", action="store_true", help="use both output lines")


def run(args: argparse.Namespace) -> int:
    from speck_flow.chip.encoder import Encoder
    from speck_flow.chip.options import ChipOptions
    from speck_flow.chip.selftest import run_selftest
    from speck_flow.flow.model import load_model

    encoder = Encoder.from_records(load_model(args.model).encoder)
    options = ChipOptions(swap_polarity=args.swap_polarity, dual_channel=args.dual_channel)
    failures = []
    for result in run_selftest(encoder, options):
        print(f"{'ok' if result.ok else 'FAIL':4}  {result.name}: {result.cause}", flush=True)
        if not result.ok:
            failures.append(result)
    if failures:
        raise UserError(f"{failures[0].name}: {failures[0].cause}", failures[0].remedy)
    return 0
