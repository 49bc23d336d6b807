import base64
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from speck_flow.analysis.replay.engine import EARLIER_CONTROLLER_NOTE
from speck_flow.flight_log.bag import open_bag
from speck_flow.flow.model import load_model, save_model
from speck_flow.interfaces import topics
from support.log_files import (
    HOVER_SAMPLE,
    ROOT,
    add_to_manifest,
    execute_sql,
    extract_sample_bag,
    run_failing_command,
    run_json_command,
)


def test_replay_of_released_log_reads_every_step_and_names_the_earlier_controller(tmp_path, capsys):
    bag = extract_sample_bag(tmp_path, HOVER_SAMPLE)
    result = run_json_command(capsys, "replay", bag, "--controller-only")
    assert result["steps"] == 333 and result["u_px_s"]["max"] == 0
    assert result["setpoints"] >= 100 and result["notes"][0] == EARLIER_CONTROLLER_NOTE


def test_replay_of_released_log_reproduces_flow_with_its_stored_model(tmp_path, capsys):
    result = run_json_command(capsys, "replay", extract_sample_bag(tmp_path, HOVER_SAMPLE))
    assert not any("lacks" in note for note in result["notes"])
    # The network's float32 rounding depends on the processor, so this is not bit-exact everywhere.
    for name in ("u_px_s", "v_px_s"):
        assert result[name]["max"] < 1e-2


def test_replay_reads_version_1_log(bag, capsys):
    result = run_json_command(capsys, "replay", bag, "--controller-only")
    assert result["setpoints"] > 300
    assert result["u_px_s"]["max"] == 0


def test_replay_tolerates_lost_steps_and_removed_parameters(bag, capsys):
    with open_bag(bag) as opened:
        recorded = opened.manifest.parameters["controller"]
    add_to_manifest(bag, node="controller", parameters=recorded | {"retired": 1})
    topic = f"SELECT id FROM topics WHERE name = '/{topics.STEPS}'"
    steps = f"SELECT id FROM messages WHERE topic_id = ({topic})"
    execute_sql(bag, f"DELETE FROM messages WHERE id IN ({steps} LIMIT 3 OFFSET 300)")
    assert "lacks 3 of" in run_json_command(capsys, "replay", bag, "--controller-only")["notes"][1]


@pytest.mark.parametrize(
    ("assignment", "cause"),
    [
        ("max_tilt_deg", "is not NAME=VALUE"),
        ("max_tilt_deg=steep", "give a number"),
        ("max_tilt_deg=nan", "give a number"),
        ("max_tilt_deg=900", "give a value from"),
        ("shadow=perhaps", "true or false"),
        ("gain=3", "there is no setting gain"),
    ],
)
def test_replay_rejects_invalid_override(bag, capsys, assignment, cause):
    assert cause in run_failing_command(
        capsys, "replay", bag, "--controller-only", "--set", assignment
    )


def test_replay_with_different_encoder_requires_events(bag, tmp_path, capsys):
    model = load_model()
    add_to_manifest(
        bag, node="speck_reader", **build_model_metadata(model, tmp_path / "recorded.npz")
    )
    layers = [layer | {"threshold_high": 99} for layer in model.encoder]
    save_model(replace(model, encoder=layers), tmp_path / "other.npz")
    assert "encoder differs" in run_failing_command(
        capsys, "replay", bag, "--model", tmp_path / "other.npz"
    )


def build_model_metadata(model, path):
    save_model(model, path)
    return {"model_sha256": "", "model_base64": base64.b64encode(path.read_bytes()).decode()}


def test_replay_of_event_file_assumes_level_vehicle_and_needs_no_ros(tmp_path, capsys):
    t_us = np.arange(0, 600_000, 20)
    rng = np.random.default_rng(0)
    dots = rng.integers(0, 128, (2, 300))[:, rng.integers(0, 300, len(t_us))]
    table = np.c_[dots[1], (dots[0] + t_us // 20_000) % 128, t_us, np.ones_like(t_us)]
    np.savetxt(file := tmp_path / "events.txt", table, "%d")
    read_options = "--columns", "y,x,t,p", "--time-unit", "us", "--sensor-size", "128x128"

    unchanged = run_json_command(
        capsys, "replay", file, *read_options, "--out", tmp_path / "both.csv"
    )
    assert unchanged["identical"]
    assert unchanged["setpoints"] > 50
    assert (
        len(np.genfromtxt(tmp_path / "both.csv", delimiter=",", names=True)) == unchanged["steps"]
    )
    (params := tmp_path / "p.yaml").write_text("controller: {ros__parameters: {hover_thrust: 0.3}}")
    overridden = run_json_command(capsys, "replay", file, *read_options, "--params", params)
    assert overridden["changes"] == ["hover_thrust 0.5 -> 0.3"]
    assert overridden["throttle"]["max"] == pytest.approx(0.2, abs=0.02)

    script = "import sys, speck_flow.analysis.replay.difference; assert 'rclpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)
