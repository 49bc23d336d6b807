"""`speck-flow doctor`: go/no-go checks before a real flight. It publishes nothing."""

import argparse
import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TextIO

from speck_flow.cli.recording_options import add_read_options, open_from_arguments
from speck_flow.core.checks import CheckResult, CheckStatus
from speck_flow.errors import UserError

CAPTURE_DURATION_S = 10.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--params", type=Path, metavar="FILE", help="the ROS parameter file of the flight")
    add("--px4", type=Path, metavar="FILE", help="QGroundControl's parameter export, or a .ulg log")
    add(
        "--recording",
        type=Path,
        dest="file",
        metavar="FILE",
        help="check the floor and the mounting from this file instead of live",
    )
    sensor = parser.add_mutually_exclusive_group().add_argument
    sensor("--mtf-01p", action="store_true", help="require a port and full logging for an MTF-01P")
    sensor("--flow-sensor", action="store_true", help="check the flow-sensor mode, not Offboard")
    add("--namespace", default="", help="of PX4's topics")
    add("--json", action="store_true", help="print the checks as JSON")
    add_read_options(parser)


def run(args: argparse.Namespace) -> int:
    from speck_flow.preflight.doctor import run_checks
    from speck_flow.preflight.px4_setup_checks import VehicleSetup

    for path in (args.params, args.px4, args.file):
        if path and not path.exists():
            raise UserError(f"there is no {path}", "check its name")
    load_recording = partial(open_from_arguments, args) if args.file else None
    setup = VehicleSetup(expects_mtf01p=args.mtf_01p, flow_sensor_mode=args.flow_sensor)
    checks = run_checks(
        args.params,
        args.px4,
        load_recording,
        args.namespace,
        CAPTURE_DURATION_S,
        _print_notice,
        setup,
    )
    stdout = sys.stdout
    with redirect_stdout(sys.stderr):  # keeps samna's output out of the JSON
        results = list(checks if args.json else _print_results(checks, stdout))
    statuses = [result.status for result in results]
    go = all(result.ok for result in results)
    if args.json:
        print(json.dumps({"go": go, "checks": [result.to_json() for result in results]}))
    elif go:
        print("GO")
    else:
        failed_count = statuses.count(CheckStatus.NO_GO)
        print(f"NO-GO: {failed_count} failed, {statuses.count(CheckStatus.UNCHECKED)} unchecked")
    return 0 if go else 1


def _print_results(results: Iterable[CheckResult], file: TextIO) -> Iterator[CheckResult]:
    """Print and yield `results`. Consecutive checks skipped for one cause share an entry."""
    skipped: list[CheckResult] = []
    for result in results:
        if skipped and replace(result, name=skipped[0].name) != skipped[0]:
            _print_entry(skipped, file)
            skipped = []
        if result.status is CheckStatus.UNCHECKED:
            skipped.append(result)
        else:
            _print_entry([result], file)
        yield result
    if skipped:
        _print_entry(skipped, file)


def _print_entry(results: list[CheckResult], file: TextIO) -> None:
    first, *others = results
    also = f" (also {', '.join(result.name for result in others)})" if others else ""
    remedy = f"\n{'':27}-> {first.remedy}" if first.remedy else ""
    line = f"{first.status.value:10} {first.name:15} {first.cause}{also}{remedy}"
    print(line, file=file, flush=True)


def _print_notice(text: str) -> None:
    print(f"speck-flow doctor: {text}", file=sys.stderr, flush=True)
