"""Feed the Speck's flow to PX4's estimator, for Position mode. Start it before arming."""

from launch import LaunchDescription

from speck_flow.ros.launch.entry import create_launch_description


def generate_launch_description() -> LaunchDescription:
    return create_launch_description("flow_sensor")
