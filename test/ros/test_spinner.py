import pytest

from speck_flow.ros.support.isolation import create_isolated_environment
from support.ros_graph import open_graph_listener
from support.ros_markers import needs_ros
from support.waiting import wait_until

pytestmark = needs_ros


@pytest.fixture
def spinning_node(tmp_path):
    """A node, and a function that runs its spinner until a condition holds."""
    import rclpy

    from speck_flow.ros.support.spinner import Spinner

    def spin_until(condition):
        wait_until(condition, poll=lambda: spinner.spin_once(0.01))

    with open_graph_listener(create_isolated_environment() | {"ROS_LOG_DIR": str(tmp_path)}) as (
        listener_node,
        _,
    ):
        node = rclpy.create_node("spinner_test", context=listener_node.context)
        node.create_timer(60, print)
        spinner = Spinner(node)
        yield node, spin_until
        spinner.close()
        node.destroy_node()


def test_spinner_runs_ready_callbacks_once_in_order(spinning_node):
    from rclpy.duration import Duration
    from std_msgs.msg import Int64

    (node, spin_until), calls = spinning_node, []
    guard = node.create_guard_condition(lambda: calls.append("guard"))
    for topic in "ab":
        node.create_subscription(Int64, topic, lambda m, t=topic: calls.append((t, m.data)), 5)
    publishers = [node.create_publisher(Int64, topic, 5) for topic in "ba"]
    spin_until(lambda: all(publisher.get_subscription_count() for publisher in publishers))
    first_timer = node.create_timer(
        1e-3, lambda: (calls.append("timer"), first_timer.cancel(), last_timer.cancel())
    )
    last_timer = node.create_timer(1e-3, lambda: calls.append("cancelled"))
    for publisher in publishers * 2:
        publisher.publish(Int64(data=7))
    guard.trigger()
    wait_until(
        lambda: all(publisher.wait_for_all_acked(Duration(seconds=1)) for publisher in publishers)
    )
    wait_until(lambda: first_timer.is_ready() and last_timer.is_ready())
    spin_until(lambda: len(calls) >= 6)
    assert calls == ["timer", ("a", 7), ("b", 7), "guard", ("a", 7), ("b", 7)]


def test_spinner_serves_service_requests(spinning_node):
    from rcl_interfaces.srv import ListParameters

    node, spin_until = spinning_node
    client = node.create_client(ListParameters, "/spinner_test/list_parameters")
    spin_until(client.service_is_ready)
    future = client.call_async(ListParameters.Request())
    spin_until(future.done)
    assert "use_sim_time" in future.result().result.names
