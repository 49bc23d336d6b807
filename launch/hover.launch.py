"""Hold a hover on optical flow. `source:=sim` needs no hardware."""

from launch import LaunchDescription

from speck_flow.ros.launch.description import create_flight_description


def generate_launch_description() -> LaunchDescription:
    return create_flight_description("hover")
