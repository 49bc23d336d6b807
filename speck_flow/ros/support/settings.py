"""ROS parameters that belong to the nodes, not to the stages. This module does not import ROS."""

import re
from dataclasses import dataclass

from speck_flow.chip.options import ChipOptions
from speck_flow.core.settings import REQUIRED, define_setting
from speck_flow.errors import UserError
from speck_flow.events.options import US_PER_UNIT, ReadOptions, parse_read_options
from speck_flow.flow.providers import PROVIDER_HELP, PROVIDERS
from speck_flow.flow.settings import ModelSettings

LIVE_SOURCES = ("chip", "camera")  # these fly a real vehicle
ROS_NAME = r"(/?[A-Za-z_]\w*)(/[A-Za-z_]\w*)*"


@dataclass(frozen=True)
class EstimatorSettings(ModelSettings):
    """Parameters of the `flow_estimator` node."""

    provider: str = define_setting("auto", PROVIDER_HELP, one_of=PROVIDERS)


@dataclass(frozen=True)
class ReaderSettings(ModelSettings):
    """Parameters that select the event source of the `speck_reader` node."""

    source: str = define_setting(
        "chip", "where events come from", one_of=(*LIVE_SOURCES, "recording", "sim")
    )
    camera: str = define_setting("", "the event topic of the camera source")
    recording: str = define_setting("", "the event file of the recording source")
    await_recorder: bool = define_setting(False, "require rosbag2 until a flight has begun")

    def __post_init__(self) -> None:
        if self.source == "camera" and not re.fullmatch(ROS_NAME, self.camera, re.ASCII):
            raise UserError(
                f"camera is {self.camera!r}",
                "give the driver's topic, such as /event_camera/events",
            )


@dataclass(frozen=True)
class RecordingSettings:
    """The read options of `speck-flow estimate`. An empty string takes the value from the file."""

    time_unit: str = define_setting("", "the unit of the timestamps", one_of=("", *US_PER_UNIT))
    columns: str = define_setting(
        "", "a table's columns in file order, such as t,x,y,p; _ skips one"
    )
    sensor_size: str = define_setting("", "the recording sensor's size, such as 346x260")
    topic: str = define_setting("", "which camera, in a recording that holds several")
    max_gap_s: float = define_setting(
        ReadOptions.max_gap_s, "a longer pause between events is refused"
    )
    scale: bool = define_setting(False, "resize a larger image to 128x128 instead of cropping it")

    def to_read_options(self) -> ReadOptions:
        """Parse the fields into `ReadOptions`."""
        return parse_read_options(vars(self))


@dataclass(frozen=True)
class ComparerSettings:
    """Parameters of the `flow_comparer` node."""

    device: str = define_setting(
        "", "a serial port with the sensor's MAVLink; empty takes PX4's topic"
    )
    baud: int = define_setting(115_200, "the baud rate of that port", (1200, 4_000_000))
    sensor_yaw_deg: float = define_setting(
        0.0, "where the sensor's x axis points, clockwise from the nose; 0 through PX4", (-360, 360)
    )


@dataclass(frozen=True)
class ReplaySettings:
    """Parameters of the `replayer` node."""

    bag: str = define_setting(REQUIRED, "a flight's bag, or an event file")
    model: str = define_setting("", "a model that replaces the flight's")
    params_file: str = define_setting("", "a parameter file that overrides the flight's")
    changes: str = define_setting("", "parameter overrides, as space-separated NAME=VALUE")
    rate: float = define_setting(1.0, "playback speed, relative to real time", (0.01, 100))


READER_SETTINGS_CLASSES = (ReaderSettings, ChipOptions, RecordingSettings)
