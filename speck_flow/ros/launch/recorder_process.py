"""Runs the recorder's command line, given as arguments, so that it stops after the nodes.

Ctrl-C and a launch's shutdown signal all processes at once, and the bag would miss the hand-back.
The recorder therefore runs in its own session. It is stopped on `STOP_SIGNAL`, which the launch
sends when the last node has exited, or else `NODE_EXIT_TIMEOUT_S` after another signal.
"""

import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence

from speck_flow.ros.support.isolation import is_isolated
from speck_flow.ros.support.shutdown import NODE_EXIT_TIMEOUT_S

STOP_SIGNAL = signal.SIGUSR1
DRAIN_DELAY_S = 0.3  # for the last messages to reach the recorder
CLOSE_TIMEOUT_S = 20.0
EXIT_TIMEOUT_S = NODE_EXIT_TIMEOUT_S + CLOSE_TIMEOUT_S + 1.0
POLL_PERIOD_S = 0.05


def run_recorder(command: Sequence[str]) -> int:
    """Run `command` until it is told to stop. Return 0 if it ran until then and closed its bag."""
    stop_time_s = math.inf

    def schedule_stop(signal_number: int, _: object = None) -> None:
        nonlocal stop_time_s
        delay_s = DRAIN_DELAY_S if signal_number == STOP_SIGNAL else NODE_EXIT_TIMEOUT_S
        stop_time_s = min(stop_time_s, time.monotonic() + delay_s)

    for signal_number in (STOP_SIGNAL, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, schedule_stop)
    parent_pid = os.getppid()
    try:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        print(f"cannot start {command[0]} ({error}); source ROS 2", file=sys.stderr)
        return 1
    while time.monotonic() < stop_time_s:
        if process.poll() is not None:
            return 1
        if is_isolated() and os.getppid() != parent_pid:  # a simulation's nodes exit then too
            schedule_stop(signal.SIGHUP)
        time.sleep(POLL_PERIOD_S)
    process.send_signal(signal.SIGINT)
    try:
        # `ros2` exits with the signal's number after a KeyboardInterrupt.
        return int(abs(process.wait(CLOSE_TIMEOUT_S)) not in (0, signal.SIGINT))
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
        return 1


if __name__ == "__main__":
    sys.exit(run_recorder(sys.argv[1:]))
