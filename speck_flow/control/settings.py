"""The controller's parameters."""

from dataclasses import dataclass

from speck_flow.core.settings import REQUIRED, define_setting

MISSIONS = ("hover", "forward", "square", "cmd_vel")


@dataclass(frozen=True)
class MissionSettings:
    """The mission and the flight envelope."""

    mission: str = define_setting("hover", "the mission to fly", one_of=MISSIONS)
    duration_s: float = define_setting(
        20.0, "the flight is handed back after this long", (0.1, 7200)
    )
    speed_m_s: float = define_setting(
        0.5, "speed of forward and square, and the limit on cmd_vel", (0.05, 3)
    )
    square_side_m: float = define_setting(1.0, "the square's side", (0.2, 50))
    geofence_m: float = define_setting(
        12.0, "the fence's radius around the takeover position", (0.5, 30_000)
    )
    max_off_path_m: float = define_setting(
        1.0, "maximum path error, plus a tenth of the distance flown", (0.2, 100)
    )
    min_height_m: float = define_setting(0.25, "minimum height above the floor", (0.05, 8))
    ceiling_m: float = define_setting(4.0, "maximum height above the floor", (0.5, 8))


@dataclass(frozen=True)
class ControlSettings:
    """The control law, its limits and the height source."""

    hover_thrust: float = define_setting(
        REQUIRED, "throttle at hover, from a flight log; 0 waits for PX4's estimate", (0, 0.8)
    )
    shadow: bool = define_setting(False, "compute and log, but command nothing")
    law: str = define_setting(
        "velocity", "the control law; plain is the paper's", one_of=("velocity", "plain")
    )
    kp_per_s: float = define_setting(2.9, "acceleration per velocity error", (0, 8))
    ki_per_s2: float = define_setting(4.8, "the same per integrated velocity error", (0, 12))
    plain_kp_rad: float = define_setting(0.13, "the plain law's tilt per pixel per 10 ms", (0, 1))
    plain_ki_rad_s: float = define_setting(0.3, "the same, per second", (0, 1))
    max_tilt_deg: float = define_setting(15.0, "limit on the commanded tilt", (2, 30))
    height_source: str = define_setting(
        "auto", "auto is range, else dist_bottom, else z", one_of=("auto", "divergence")
    )
    start_height_m: float = define_setting(
        0.0, "height at takeover, used when nothing measures it; 0 refuses to fly then", (0, 8)
    )
