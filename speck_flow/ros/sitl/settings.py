"""The options of a run against PX4 SITL. This module does not import ROS."""

from dataclasses import dataclass

from speck_flow.core.settings import define_setting
from speck_flow.core.signals import WINDOW_US

# No real vehicle uses this namespace, so no command sent in it can arm one, in any domain.
NAMESPACE = "/speck_sitl"


@dataclass(frozen=True)
class SitlSettings:
    """The launch arguments of `sitl.launch.py`, and parameters of the two SITL nodes."""

    px4: str = define_setting("~/PX4-Autopilot", "PX4's source directory, after `make px4_sitl`")
    simulator: str = define_setting(
        "gazebo", "sih is PX4's own, with no camera", one_of=("gazebo", "sih")
    )
    flow_sensor: bool = define_setting(
        False, "let PX4 hover on the Speck's flow, without the controller"
    )
    gps: bool = define_setting(False, "give PX4 a GPS position")
    time_factor: float = define_setting(1.0, "simulated seconds per real one, at most", (0.02, 1))
    clock: str = define_setting(
        "px4",
        "the nodes' clock: px4 is simulated time; wall adds PX4's time synchronization",
        one_of=("px4", "wall"),
    )
    agent: str = define_setting("MicroXRCEAgent", "the executable of the Micro XRCE-DDS agent")


@dataclass(frozen=True)
class SitlCameraSettings:
    """Parameters of the `sitl_camera` node that the launch derives."""

    window_us: int = define_setting(WINDOW_US, "the reader's window length", (5000, 100_000))


@dataclass(frozen=True)
class SitlPilotSettings:
    """Parameters of the `sitl_pilot` node."""

    out: str = define_setting("", "the directory for summary.json and the bag")
