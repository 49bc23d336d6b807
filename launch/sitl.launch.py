"""Fly against PX4 SITL, in Gazebo or in PX4's own SIH. It never reaches a real vehicle."""

from launch import LaunchDescription

from speck_flow.ros.launch.entry import create_launch_description


def generate_launch_description() -> LaunchDescription:
    return create_launch_description("sitl")
