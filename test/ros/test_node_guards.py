"""The playback guard and the recorder monitor, over real rclpy on loopback."""

import signal

import pytest

from speck_flow.errors import UserError
from speck_flow.interfaces import topics
from speck_flow.ros.support import playback
from speck_flow.ros.support.shutdown import RECORDER_EXIT_SIGNAL
from support.log_files import isolate_ros
from support.ros_markers import needs_ros
from support.waiting import wait_until

pytestmark = needs_ros


@pytest.fixture
def create_node(monkeypatch, tmp_path):
    from speck_flow.ros.support.stage_node import StageNode

    nodes = []

    def create(name):
        nodes.append(StageNode(name))
        return nodes[-1]

    previous_handler = signal.getsignal(RECORDER_EXIT_SIGNAL)
    with isolate_ros(monkeypatch, tmp_path, use_sim_time="false"):
        yield create
        for node in nodes:
            node.destroy_node()
    signal.signal(RECORDER_EXIT_SIGNAL, previous_handler)


def spin_until(node, condition, publish=lambda: None):
    import rclpy

    wait_until(condition, 20, poll=lambda: (publish(), rclpy.spin_once(node, timeout_sec=0.01)))


@pytest.mark.parametrize(
    ("player_name", "played_topic", "topic"),
    [
        ("rosbag2_player", topics.CMD_VEL, topics.CMD_VEL),
        ("rosbag2_player", topics.SPIKES, topics.MEAN_FLOW),
        ("renamed_player", "fmu/out/vehicle_status", "fmu/out/vehicle_status"),
    ],
)
def test_controller_ignores_input_while_a_bag_plays(
    create_node, monkeypatch, player_name, played_topic, topic
):
    from std_msgs.msg import String

    monkeypatch.setattr(playback, "is_isolated", lambda: False)
    controller, received = create_node("controller"), []
    controller.create_subscription(String, topic, received.append, 1)
    source = create_node("source").create_publisher(String, topic, 1)
    spin_until(controller, lambda: received, lambda: source.publish(String()))

    player_node = create_node(player_name)
    player = player_node.create_publisher(String, played_topic, 1)
    received.clear()
    spin_until(
        controller,
        lambda: played_topic in controller._playback_guard.pop_error_message(),
        lambda: (player.publish(String()), source.publish(String())),
    )
    assert not received

    player_node.destroy_publisher(player)
    spin_until(controller, lambda: received, lambda: source.publish(String()))


def test_reader_needs_recorder_except_in_flight(create_node, monkeypatch):
    from speck_flow import msg
    from speck_flow.ros.support import recorder_monitor

    monkeypatch.setattr(recorder_monitor, "CHECK_PERIOD_S", 0.01)
    reader, recorder = create_node("speck_reader"), create_node(topics.RECORDER_NODE)
    monitor = recorder_monitor.RecorderMonitor(reader)
    for topic in (topics.SPIKES, topics.FLOW):
        reader.create_publisher(msg.FlowField, topic, 1)
        assert not monitor.has_started()
        recorder.create_subscription(msg.FlowField, topic, print, 1)
    spin_until(reader, monitor.has_started)

    signal.raise_signal(RECORDER_EXIT_SIGNAL)
    status, received = reader.create_publisher(msg.ControllerStatus, topics.STATUS, 1), []
    spin_until(reader, status.get_subscription_count)
    reader.create_subscription(msg.ControllerStatus, topics.STATUS, received.append, 1)
    flying, ready = (msg.ControllerStatus(state=state) for state in ("flying", "ready"))
    spin_until(reader, lambda: len(received) > 5, lambda: status.publish(flying))
    with pytest.raises(UserError, match="no flight may begin"):
        spin_until(reader, lambda: False, lambda: status.publish(ready))


def test_reader_fails_if_recorder_never_subscribes(create_node, monkeypatch):
    from speck_flow.ros.support import recorder_monitor

    monkeypatch.setattr(recorder_monitor, "SUBSCRIBE_TIMEOUT_S", 0.0)
    reader = create_node("speck_reader")
    monitor = recorder_monitor.RecorderMonitor(reader)
    with pytest.raises(UserError, match="not recording"):
        spin_until(reader, monitor.has_started)
