"""Flies the ROS nodes against PX4 SITL in SIH, and prints one JSON line per flight and a total.

takeoffs     counts the take-offs after which PX4 accepts Offboard
hover        measures the excursion of a 30 s hover
kill         kills flow_estimator in cruise at 1 m/s, and measures the speed at the hand-back
flow-sensor  measures the excursion of PX4's own 30 s hover on our flow

Each flight starts its own PX4. With --out, each keeps its bag, summary.json and log.txt.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from unittest.mock import patch

from speck_flow.control.mission import ACCELERATION_M_S2
from speck_flow.core.settings import build_settings
from speck_flow.errors import UserError
from speck_flow.parameters import override_parameters, read_parameters
from speck_flow.ros.launch.processes import start_graph
from speck_flow.ros.sitl.graph import build_sitl_launch
from speck_flow.ros.sitl.settings import SitlSettings
from speck_flow.ros.sitl.wrapper import build_wrapper_arguments
from speck_flow.sim.flight_evaluator import Summary

CRUISE_SPEED_M_S = 1.0
KILL_TIME_S = CRUISE_SPEED_M_S / ACCELERATION_M_S2 + 2.0  # since the start of the trial
POLL_PERIOD_S = 0.05
STARTUP_TIMEOUT_S = 150.0  # of simulated time, added to the mission's duration
LOG_PATTERN = re.compile(r"^\w+: |\.sitl_pilot]")  # errors, and the pilot's progress
AGGREGATED_KEYS = ("max_excursion_m", "speed_at_kill_m_s", "hand_back_speed_m_s", "wall_s")


@dataclass(frozen=True)
class Measurement:
    """The mission of one measurement, and its default number of flights."""

    mission: str
    duration_s: float
    flight_count: int


MEASUREMENTS = {
    "takeoffs": Measurement("hover", 0.5, 20),
    "hover": Measurement("hover", 30.0, 1),
    "kill": Measurement("forward", 10.0, 1),
    "flow-sensor": Measurement("hover", 30.0, 1),
}


@contextmanager
def redirect_standard_error(path):
    """Send file descriptor 2, which child processes inherit, to the file `path`."""
    saved_descriptor = os.dup(2)
    try:
        with path.open("w") as log:
            os.dup2(log.fileno(), 2)
            yield
    finally:
        os.dup2(saved_descriptor, 2)
        os.close(saved_descriptor)


@contextmanager
def subscribe_to_pilot(environment):
    """Join the domain of `environment`. Yield a function that polls the pilot's diagnostics."""
    import rclpy
    from diagnostic_msgs.msg import DiagnosticArray
    from rclpy.signals import SignalHandlerOptions

    values = {}

    def store_values(report):
        for status in report.status:
            if status.name.endswith("/sitl_pilot"):
                values.update({pair.key: pair.value for pair in status.values})

    def poll_values():
        rclpy.spin_once(node, executor=executor, timeout_sec=0)
        return values

    with patch.dict(os.environ, environment):
        rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
        node = rclpy.create_node("measure_sitl")
    executor = rclpy.executors.SingleThreadedExecutor()
    node.create_subscription(DiagnosticArray, "/diagnostics", store_values, 20)
    try:
        yield poll_values
    finally:
        executor.shutdown()
        node.destroy_node()
        rclpy.shutdown()


@contextmanager
def start_sitl(sitl):
    """Start the nodes and the programs of `sitl`. Yield their processes by name."""
    with ExitStack() as stack:
        processes = {}
        for name, program in sitl.programs.items():
            environment = sitl.graph.environment | program.environment
            processes[name] = stack.enter_context(start_program(program.command, environment))
        yield processes | stack.enter_context(start_graph(sitl.graph))


