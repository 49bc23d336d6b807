import json
import os
import pty
import re
import signal
import subprocess
import sys
import time
import tty
from contextlib import closing, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import pytest
from pymavlink.dialects.v20 import common as mavlink

from speck_flow.chip.options import ChipOptions
from speck_flow.cli.main import main
from speck_flow.core.signals import Events
from speck_flow.events.recording import open_recording
from speck_flow.events.timestamps import concatenate_events
from speck_flow.parameters import read_parameters
from speck_flow.ros.launch.processes import start_graph
from speck_flow.ros.support.isolation import create_isolated_environment
from speck_flow.sim.sample_events import FLOW_PX_S, simulate_translation_events
from speck_flow.view import sources
from speck_flow.view.server import TOKEN_HEADER
from support.chip_harness import install_fake_samna
from support.ros_graph import build_simulated_graph, open_graph_listener
from support.ros_markers import needs_ros
from support.waiting import wait_until


@pytest.fixture(scope="module")
def events():
    return concatenate_events(simulate_translation_events(50))


def advance_source(source, step_count):
    assert len(list(islice(source, step_count))) == step_count


def has_expected_flow(snapshot):
    flow = snapshot["mean_flow"]
    return flow and (flow["u_px_s"], flow["v_px_s"]) == pytest.approx(FLOW_PX_S, abs=10)


@contextmanager
def start_view(*arguments, environment):
    """Run the command, and yield its process ID and a function that fetches a snapshot."""
    command = [sys.executable, "-m", "speck_flow", "view", "--port", "0", *arguments]
    open_url = build_opener(ProxyHandler({})).open
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | environment
    ) as process:
        try:
            url = process.stdout.readline().split()[0]
            token = re.search(f'{TOKEN_HEADER}": "(.*?)"', open_url(url).read().decode())[1]
            request = Request(f"{url}snapshot", headers={TOKEN_HEADER: token})
            yield process.pid, lambda: json.load(open_url(request))
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0


def test_recording_plays_in_a_loop(state, model, events, tmp_path):
    path = tmp_path / "events.npz"
    np.savez(path, t=events.t_us, x=events.x, y=events.y, p=events.polarity, width=128, height=128)
    advance_source(sources.stream_recording(state, model, open_recording(path)), 95)
    snapshot = state.build_snapshot()
    assert has_expected_flow(snapshot) and snapshot["focus"] > 10
    assert snapshot["events_per_s"] == pytest.approx(2 * len(events), rel=0.3)
    assert 0 < snapshot["spikes_per_s"] < snapshot["spike_budget_per_s"]


