"""Runs the doctor or the gyro listener against `fake_px4_node.py`. Usage: doctor|gyro NAMESPACE"""

import json
import sys

from speck_flow.chip import access
from speck_flow.cli.main import main
from speck_flow.core.checks import CheckResult
from speck_flow.core.time_sync import read_monotonic_us
from speck_flow.ros.support import px4_probe
from speck_flow.ros.support.gyro_listener import GyroListener
from support.waiting import wait_until

DISCOVERY_TIMEOUT_S = 100  # discovery is slow on a loaded machine


def run_doctor(namespace):
    """Print the doctor's JSON report, without searching for a Speck."""
    access.check_access = lambda: [CheckResult.from_failure("usb", "none", "none")]
    if namespace == "matching":
        px4_probe.DISCOVERY_S = DISCOVERY_TIMEOUT_S
    return main(["doctor", "--json", "--namespace", namespace])


def print_gyro_sample(namespace):
    """Print one gyro sample and the host's monotonic time, as JSON."""
    with GyroListener(namespace) as gyro:
        samples = wait_until(gyro.poll, DISCOVERY_TIMEOUT_S, "a gyro sample")
    print(json.dumps([samples[-1], read_monotonic_us()]))


if __name__ == "__main__":
    sys.exit({"doctor": run_doctor, "gyro": print_gyro_sample}[sys.argv[1]](sys.argv[2]))
