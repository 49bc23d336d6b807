"""The expected calibration includes the network's gain and lag relative to the exact flow."""

import json
from dataclasses import replace

import pytest

from speck_flow.core.settings import select_fields
from speck_flow.estimation.camera import CameraCalibration
from speck_flow.flow.model import find_model
from speck_flow.parameters import FlightConfig, read_parameters
from support.preflight_data import (
    DRONE,
    HAND,
    assert_within_tolerance,
    simulate_rocking,
    write_log,
    write_recording,
)

GRIP_ARGUMENTS = [
    "--height",
    DRONE.height_m,
    "--below-grip",
    HAND.camera_frd_m[2],
    "--latency-ms",
    0,
]
HOVER_ESTIMATES = [(0.5, False)] * 300 + [(0.37, True), (0.38, True), (0.39, True)] * 40


def test_calibrate_writes_valid_parameters_from_recording_and_log(run_command, recording, tmp_path):
    file = tmp_path / "drone.yaml"
    assert run_command("calibrate", recording, "--params", file, *GRIP_ARGUMENTS)[0] == 0
    log = write_log(tmp_path / "hover.ulg", estimates=HOVER_ESTIMATES)
    assert run_command("calibrate", log, "--params", file)[0] == 0
    stack = FlightConfig.from_parameters(read_parameters(file))
    assert_within_tolerance(stack.calibration, simulate_rocking()[2])
    assert stack.control.hover_thrust == 0.38


def test_calibrate_saves_model_only_with_camera_calibration(
    run_command, recording, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    file, model_path = tmp_path / "drone.yaml", tmp_path / "mine.npz"
    model_path.write_bytes(find_model("default").read_bytes())
    assert run_command("calibrate", recording, "--params", file, "--model", "mine.npz")[0] == 0
    log = write_log(tmp_path / "hover.ulg", estimates=HOVER_ESTIMATES)
    assert run_command("calibrate", log, "--params", file, "--model", "paper")[0] == 0
    assert read_parameters(file)["speck_reader"]["model"] == str(model_path)


def test_calibrate_captures_live_without_file(run_command, drone):
    drone.fake_samna.drift = 5e-4
    status, stdout, stderr = run_command("calibrate", "--duration", 7, "--json", *GRIP_ARGUMENTS)
    assert status == 0 and "rock the drone" in stderr
    truth = simulate_rocking()[2]
    truth = replace(
        truth, flow_delay_s=truth.flow_delay_s + drone.fake_samna.output_latency_us * 1e-6
    )
    assert_within_tolerance(
        CameraCalibration(**select_fields(CameraCalibration, json.loads(stdout))), truth
    )


def test_calibrate_fails_when_px4_sends_no_gyro(run_command, drone):
    drone.gyro_enabled = False
    status, _, stderr = run_command("calibrate")
    assert status == 1 and "PX4 sends no gyro" in stderr


def test_calibrate_fails_on_chip_disconnect(run_command, drone):
    drone.unplug_us = 100_000
    status, _, stderr = run_command("calibrate")
    assert status == 1 and "stopped answering" in stderr


def test_calibrate_sim_sets_source_to_sim(run_command, tmp_path):
    file = tmp_path / "sim.yaml"
    status, stdout, _ = run_command("calibrate", "--sim", "--json", "--out", file)
    result = json.loads(stdout)
    assert status == 0 and result["camera_mirrored"] == result["true_camera_mirrored"]
    assert result["camera_yaw_deg"] == pytest.approx(result["true_camera_yaw_deg"], abs=2)
    assert read_parameters(file)["speck_reader"]["source"] == "sim"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "needs rclpy"),
        (["--sim"], "may be a real drone's"),
        (["--sim", "short.h5"], "leave them out"),
        (["--height", "1"], "give both"),
        (["--duration", "nan"], "--duration is nan"),
        (["short.h5", "--model", "absent"], "no model absent"),
        (["absent.h5"], "absent.h5"),
        (["short.h5"], "have both flow and continuous gyro data"),
        (["no_gyro.h5"], "holds no gyro"),
        (["bench.ulg"], "0 valid estimates"),
        (["heavy.ulg"], "change its load"),
        (["text.ulg"], "not a valid PX4 log"),
    ],
)
def test_calibrate_reports_error_in_one_line_and_keeps_file(
    run_command, tmp_path, monkeypatch, arguments, cause
):
    monkeypatch.chdir(tmp_path)
    rocking, events, _ = simulate_rocking()
    write_recording("short.h5", events[:5000], rocking.imu)
    write_recording("no_gyro.h5", events[:5000], None)
    write_log(tmp_path / "bench.ulg", estimates=HOVER_ESTIMATES[:300])
    write_log(tmp_path / "heavy.ulg", estimates=[(0.85, True)] * 100)
    (tmp_path / "text.ulg").write_text("not a log at all, only text")
    (file := tmp_path / "drone.yaml").write_text("# mine\n")
    status, stdout, stderr = run_command("calibrate", *arguments, "--params", file)
    assert (status, stdout, stderr.count("\n"), file.read_text()) == (1, "", 1, "# mine\n")
    assert cause in stderr
