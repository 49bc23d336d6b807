"""Runs `install` in a temporary workspace, with fakes of every program that changes the system."""

import configparser
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
FAKE_PROGRAM = """#!/bin/sh
command="$(basename "$0") $*"
echo "$command" >> "$HOME/commands"
case "$command" in
  *"${FAILING_COMMAND:-no failure}"*) exit 1 ;;
  *is-active*) [ -n "$IS_SERVICE_ACTIVE" ] ;;
  "python3 -m venv"*) mkdir -p "$4/bin" && cp "$0" "$4/bin" && touch "$4/bin/activate" ;;
  colcon*) mkdir -p install && touch install/setup.bash ;;
esac
"""


@pytest.fixture
def workspace(tmp_path):
    package_directory = tmp_path / "src/speck_flow"
    shutil.copytree(ROOT / "resource", package_directory / "resource")
    shutil.copy(ROOT / "install", package_directory)
    (tmp_path / "ros.bash").write_text("export ROS_DISTRO=humble\n")
    (tmp_path / "bin").mkdir()
    for name in ("colcon", "python3", "ros2", "rosdep", "sudo", "systemctl"):
        (tmp_path / "bin" / name).write_text(FAKE_PROGRAM)
        (tmp_path / "bin" / name).chmod(0o755)
    return tmp_path


def run_install(workspace, *arguments, **variables):
    environment = {
        "HOME": str(workspace),
        "PATH": f"{workspace}/bin:{os.defpath}",
        "ROS_SETUP": str(workspace / "ros.bash"),
    }
    return subprocess.run(
        [workspace / "src/speck_flow/install", *arguments],
        env=environment | variables,
        capture_output=True,
        text=True,
    )


def test_second_install_preserves_settings_and_skips_installed_requirements(workspace):
    assert run_install(workspace).returncode == 0
    (workspace / "flight.env").write_text("ROS_DOMAIN_ID=7\n")
    assert run_install(workspace, "--symlink-install").returncode == 0
    commands = (workspace / "commands").read_text()
    assert "colcon build --base-paths src --symlink-install" in commands
    assert commands.count("--requirement") == 1
    assert (workspace / "flight.env").read_text() == "ROS_DOMAIN_ID=7\n"


def test_flight_unit_never_starts_by_itself_and_stops_with_sigint(workspace):
    run_install(workspace)
    unit = configparser.ConfigParser()
    unit.read(workspace / ".config/systemd/user/speck-flow.service")
    assert "Install" not in unit
    assert (unit["Service"]["Restart"], unit["Service"]["KillSignal"]) == ("no", "SIGINT")
    assert unit["Service"]["WorkingDirectory"] == str(workspace)


@pytest.mark.parametrize(
    ("variables", "expected_error"),
    [
        ({"IS_SERVICE_ACTIVE": "1"}, "speck-flow.service is running"),
        ({"ROS_SETUP": "missing.bash"}, "missing.bash does not exist"),
        ({"FAILING_COMMAND": "import px4_msgs"}, "px4_msgs is missing"),
        ({"FAILING_COMMAND": "rosdep install"}, "installing the system packages"),
        ({"FAILING_COMMAND": "--requirement"}, "installing the Python packages"),
        ({"FAILING_COMMAND": "colcon build"}, "failed while building"),
        ({"FAILING_COMMAND": "ros2 launch"}, "checking the launch"),
    ],
)
def test_failure_names_its_cause_and_installs_no_unit(workspace, variables, expected_error):
    process = run_install(workspace, **variables)
    assert process.returncode == 1
    assert expected_error in process.stderr
    assert not (workspace / ".config").exists()
