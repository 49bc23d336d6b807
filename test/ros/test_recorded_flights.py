"""Flights through the real nodes, recorded and then replayed."""

import hashlib
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from rosbags.highlevel import AnyReader

from speck_flow.analysis.report.assessment import compute_latencies_ms
from speck_flow.analysis.series_sources import read_flight_series
from speck_flow.errors import UserError
from speck_flow.flight_log.bag import TRUNCATION_NOTE, open_bag
from speck_flow.flow.model import find_model, load_model, save_model
from speck_flow.interfaces import px4, topics
from speck_flow.parameters import override_parameters, read_parameters
from speck_flow.ros.launch.compare_graph import build_comparison_graph
from speck_flow.ros.launch.graph import build_flight_graph
from speck_flow.ros.launch.processes import run_graph
from speck_flow.ros.launch.rosbag import build_record_command, enable_recorder_wait
from support.log_files import run_json_command
from support.ros_markers import needs_ros

pytestmark = needs_ros


@pytest.fixture(scope="module")
def flight_directory(tmp_path_factory):
    out = tmp_path_factory.mktemp("hover")
    command = [sys.executable, "-m", "speck_flow", "hover", "--duration", "1", "--out", out]
    subprocess.run(command, check=True, timeout=600)
    return out


def test_hover_writes_report_and_self_describing_bag(flight_directory):
    assert "Completed the hover" in (flight_directory / "report.html").read_text("utf-8")
    log = read_flight_series(flight_directory)
    assert (
        log.manifest.model_sha256 == hashlib.sha256(find_model("default").read_bytes()).hexdigest()
    )
    assert log.manifest.parameters["controller"]["duration_s"] == 1
    assert log.manifest.parameters["controller"]["focal_px"] == 100
    assert len(compute_latencies_ms(log)) == 5
    assert not log.notes
    with AnyReader([flight_directory / "bag"]) as reader:
        for connection in reader.connections:
            reader.deserialize(next(reader.messages([connection]))[2], connection.msgtype)


def test_recorded_steps_match_published_setpoints(flight_directory):
    with AnyReader([flight_directory / "bag"]) as reader:
        assert not [c.topic for c in reader.connections if "fmu/in" in c.topic]
        topic = "/speck/sent/vehicle_attitude_setpoint"
        connections = [c for c in reader.connections if c.topic.startswith(topic)]
        sent = [
            reader.deserialize(raw, c.msgtype).q_d for c, _, raw in reader.messages(connections)
        ]
    with open_bag(flight_directory) as bag:
        steps = {m.q.astype(np.float32).tobytes() for _, _, m in bag.read_messages(topics.STEPS)}
    assert len(sent) > 50
    assert all(q.tobytes() in steps for q in sent)


def test_replay_is_identical_unless_parameters_or_model_change(flight_directory, tmp_path, capsys):
    unchanged = run_json_command(capsys, "replay", flight_directory)
    assert unchanged["identical"]
    assert unchanged["setpoints"] >= 100
    assert unchanged["notes"] == []

    changed = run_json_command(
        capsys, "replay", flight_directory, "--set", "focal_px=150", "--out", tmp_path / "a.png"
    )
    assert changed["roll_deg"]["max"] > 0 == changed["u_px_s"]["max"]
    assert (tmp_path / "a.png").exists()

    model = load_model()
    layers = [layer | {"weight": np.flip(layer["weight"], 0)} for layer in model.encoder]
    save_model(replace(model, encoder=layers), tmp_path / "other.npz")
    changed = run_json_command(
        capsys, "replay", flight_directory, "--model", tmp_path / "other.npz"
    )
    assert changed["u_px_s"]["max"] > 0
    assert changed["notes"] == []


def test_free_running_flight_replays_after_rosbag2_is_killed(tmp_path, capsys):
    parameters = read_parameters(None)
    override_parameters(parameters, "speck_reader", source="sim")
    override_parameters(parameters, "controller", mission="square", duration_s=1.5)
    override_parameters(parameters, "simulator", clock="free")
    graph = enable_recorder_wait(build_comparison_graph(parameters, "drone1", {}, fly=False))
    assert not graph.nodes["controller"]["use_sim_time"]
    options = build_record_command(graph.namespace, tmp_path / "bag", tmp_path)[3:]
    command = [sys.executable, Path(__file__).parents[1] / "support/fake_rosbag2.py", *options]
    environment = os.environ | graph.environment | {"ROS_LOG_DIR": str(tmp_path)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as recorder:
        try:
            assert recorder.stdout.readline()
            run_graph(graph)
        finally:
            recorder.kill()

    assert (tmp_path / "bag/bag_0.db3-wal").exists()
    controller_only = run_json_command(capsys, "replay", tmp_path / "bag", "--controller-only")
    assert controller_only["identical"]
    assert controller_only["notes"] == [TRUNCATION_NOTE]
    # A starved recorder may lose spikes, which the replay must then report.
    full_replay = run_json_command(capsys, "replay", tmp_path / "bag")
    assert full_replay["identical"] or "lacks the spikes" in full_replay["notes"][0]
    with open_bag(tmp_path / "bag") as bag:
        reference_times_us, px4_times_us = (
            {getattr(m, name) for _, _, m in bag.read_messages(topic)}
            for topic, name in ((topics.REFERENCE_FLOW, "t_us"), (px4.SENSOR_FLOW[1], "timestamp"))
        )
        assert reference_times_us & px4_times_us
        assert bag.has_topic(topics.SPECK_BODY_FLOW)
        assert not bag.has_topic(topics.FLOW_IMAGE)


def test_reader_node_applies_read_options(tmp_path, capfd):
    (file := tmp_path / "events.txt").write_text("1 5 6 0\n0 7 8 30\n1 9 10 55\n")
    parameters = read_parameters(None)
    read_options = {"columns": "p,x,y,t", "time_unit": "ms", "sensor_size": "346x260"}
    override_parameters(
        parameters, "speck_reader", source="recording", recording=str(file), **read_options
    )
    run_graph(build_flight_graph(parameters))
    override_parameters(
        parameters, "speck_reader", max_gap_s=0.02
    )  # a gap only in that column and unit
    with pytest.raises(UserError, match="speck_reader"):
        run_graph(build_flight_graph(parameters))
    assert "gap" in capfd.readouterr().err
