"""ROS parameters of the nodes that simulate a vehicle. This module does not import ROS."""

from dataclasses import dataclass

from speck_flow.control.settings import MissionSettings
from speck_flow.core.settings import define_setting
from speck_flow.core.signals import WINDOW_US
from speck_flow.sim.scenario import Scenario


@dataclass(frozen=True)
class SimulatorSettings:
    """The clock, output and time step of the `simulator` node."""

    clock: str = define_setting(
        "lockstep",
        "lockstep waits for the nodes; free follows the wall clock",
        one_of=("lockstep", "free"),
    )
    out: str = define_setting("", "the directory for summary.json and the bag")
    window_us: int = define_setting(
        WINDOW_US, "the time step; a launch sets it to the reader's window", (5000, 100_000)
    )


SIMULATOR_SETTINGS_CLASSES = (Scenario, SimulatorSettings, MissionSettings)
