"""Plot the Speck's flow beside an MTF-01P's in rqt. `source:=sim` needs no hardware."""

from launch import LaunchDescription

from speck_flow.ros.launch.entry import create_launch_description


def generate_launch_description() -> LaunchDescription:
    return create_launch_description("compare")
