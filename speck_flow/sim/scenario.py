"""The conditions of a simulated flight."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from speck_flow.core.settings import define_setting
from speck_flow.sim.fault_catalog import FAULT_TYPES
from speck_flow.sim.floor import PATTERNS, TEST_FLOORS


@dataclass(frozen=True)
class Scenario:
    """The `simulator` parameters that describe the vehicle, its sensors and its environment."""

    seed: int = define_setting(0, "seeds the floor, wind and noise", (0, 2**31))
    floor: str = define_setting(
        "any", "the floor; any picks one of the first four by the seed", one_of=("any", *PATTERNS)
    )
    height_m: float = define_setting(1.3, "the height at which the pilot hovers", (0.3, 10))
    hover_thrust: float = define_setting(0.45, "the true throttle at hover", (0.15, 0.75))
    stated_thrust_error: float = define_setting(
        0.03, "relative error of the controller's hover_thrust", (-0.3, 0.3)
    )
    gust_m_s2: float = define_setting(0.1, "gusts, rms on each horizontal axis", (0, 2))
    trim_deg: float = define_setting(1.0, "largest error of the estimated roll and pitch", (0, 5))
    gyro_bias_rad_s: float = define_setting(0.001, "the gyro's bias on each axis", (0, 0.1))
    delay_s: float = define_setting(0.02, "delay from setpoint to actuation", (0, 0.2))
    camera_yaw_deg: float = define_setting(0.0, "the true mounting", (-360, 360))
    camera_mirrored: bool = define_setting(False, "the true mounting")
    focal_px: float = define_setting(100.0, "the true focal length", (40, 600))
    firmware: str = define_setting(
        "stock", "PX4's build; custom exports range and hover thrust", one_of=("stock", "custom")
    )
    position_valid: bool = define_setting(False, "whether PX4 has a position of its own")
    wind_m_s: float = define_setting(0.0, "steady wind, from a direction set by the seed", (0, 10))
    tilt_lag_s: float = define_setting(0.23, "the lag of PX4's attitude loop", (0.05, 0.5))
    imu: str = define_setting(
        "quiet",
        "the inertial sensors; sih is as noisy as PX4's simulator",
        one_of=("quiet", "sih", "no_accelerometer"),
    )
    floor_step_m: float = define_setting(
        0.0, "height of square platforms on the floor; the flight starts over one", (0, 2)
    )
    pilot_speed_m_s: float = define_setting(0.0, "the pilot's forward speed at takeover", (0, 3))
    fault: str = define_setting(
        "none",
        "a fault to inject; random picks one by the seed",
        one_of=("none", "random", *FAULT_TYPES),
    )
    fault_s: float = define_setting(10.0, "when the fault begins, after the takeover", (0, 7200))

    def to_controller_parameters(self) -> dict[str, Any]:
        """Return the controller's parameters that a user would measure on this vehicle."""
        return {
            "hover_thrust": min(self.hover_thrust * (1 + self.stated_thrust_error), 0.8),
            "camera_yaw_deg": self.camera_yaw_deg,
            "camera_mirrored": self.camera_mirrored,
            "focal_px": self.focal_px,
            "flow_delay_s": 0.0,
        }

    def resolve_floor_name(self) -> str:
        """Return the floor pattern's name, with "any" resolved by the seed."""
        return TEST_FLOORS[self.seed % len(TEST_FLOORS)] if self.floor == "any" else self.floor

    def resolve_fault_name(self) -> str:
        """Return the fault's name, with "random" resolved by the seed."""
        if self.fault != "random":
            return self.fault
        return str(np.random.default_rng([self.seed, 5]).choice(list(FAULT_TYPES)))

    def sample_variation(self, seed: int) -> "Scenario":
        """Return a copy with the height, vehicle and wind randomized by `seed`."""
        rng = np.random.default_rng([seed, 1])
        return replace(
            self,
            seed=seed,
            height_m=rng.uniform(0.7, 3),
            hover_thrust=rng.uniform(0.2, 0.7),
            stated_thrust_error=rng.uniform(-0.1, 0.1),
            gust_m_s2=rng.uniform(0.08, 0.25),
            gyro_bias_rad_s=rng.uniform(0.001, 0.004),
            delay_s=rng.uniform(0.02, 0.05),
        )
