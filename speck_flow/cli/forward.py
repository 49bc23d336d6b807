"""`speck-flow forward`: a simulated forward flight through the ROS nodes."""

import argparse

from speck_flow.cli.hover import add_arguments, fly_mission

__all__ = ["add_arguments", "run"]


def run(args: argparse.Namespace) -> int:
    return fly_mission(args, "forward")
