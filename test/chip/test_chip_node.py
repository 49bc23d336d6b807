"""The `speck_reader` node with its default source, the chip."""

import pytest

from speck_flow.ros.support.isolation import create_isolated_environment
from support.chip_harness import EVENTS_PER_WINDOW, generate_periodic_events
from support.waiting import wait_until


def test_speck_reader_node_publishes_chip_windows_and_health(fake_samna, monkeypatch, tmp_path):
    msg = pytest.importorskip("speck_flow.msg", reason="needs ROS 2, which ./run test sets up")
    import rclpy
    from diagnostic_msgs.msg import DiagnosticArray
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.signals import SignalHandlerOptions

    from speck_flow.ros.nodes import speck_reader

    def read_fake_clock_us():
        fake_samna.advance(2000)
        return fake_samna.now_us

    for name, value in (create_isolated_environment() | {"ROS_LOG_DIR": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(speck_reader, "read_monotonic_us", read_fake_clock_us)
    fake_samna.scene = generate_periodic_events
    ros_arguments = ["--ros-args", "-p", "model:=firenet"]  # one event is one spike
    rclpy.init(args=ros_arguments, signal_handler_options=SignalHandlerOptions.NO)
    node, executor, windows, reports = speck_reader.SpeckReader(), SingleThreadedExecutor(), [], []
    try:
        node.create_subscription(msg.SpikeWindow, "speck/spikes", windows.append, 100)
        node.create_subscription(DiagnosticArray, "/diagnostics", reports.append, 10)
        executor.add_node(node)
        wait_until(
            lambda: len(windows) > 20 and reports,
            description="20 windows and a diagnostics report",
            poll=lambda: executor.spin_once(node.poll()),
        )
        initial_warning = node.check_health()[0]
        fake_samna.advance(500_000)  # the host stalls, and has caught up by the next report
        for _ in range(50):
            node.poll()
        warning, diagnostic_values = node.check_health()
        assert diagnostic_values["state"] == "streaming" and "fell behind" in warning
        assert initial_warning == node.check_health()[0] == ""
    finally:
        node.close()
        node.destroy_node()
        rclpy.shutdown()
    assert {sum(window.counts) for window in windows[1:]} == {EVENTS_PER_WINDOW}
    assert "dropped_windows" in [pair.key for pair in reports[0].status[0].values]