def test_chip_source_finds_hot_pixels_reconnects_and_closes(state, model, monkeypatch):
    def generate_events(start_us, end_us):
        t_us = np.arange(-(-start_us // 2000), -(-end_us // 2000)) * 2000
        return Events(t_us, 0 * t_us + 100, 0 * t_us + 20, 0 * t_us + 1)

    def run_source(duration_s):
        end_us = fake_samna.now_us + duration_s * 1e6
        while fake_samna.now_us < end_us:
            fake_samna.advance(round(next(source) * 1e6))

    with install_fake_samna() as fake_samna:
        fake_samna.scene = generate_events
        monkeypatch.setattr(sources, "read_monotonic_us", lambda: fake_samna.now_us)
        with closing(sources.stream_chip(state, model, ChipOptions())) as source:
            run_source(1.1)
            snapshot = state.build_snapshot()
            assert snapshot["hot_pixels"] == [[100, 20]] and snapshot["warnings"] == []
            assert snapshot["events_per_s"] == 500
            fake_samna.kit.connected = False
            fake_samna.scene = lambda *span_us: replace(
                events := generate_events(*span_us), x=events.x - 1
            )
            run_source(3.7)
            snapshot = state.build_snapshot()
            assert "check its cable" in snapshot["warnings"][0]
            assert snapshot["hot_pixels"] == [[99, 20]]
        assert fake_samna.kit is None


def test_simulator_shows_the_controller_and_the_reference_sensor(state, model):
    advance_source(sources.stream_simulator(state, model, read_parameters(None)), 30)
    snapshot = state.build_snapshot()
    assert snapshot["controller"]["state"] == "not_ready" and snapshot["image"]
    assert snapshot["reference_flow"]["distance_m"] == pytest.approx(1.3, abs=0.2)


def test_serial_reference_sensor_is_rotated_to_the_body_frame(state):
    sensor_fd, port_fd = pty.openpty()
    tty.setraw(port_fd)
    message = mavlink.MAVLink(None).optical_flow_rad_encode(
        1, 0, 20_000, 0, 0.01, 0, 0, 0, 0, 255, 0, 1.5
    )
    with closing(sources.stream_reference_sensor(state, os.ttyname(port_fd), 115200, 90)) as source:
        next(source)
        os.write(sensor_fd, message.pack(mavlink.MAVLink(None)))
        flow = wait_until(lambda: state.build_snapshot()["reference_flow"], poll=source.__next__)
    os.close(sensor_fd)
    os.close(port_fd)
    assert (flow["forward_rad_s"], flow["right_rad_s"]) == pytest.approx((0, 0.5), abs=1e-6)


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["missing.npz"], "missing.npz"),
        (["--sim", "--port", "70000"], "--port"),
        (["--sim", "--hot-pixel-file", "notes.txt"], "notes.txt"),
        (["--sim", "--device", "missing-port", "--baud", "1"], "baud"),
    ],
)
def test_invalid_arguments_give_one_line(arguments, expected_text, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text("notes")
    assert main(["view", "--port", "0", *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert expected_text in line


@pytest.mark.skipif(not find_spec("camera_msgs"), reason="needs ROS 2 and the test's messages")
def test_camera_topic(state, model, events, tmp_path, monkeypatch):
    for name, value in (create_isolated_environment() | {"ROS_LOG_DIR": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    np.savez(path := tmp_path / "scene.npz", **vars(events))
    script = Path(__file__).parents[1] / "support/fake_camera_node.py"
    command = [sys.executable, script, path, "driver", "/uav1/events=evt3"]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as driver,
        closing(sources.stream_camera(state, model, "events", "uav1", False)) as source,
    ):
        assert driver.stdout.readline() == b"ready\n"
        wait_until(
            lambda: has_expected_flow(state.build_snapshot()), poll=lambda: time.sleep(next(source))
        )
    assert state.build_snapshot()["events_per_s"] > len(events) / 2


@needs_ros
def test_launch_is_observed_passively_and_publishes_the_event_image():
    from rclpy.qos import ReliabilityPolicy
    from sensor_msgs.msg import Image

    graph, images = build_simulated_graph({"duration_s": 600}, namespace="uav1"), []
    arguments = "--launch", "--namespace", "uav1"
    with (
        start_graph(graph),
        start_view(*arguments, environment=graph.environment) as (process_id, fetch_snapshot),
        open_graph_listener(graph.environment) as (node, spin_until),
    ):
        node.create_subscription(Image, "/uav1/speck/event_image", images.append, 1)
        spin_until(lambda: images and any(images[-1].data))
        keys = "controller", "events_per_s", "spikes_per_s", "flow_px_s", "body_flow"
        wait_until(lambda: all(map(fetch_snapshot().get, keys)))
        assert os.getpriority(os.PRIO_PROCESS, process_id) == 19
        subscriptions = wait_until(
            lambda: [
                endpoint
                for endpoint in node.get_subscriptions_info_by_topic("/uav1/speck/spikes")
                if endpoint.node_name == "speck_view"
            ]
        )
        assert subscriptions[0].qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT
        published = dict(node.get_publisher_names_and_types_by_node("speck_view", "/uav1"))
        assert set(published) <= {"/rosout", "/parameter_events"}
    assert (images[-1].encoding, len(images[-1].data)) == ("rgb8", 3 * 128 * 128)
