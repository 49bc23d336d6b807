import cmath
import json
import math
import sys
from dataclasses import asdict, replace
from types import SimpleNamespace

import pytest

from speck_flow.cli import doctor
from speck_flow.control.settings import ControlSettings
from speck_flow.core.checks import CheckStatus
from speck_flow.core.telemetry import (
    Attitude,
    ControlMode,
    Gyro,
    LocalPosition,
    Mode,
    Range,
    Status,
)
from speck_flow.interfaces.telemetry_snapshot import TelemetrySnapshot
from speck_flow.preflight.camera_checks import check_floor, check_mounting, check_windows
from speck_flow.preflight.capture import Capture
from speck_flow.preflight.file_checks import check_hover_thrust
from speck_flow.preflight.link_checks import check_link
from speck_flow.preflight.parameter_file import update_parameters
from speck_flow.sim.rocking import Rocking
from support.preflight_data import (
    DRONE,
    HAND,
    SAFE_PX4_PARAMETERS,
    compute_network_flows,
    make_lens_calibration,
    simulate_rocking,
    write_export,
    write_log,
)

GO, NO_GO, UNCHECKED = CheckStatus
MOUNTING = make_lens_calibration(DRONE, HAND)
LOCAL_POSITION = LocalPosition(-1.0, 0.0, 1.2, cmath.nan)
NO_FLOOR = replace(LOCAL_POSITION, floor_distance_m=math.nan)


