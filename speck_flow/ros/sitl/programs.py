"""Command lines for PX4 SITL, its DDS agent and Gazebo, all restricted to this host."""

import os
import shutil
import socket
from dataclasses import dataclass, field
from pathlib import Path

from speck_flow.errors import UserError
from speck_flow.ros.sitl.settings import NAMESPACE, SitlSettings
from speck_flow.sim import gazebo_world
from speck_flow.sim.scenario import Scenario
from speck_flow.sim.sitl_time import STEP_RATE_HZ

BUILD_PATH = "build/px4_sitl_default"
MODELS_PATH = "Tools/simulation/gz/models"
DOCS_REFERENCE = "see docs/sitl.md"


@dataclass(frozen=True)
class Vehicle:
    """A simulator's PX4 airframe ID and its normalized hover thrust."""

    airframe: int
    hover_thrust: float  # measured


VEHICLES = {"sih": Vehicle(10040, 0.49), "gazebo": Vehicle(4001, 0.73)}

PX4_PARAMETERS = {
    "UXRCE_DDS_PTCFG": 1,  # the agent's DDS stays on loopback
    "UXRCE_DDS_SYNCC": 0,  # PX4 never sets the host's clock
    "IMU_INTEG_RATE": STEP_RATE_HZ,  # SIH's time step
    "NAV_DLL_ACT": 0,  # there is no ground station
    "COM_RC_IN_MODE": 1,  # the pilot's sticks count as a joystick
    "COM_RC_LOSS_T": 5,  # a loaded host can delay the pilot node
    # As on the real vehicle
    "COM_OF_LOSS_T": 0.3,
    "COM_RC_OVERRIDE": 3,
    "EKF2_OF_CTRL": 1,
}
NO_GPS_PARAMETERS = {"SYS_HAS_GPS": 0, "EKF2_GPS_CTRL": 0, "EKF2_HGT_REF": 0}
# With Gazebo's compass and no GPS, a tilt of 10 degrees turned PX4's heading by nearly 40.
NO_COMPASS_PARAMETERS = {"SYS_HAS_MAG": 0, "EKF2_MAG_TYPE": 5}


@dataclass(frozen=True)
class Program:
    """An external command line, and the environment variables to add for it."""

    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)


def build_gazebo_environment(directory: Path) -> dict[str, str]:
    """Return variables that restrict Gazebo to loopback and a partition unique to `directory`."""
    return {"GZ_IP": "127.0.0.1", "GZ_PARTITION": directory.name}


def build_programs(
    settings: SitlSettings, scenario: Scenario, directory: Path
) -> dict[str, Program]:
    """Return PX4, the agent and, if selected, Gazebo, by name.

    Args:
        settings: The SITL options.
        scenario: The floor and camera of the Gazebo world.
        directory: Receives PX4's startup script and logs, and the Gazebo world.
    """
    source_directory, port = Path(settings.px4).expanduser().resolve(), _find_free_port()
    programs = {
        "px4": _build_px4_program(source_directory, settings, directory, port),
        "agent": Program(
            [_find_executable(settings.agent, "the Micro XRCE-DDS agent"), "udp4", "-p", port]
        ),
    }
    if settings.simulator == "gazebo":
        programs["gazebo"] = _build_gazebo_program(
            source_directory, scenario, settings.time_factor, directory
        )
    return programs


def _build_px4_program(
    source_directory: Path, settings: SitlSettings, directory: Path, port: str
) -> Program:
    build_directory = source_directory / BUILD_PATH
    startup_script = build_directory / "etc/init.d-posix/rcS"
    if not ((build_directory / "bin/px4").is_file() and startup_script.is_file()):
        raise UserError(
            f"{source_directory} has no SITL build", "run `make px4_sitl` there, or give px4:=DIR"
        )
    if "PX4_PARAM_" not in startup_script.read_text():
        raise UserError(
            f"the PX4 in {source_directory} is too old to be kept on loopback", "use 1.17 or later"
        )
    parameters = PX4_PARAMETERS | ({} if settings.gps else NO_GPS_PARAMETERS)
    parameters["UXRCE_DDS_SYNCT"] = int(settings.clock == "wall")
    if settings.simulator == "gazebo" and not settings.gps:
        parameters |= NO_COMPASS_PARAMETERS
    # PX4 runs the first script of this name on its PATH. This one starts no MAVLink, which a router
    # on this host could forward to a real vehicle. It sets the parameters again, because the
    # airframe and the time factor overwrite some.
    lines = [f"param set {name} {value}\n" for name, value in parameters.items()]
    (directory / "px4-rc.mavlink").write_text("".join(lines))
    environment = {
        "PATH": os.pathsep.join([str(directory), os.environ.get("PATH", os.defpath)]),
        "PX4_SYS_AUTOSTART": str(VEHICLES[settings.simulator].airframe),
        "PX4_UXRCE_DDS_NS": NAMESPACE.strip("/"),
        "PX4_UXRCE_DDS_PORT": port,
        **{f"PX4_PARAM_{name}": str(value) for name, value in parameters.items()},
    }
    if settings.simulator == "gazebo":
        environment |= {
            "PX4_GZ_STANDALONE": "1",
            "PX4_GZ_WORLD": gazebo_world.WORLD,
            "PX4_GZ_MODEL_NAME": gazebo_world.VEHICLE,
        }
    elif settings.time_factor != 1:
        environment["PX4_SIM_SPEED_FACTOR"] = str(settings.time_factor)
    command = [
        str(build_directory / "bin/px4"),
        "-d",
        "-w",
        str(directory),
        str(build_directory / "etc"),
    ]
    return Program(command, environment)


def _build_gazebo_program(
    source_directory: Path, scenario: Scenario, time_factor: float, directory: Path
) -> Program:
    gz = _find_executable("gz", "Gazebo Harmonic")
    if not (source_directory / MODELS_PATH / "x500").is_dir():
        raise UserError(
            f"{source_directory / MODELS_PATH} has no x500",
            "run `git submodule update --init` there",
        )
    world = gazebo_world.write_world(directory, scenario, time_factor)
    command = [gz, "sim", "-s", "-r", "--headless-rendering", str(world)]
    return Program(command, {"GZ_SIM_RESOURCE_PATH": str(source_directory / MODELS_PATH)})


def _find_executable(program: str, package_name: str) -> str:
    if path := shutil.which(os.path.expanduser(program)):
        return path
    raise UserError(f"there is no program {program}", f"install {package_name} ({DOCS_REFERENCE})")


def _find_free_port() -> str:
    """Return a free UDP port. Ephemeral ports are far above the 8888 that a real vehicle uses."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])
