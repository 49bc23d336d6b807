"""The environment setup of ./run."""

import importlib
import platform
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def environment(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    monkeypatch.delenv("ROS_DISTRO", raising=False)
    return importlib.import_module("environment")


@pytest.mark.parametrize(
    ("system", "machine", "source"),
    [("Linux", "x86_64", "wheels"), ("Linux", "aarch64", "none"), ("Darwin", "x86_64", "none")],
)
def test_detect_ros_source_selects_wheels_only_on_supported_platform(
    environment, monkeypatch, system, machine, source
):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    assert environment.detect_ros_source() == source


def test_detect_ros_source_prefers_sourced_ros(environment, monkeypatch):
    monkeypatch.setenv("ROS_DISTRO", "humble")
    monkeypatch.setenv("AMENT_PREFIX_PATH", "/opt/ros/humble")
    monkeypatch.setattr(environment, "find_spec", lambda name: object())
    assert environment.detect_ros_source() == "sourced"


def test_require_build_tools_lists_missing_packages(environment, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemExit, match=r"needs cmake make gcc g\+\+"):
        environment.require_build_tools()