def make_snapshot(local=LOCAL_POSITION, attitude_hz=100, extra=(), is_lost=lambda t_us: False):
    rates_hz = {
        Attitude(0, (1.0, 0.0, 0.0, 0.0)): attitude_hz,
        Gyro(0, (0.0, 0.0, 0.0)): 100,
        local: 50,
        Status(False, Mode.POSITION): 2,
        ControlMode(False): 2,
        **dict.fromkeys(extra, 20),
    }
    samples = [
        (t_us, sample)
        for sample, hz in rates_hz.items()
        for t_us in range(0, 4_000_000, 1_000_000 // hz)
        if not is_lost(t_us)
    ]
    topics = {type(sample): type(sample).__name__ for sample in rates_hz}
    return TelemetrySnapshot(0, 4_000_000, sorted(samples, key=lambda pair: pair[0]), topics, [])


def parse_statuses(stdout):
    report = json.loads(stdout)
    assert all(bool(check["remedy"]) != (check["verdict"] == "go") for check in report["checks"])
    assert report["go"] == all(check["verdict"] == "go" for check in report["checks"])
    return {check["name"]: check["verdict"] for check in report["checks"]}


@pytest.fixture
def params(tmp_path):
    file = tmp_path / "drone.yaml"
    update_parameters(file, {"controller": asdict(MOUNTING) | {"hover_thrust": 0.4}})
    return file


@pytest.fixture
def px4(drone, monkeypatch):
    probe = SimpleNamespace(capture_telemetry_snapshot=lambda _: make_snapshot())
    monkeypatch.setitem(sys.modules, "speck_flow.ros.support.px4_probe", probe)
    monkeypatch.setitem(sys.modules, "speck_flow.ros.nodes.controller", SimpleNamespace())


def test_doctor_passes_valid_setup(run_command, px4, params, tmp_path, monkeypatch):
    monkeypatch.setattr(doctor, "CAPTURE_DURATION_S", 6.0)
    export = write_export(tmp_path / "px4.params", SAFE_PX4_PARAMETERS)
    status, stdout, _ = run_command("doctor", "--params", params, "--px4", export)
    assert (status, stdout.splitlines()[-1]) == (0, "GO"), stdout
    assert {"usb", "rates", "height", "chip", "floor", "mounting"} <= set(stdout.split())


def test_doctor_fails_with_unchecked_results(run_command, px4, params, recording):
    status, stdout, _ = run_command(
        "doctor", "--params", params, "--recording", recording, "--json"
    )
    not_passed = {name: value for name, value in parse_statuses(stdout).items() if value != "go"}
    assert status == 1 and not_passed == dict.fromkeys(SAFE_PX4_PARAMETERS, "unchecked")


def test_doctor_reports_chip_disconnect(run_command, px4, drone, params):
    drone.unplug_us = 100_000
    statuses = parse_statuses(run_command("doctor", "--params", params, "--json")[1])
    assert (statuses["chip"], statuses["floor"]) == ("no-go", "unchecked")


def test_doctor_reports_all_missing_dependencies_without_importing_stub(
    run_command, tmp_path, monkeypatch
):
    (tmp_path / "samna.py").write_text("PYPI_SAMNA = True\nraise SystemExit('imported')\n")
    monkeypatch.delitem(sys.modules, "samna")
    monkeypatch.syspath_prepend(tmp_path)
    status, stdout, _ = run_command("doctor", "--json")
    statuses = parse_statuses(stdout)
    assert status == 1 and "only a stub" in stdout
    assert [name for name, value in statuses.items() if value == "go"] == ["parameters"]
    assert {statuses[name] for name in ("usb", "ros", "calibration", "hover_thrust")} == {"no-go"}


@pytest.mark.parametrize(
    "text",
    [
        "a: [",
        "controller:\n  ros__parameters:\n    focal_px: 5",
        "controller:\n  ros__parameters:\n    hover_thrust: high",
        "speck_reader:\n  ros__parameters:\n    source: sim",
        "speck_reader:\n  ros__parameters:\n    model: absent",
    ],
)
def test_doctor_reports_invalid_files_and_runs_other_checks(run_command, tmp_path, text):
    (file := tmp_path / "bad.yaml").write_text(text)
    status, stdout, _ = run_command(
        "doctor", "--json", "--params", file, "--px4", file, "--recording", file
    )
    statuses = parse_statuses(stdout)
    assert status == 1 and "go" not in statuses.values()
    assert {statuses[name] for name in ("parameters", "px4_file", "recording")} == {"no-go"}


@pytest.mark.parametrize(
    ("snapshot", "settings", "failed"),
    [
        (make_snapshot(), {}, []),
        (make_snapshot(attitude_hz=20), {}, ["rates"]),
        (make_snapshot(is_lost=lambda t_us: 1_100_000 < t_us < 1_485_000), {}, ["rates"] * 2),
        (make_snapshot(is_lost=lambda t_us: t_us > 2_000_000), {}, ["rates"] * 5),
        (make_snapshot(NO_FLOOR), {}, ["height"]),
        (make_snapshot(NO_FLOOR), {"start_height_m": 1.0}, []),
        (make_snapshot(NO_FLOOR, extra=[Range(1.0)]), {}, []),
        (make_snapshot(replace(LOCAL_POSITION, down_m=math.nan)), {}, ["height"]),
    ],
)
def test_check_link_applies_controller_limits(snapshot, settings, failed):
    checks = check_link(snapshot, ControlSettings(0.4, **settings))
    assert [check.name for check in checks if check.status is not GO] == failed


@pytest.mark.parametrize(
    ("configured", "px4_estimate", "logged", "expected_status"),
    [(0.4, 0, 0.42, GO), (0.5, 0, 0.42, NO_GO), (0.0, 0, 0.42, NO_GO), (0.0, 0.4, 0.42, GO)],
)
def test_check_hover_thrust_compares_with_px4_estimate_and_log(
    tmp_path, configured, px4_estimate, logged, expected_status
):
    log = write_log(tmp_path / "hover.ulg", estimates=[(logged, True)] * 100)
    parameters = {"controller": {"hover_thrust": configured}}
    assert check_hover_thrust(parameters, px4_estimate, log).status is expected_status


@pytest.mark.parametrize(("rate_rad_s", "expected_status"), [(0.6, NO_GO), (0.0, UNCHECKED)])
def test_check_floor_distinguishes_blank_floor_from_still_drone(rate_rad_s, expected_status):
    hand = replace(HAND, rate_rad_s=(rate_rad_s,) * 3, unsteadiness=0)
    rocking = Rocking(replace(DRONE, floor="blank" if rate_rad_s else "tiles"), hand, 2)
    assert (
        check_floor(Capture(compute_network_flows(rocking.iter_spans()), rocking.imu)).status
        is expected_status
    )


@pytest.mark.parametrize(
    ("changes", "expected_status"),
    [
        ({"camera_yaw_deg": MOUNTING.camera_yaw_deg + 360}, GO),
        ({"camera_yaw_deg": MOUNTING.camera_yaw_deg + 90}, NO_GO),
        ({"camera_mirrored": False}, NO_GO),
        ({"focal_px": 200.0}, NO_GO),
    ],
)
def test_check_mounting_fails_on_stale_calibration(changes, expected_status):
    rocking = simulate_rocking()[0]
    capture = Capture(rocking.compute_exact_flows(), rocking.imu)
    assert check_mounting(capture, replace(MOUNTING, **changes)).status is expected_status
    assert check_mounting(replace(capture, imu=None), MOUNTING).status is UNCHECKED


def test_check_windows_fails_on_gap():
    flows = simulate_rocking()[0].compute_exact_flows()
    assert check_windows(Capture(flows, None), 8).status is GO
    for flows_with_gap in ([], flows[:700], flows[:100] + flows[115:]):
        assert check_windows(Capture(flows_with_gap, None), 8).status is NO_GO
