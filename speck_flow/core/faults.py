"""The faults that the controller reports."""

from enum import Enum


class Fault(Enum):
    """A fault. Each value is the remedy that is shown to the user."""

    PX4_SILENT = "check the DDS agent, its link, and that px4_msgs matches the firmware"
    FLOW_STALE = "check the Speck and that the other three nodes run"
    FLOW_INVALID = "the flow is not a number; restart flow_estimator and check the model"
    FLOOR_BLANK = "the camera misses the motion; add texture or light, or check the mounting"
    FLOW_CONTRADICTS_GYRO = (
        "the camera's mounting is wrong; check camera_yaw_deg and camera_mirrored"
    )
    NO_HEIGHT = "fit a rangefinder or set start_height_m; PX4 must have a valid z"
    NO_HOVER_THRUST = "set hover_thrust from a flight log"
    TOO_LOW = "climb above min_height_m"
    TOO_HIGH = "descend below ceiling_m"
    TILTED = "the tilt far exceeds max_tilt_deg; check the airframe and PX4's tuning"
    GEOFENCE = "the vehicle was about to pass geofence_m"
    OFF_PATH = "the vehicle strayed past max_off_path_m; check wind, gains and focal_px"
    STOPPED = "the controller received a stop request; launch it again"
    # These two only prevent readiness.
    FLOW_UNCONFIRMED = "no confident flow yet; take off, and rock the vehicle over a textured floor"
    OTHER_CONTROLLER = "another program publishes Offboard heartbeats to this vehicle; stop it"
    # The flight continues through these two, on the other sources of height.
    RANGE_REJECTED = (
        "the range disagrees with z and the flow, and is ignored; check the rangefinder"
    )
    Z_REJECTED = (
        "PX4's z disagrees with the range and the flow, and is ignored; check the barometer"
    )

    @property
    def label(self) -> str:
        """The fault's name in messages and logs."""
        return self.name.lower()
