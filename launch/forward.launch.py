"""Fly straight ahead on optical flow. `source:=sim` needs no hardware."""

from launch import LaunchDescription

from speck_flow.ros.launch.entry import create_launch_description


def generate_launch_description() -> LaunchDescription:
    return create_launch_description("forward")
