"""Runs PX4, the agent or Gazebo, and converts a requested termination to exit status 0.

Usage: python -m speck_flow.ros.sitl.wrapper PROGRAM [ARGUMENT ...]

These programs exit with a non-zero status on SIGINT, which `ros2 launch` reports as a crash.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time

POLL_PERIOD_S = 0.1
TERMINATE_TIMEOUT_S = 3.0  # below the 5 s after which a launch escalates its signal


def build_wrapper_arguments(command: list[str]) -> list[str]:
    """Return the Python interpreter arguments that run `command` through this module."""
    return ["-m", "speck_flow.ros.sitl.wrapper", *command]


def run_program(command: list[str]) -> int:
    """Run `command` until it exits, a signal arrives or the parent process exits.

    Returns:
        The program's exit status if it exited by itself, otherwise 0. In both cases its whole
        process group has been terminated.
    """
    received_signals: list[int] = []
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, lambda received, _: received_signals.append(received))
    parent_pid = os.getppid()
    # In its own session, the program gets no SIGINT from the terminal.
    process = subprocess.Popen(command, start_new_session=True)
    while process.poll() is None and not received_signals and os.getppid() == parent_pid:
        time.sleep(POLL_PERIOD_S)
    exit_status = process.returncode or 0
    with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGINT)
        process.wait(TERMINATE_TIMEOUT_S)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    return exit_status if exit_status >= 0 else 128 - exit_status


if __name__ == "__main__":
    sys.exit(run_program(sys.argv[1:]))
