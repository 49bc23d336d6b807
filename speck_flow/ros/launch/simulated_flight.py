"""The workflow of `speck-flow hover` and `forward`: fly in simulation, then write the report."""

import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from speck_flow.analysis.report.figures import save_flight_overview
from speck_flow.analysis.report.html_report import save_report
from speck_flow.analysis.series_sources import read_flight_series, simulate_flight_series
from speck_flow.errors import UserError
from speck_flow.parameters import Parameters, override_parameters
from speck_flow.ros.launch.graph import build_flight_graph
from speck_flow.ros.launch.processes import run_graph
from speck_flow.ros.support.isolation import format_isolation_notice
from speck_flow.sim.flight_evaluator import Summary


def run_simulated_flight(
    parameters: Parameters, output_directory: Path, clock: str | None, use_ros: bool
) -> Summary:
    """Fly one simulated mission and return its summary. Notices go to standard error.

    Args:
        parameters: ROS parameters by node name. The simulator's are updated in place.
        output_directory: Receives summary.json, flight.png, report.html and, with ROS, the bag.
        clock: "lockstep" or "free", or `None` to keep the value in `parameters`.
        use_ros: Whether to run the ROS nodes. Otherwise the stages run in this process.
    """
    override_parameters(parameters, "simulator", clock=clock, out=str(output_directory.resolve()))
    graph = build_flight_graph(parameters)
    summary_path, bag_path = output_directory / "summary.json", output_directory / "bag"
    with _lock_directory(output_directory):
        if summary_path.exists() or bag_path.exists():
            raise UserError(f"{output_directory} already contains a flight", "give another --out")
        if use_ros:
            print(format_isolation_notice(graph.environment), file=sys.stderr)
            run_graph(graph)
            summary, log = Summary.load(summary_path), read_flight_series(bag_path)
        else:
            print("ROS 2 or speck_flow.msg is missing; flying in one process.", file=sys.stderr)
            summary, log = simulate_flight_series(parameters)
            summary.save(summary_path)
        save_flight_overview(log, str(summary), output_directory / "flight.png")
        save_report(log, output_directory.resolve().name, output_directory / "report.html")
    return summary


def name_output_directory(mission: str) -> Path:
    """Return a path in flights/ for a flight of `mission` that no concurrent process uses."""
    return Path("flights", f"{mission}-{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}")


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory`, and hold an exclusive lock on it that any exit releases."""
    directory.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(
                f"another flight is writing to {directory}", "give another --out"
            ) from None
        except OSError:  # some network file systems cannot lock a directory
            pass
        yield
    finally:
        os.close(descriptor)
