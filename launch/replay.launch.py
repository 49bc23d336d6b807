"""Run the stages again on a bag or an event file. It never reaches a vehicle."""

from launch import LaunchDescription

from speck_flow.ros.launch.entry import create_launch_description


def generate_launch_description() -> LaunchDescription:
    return create_launch_description("replay")