@contextmanager
def start_program(command, environment):
    """Run `command` with the added `environment`, and terminate it when the context exits."""
    arguments = build_wrapper_arguments(command)
    with subprocess.Popen(
        [sys.executable, *arguments], env=os.environ | environment, stdout=2, start_new_session=True
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def supervise_flight(name, sitl, summary_path, timeout_s):
    """Run `sitl` until the flight of the measurement `name` ends. Return what was observed."""
    result, deadline_s = {}, time.monotonic() + timeout_s
    with ExitStack() as stack:
        processes = stack.enter_context(start_sitl(sitl))
        if name == "kill":
            poll_pilot = stack.enter_context(subscribe_to_pilot(sitl.graph.environment))
        while not (name == "takeoffs" and summary_path.exists()):
            if exited_names := [
                key for key, child in processes.items() if child.poll() is not None
            ]:
                if exited_names != ["sitl_pilot"] or processes["sitl_pilot"].returncode:
                    result["error"] = f"{exited_names[0]} exited"
                break
            if time.monotonic() > deadline_s:
                result["error"] = f"timed out after {timeout_s:.0f} s"
                break
            if name == "kill" and "flow_estimator" in processes and not summary_path.exists():
                pilot = poll_pilot()
                if float(pilot.get("trial_s", "nan")) >= KILL_TIME_S:
                    processes.pop("flow_estimator").kill()
                    result["killed_at_s"] = float(pilot["trial_s"])
                    result["speed_at_kill_m_s"] = float(pilot["ground_speed_m_s"])
            time.sleep(POLL_PERIOD_S)
    return result


def measure_flight(name, settings, parameters, flight_directory):
    """Fly the measurement `name` once, recording to `flight_directory`. Return its result."""
    summary_path, log_path = flight_directory / "summary.json", flight_directory / "log.txt"
    override_parameters(parameters, "simulator", out=str(flight_directory.resolve()))
    duration_s = parameters["controller"]["duration_s"]
    timeout_s = (STARTUP_TIMEOUT_S + duration_s) / settings.time_factor
    started_s = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="speck_flow-") as directory:
        sitl = build_sitl_launch(parameters, settings, Path(directory))
        flight_directory.mkdir(parents=True)
        with redirect_standard_error(log_path):
            result = supervise_flight(name, sitl, summary_path, timeout_s)
    result |= {"ready": summary_path.exists(), "wall_s": round(time.monotonic() - started_s, 1)}
    if "error" in result:
        lines = log_path.read_text(errors="replace").splitlines()
        result["log"] = [line for line in lines if LOG_PATTERN.search(line)][-3:]
    return result | (asdict(Summary.load(summary_path)) if result["ready"] else {})


def summarize_results(results):
    """Return the counts of `results`, and the median and maximum of `AGGREGATED_KEYS`."""
    total = {
        "flights": len(results),
        "ready": sum(result["ready"] for result in results),
        "completed": sum(result.get("outcome") == "completed" for result in results),
        "errors": sum("error" in result for result in results),
    }
    for key in AGGREGATED_KEYS:
        if values := [result[key] for result in results if key in result]:
            total[key] = {"median": statistics.median(values), "max": max(values)}
    return total


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measurement", choices=MEASUREMENTS)
    parser.add_argument("--px4", default=SitlSettings.px4, help="PX4's source directory")
    parser.add_argument("--agent", default=SitlSettings.agent, help="the DDS agent's program")
    parser.add_argument("--count", type=int, help="flights; default: 20 take-offs, otherwise 1")
    parser.add_argument("--time-factor", type=float, default=1.0)
    parser.add_argument("--clock", choices=("wall", "px4"), default="wall")
    parser.add_argument("--duration", type=float, help="overrides the mission's seconds")
    parser.add_argument("--params", type=Path, help="overrides config/speck_flow.yaml")
    parser.add_argument("--out", type=Path, help="a directory that keeps the flights")
    arguments = parser.parse_args()
    if arguments.count is not None and arguments.count < 1:
        parser.error("--count must be at least 1")
    return arguments


def run_measurement(arguments, output_directory):
    """Fly and print each flight that `arguments` request. Return their results."""
    name, measurement = arguments.measurement, MEASUREMENTS[arguments.measurement]
    options = {key: getattr(arguments, key) for key in ("px4", "agent", "time_factor", "clock")}
    settings = build_settings(
        SitlSettings, options | {"simulator": "sih", "flow_sensor": name == "flow-sensor"}
    )
    directories = [
        output_directory / f"{name}-{index:02}"
        for index in range(arguments.count or measurement.flight_count)
    ]
    if existing_directories := [path for path in directories if path.exists()]:
        raise UserError(f"{existing_directories[0]} exists", "give another --out")
    results = []
    for index, flight_directory in enumerate(directories):
        parameters = read_parameters(arguments.params)
        override_parameters(parameters, "simulator", seed=index)
        override_parameters(
            parameters,
            "controller",
            mission=measurement.mission,
            duration_s=measurement.duration_s if arguments.duration is None else arguments.duration,
            speed_m_s=CRUISE_SPEED_M_S,
        )
        results.append(measure_flight(name, settings, parameters, flight_directory))
        print(json.dumps({"flight": index} | results[-1]), flush=True)
    return results


def main():
    arguments = parse_arguments()
    try:
        with tempfile.TemporaryDirectory(prefix="speck_flow-") as directory:
            results = run_measurement(arguments, arguments.out or Path(directory))
    except UserError as error:
        return str(error)
    print(json.dumps(summarize_results(results)))
    return int(any("error" in result for result in results))


if __name__ == "__main__":
    sys.exit(main())
