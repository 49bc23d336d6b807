"""The real ROS probe against fake autopilots, on loopback and in an isolated domain."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from speck_flow.preflight.dependencies import find_missing_ros_packages
from speck_flow.ros.support.isolation import create_isolated_environment

pytestmark = pytest.mark.skipif(
    bool(find_missing_ros_packages()), reason="ROS is absent; use ./run test"
)

TEST_DIRECTORY = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """Each client's output. They run concurrently, because they mostly wait."""
    logs = {"ROS_LOG_DIR": str(tmp_path_factory.mktemp("ros"))}
    environment = dict(os.environ) | logs | create_isolated_environment()
    with ExitStack() as stack:

        def start(*arguments):
            command = [sys.executable, "-m", *arguments]
            process = subprocess.Popen(
                command, cwd=TEST_DIRECTORY, env=environment, stdout=subprocess.PIPE, text=True
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        fake_px4 = start("support.fake_px4_node")
        assert fake_px4.stdout.readline() == "ready\n"
        client = "support.preflight_client"
        processes = {
            name: start(client, "doctor", name) for name in ("matching", "other", "absent", "9 !")
        }
        processes["gyro"] = start(client, "gyro", "matching")
        results = {name: json.loads(p.communicate(timeout=200)[0]) for name, p in processes.items()}
        assert fake_px4.poll() is None
        fake_px4.kill()
        return results | {"published": fake_px4.stdout.read()}


def format_checks(report, name):
    return [f"{c['verdict']}: {c['found']}" for c in report["checks"] if c["name"] == name]


def test_doctor_receives_matching_px4(outputs):
    report = outputs["matching"]
    for name in ("ros", "px4_msgs"):
        assert [line.partition(":")[0] for line in format_checks(report, name)] == ["go"]
    assert ["comes at" in line for line in format_checks(report, "rates")] == [True] * 5
    assert format_checks(report, "height") == ["go: dist_bottom reads 1.25 m"]


def test_doctor_names_each_topic_mismatch(outputs):
    version, find_timed_out_telemetry, unread = format_checks(outputs["other"], "px4_msgs")
    assert version.startswith("no-go: PX4 sends /other/fmu/out/vehicle_status_v9 but")
    assert (
        find_timed_out_telemetry
        == "no-go: /other/fmu/out/vehicle_control_mode is listed but silent"
    )
    assert unread.startswith("no-go: nothing reads /other/fmu/in/vehicle_attitude_setpoint")


def test_doctor_fails_without_px4(outputs):
    report = outputs["absent"]
    assert format_checks(report, "px4_msgs") == ["no-go: nothing publishes under /absent/fmu"]
    assert [line.partition(":")[0] for line in format_checks(report, "rates")] == ["unchecked"]
    assert format_checks(report, "height")[0].startswith("unchecked") and not report["go"]


def test_doctor_names_invalid_namespace(outputs):
    assert format_checks(outputs["9 !"], "ros") == ["no-go: '9 !' is no ROS namespace"]


def test_doctor_publishes_nothing(outputs):
    assert outputs["published"] == ""


def test_gyro_listener_uses_host_clock(outputs):
    (t_us, rate_rad_s), now_us = outputs["gyro"]
    assert rate_rad_s == [0.25, -0.5, 1.0] and 0 <= now_us - t_us < 200e6
