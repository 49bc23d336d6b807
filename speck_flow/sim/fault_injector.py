"""One flight's fault: its timing, and its effect on the scenario and on PX4's telemetry."""

import cmath
import math
from dataclasses import replace
from typing import Any

import numpy as np

from speck_flow.core import geometry
from speck_flow.core.telemetry import (
    Attitude,
    Gyro,
    HoverThrust,
    LocalPosition,
    Range,
    Reset,
    Telemetry,
)
from speck_flow.sim.fault_catalog import FAULT_TYPES, FaultType
from speck_flow.sim.scenario import Scenario
from speck_flow.sim.sensors import PX4_CLOCK_OFFSET_US, RANGE_NOISE_M

EARLY_RANGE_LOSS_US = 1_000_000
FENCE_M = 8.0


class FaultInjector:
    """Injects the fault of `scenario`, with a size, sign and duration drawn from its seed.

    Attributes:
        name: The fault's name, or "none".
        size: Its magnitude, in the unit that the catalog gives.
        sign: 1 or -1.
    """

    def __init__(self, scenario: Scenario) -> None:
        self._rng = rng = np.random.default_rng([scenario.seed, 4])
        self._scenario = scenario
        self.name = scenario.resolve_fault_name()
        self.type = FAULT_TYPES.get(self.name, FaultType())
        self.size = rng.uniform(*self.type.size)
        self.sign = int(rng.choice([-1, 1]))
        self._direction = cmath.rect(1, rng.uniform(-math.pi, math.pi))
        self._is_noisy = rng.random() < 0.5  # whether a stuck range still carries noise
        is_transient = math.isfinite(self.type.duration_s[0])
        self._duration_us = rng.uniform(*self.type.duration_s) * 1e6 if is_transient else math.inf
        self._elapsed_us = self._t_us = 0
        self._last_range_m = math.nan
        self._is_wrong_sample_due = True

    def configure_scenario(self) -> Scenario:
        """Return the scenario with the conditions that this fault needs."""
        scenario, signed_size = self._scenario, self.sign * self.size
        match self.name:
            case "floor-step":
                height_m = 0.33 + 0.3 * abs(self._direction.real)
                return replace(scenario, floor_step_m=self.size, height_m=height_m)
            case "thrust-error":
                return replace(scenario, stated_thrust_error=signed_size)
            case "thrust-estimate":
                return replace(scenario, firmware="custom")
            case "position-drift":
                return replace(scenario, position_valid=True)
            case "fast-takeover":
                return replace(scenario, pilot_speed_m_s=self.size)
            case "on-floor":
                return replace(scenario, height_m=0.1)
        return scenario

    def configure_controller(self) -> dict[str, Any]:
        """Return the controller's parameters that this fault needs."""
        if self.name in ("range-lost-early", "on-floor"):
            return {"start_height_m": 1.0}
        if self.name == "fence":
            return {"mission": "cmd_vel", "speed_m_s": self.size, "geofence_m": FENCE_M}
        return {}

    def advance(self, t_us: int, takeover_us: int | None) -> None:
        """Set the time. `takeover_us` is None before the takeover."""
        self._t_us = t_us
        if self.type.is_initial:
            self._elapsed_us = t_us
        elif takeover_us is not None:
            self._elapsed_us = max(t_us - takeover_us - round(self._scenario.fault_s * 1e6), 0)

    def get_active_us(self, *names: str) -> int:
        """Return for how long one of the faults `names` has been active; 0 if none is now."""
        is_active = self.name in names and self._elapsed_us <= self._duration_us
        return self._elapsed_us if is_active else 0

    def has_ended(self, name: str) -> bool:
        """Return whether the transient fault `name` is over."""
        return self.name == name and self._elapsed_us > self._duration_us

    def compute_attitude_reset_rad(self) -> geometry.Vector:
        """Return the body-frame rotation that `attitude-reset` has added to PX4's estimate."""
        tilt_rad = (
            math.radians(self.size) * self._direction * bool(self.get_active_us("attitude-reset"))
        )
        return tilt_rad.real, tilt_rad.imag, 0.0

    def corrupt_telemetry(self, samples: list[Telemetry]) -> list[Telemetry]:
        """Return `samples` as the controller receives them."""
        if self.get_active_us("px4-silent", "downlink-lost", "downlink-glitch"):
            return []
        if self.name == "none":
            return samples
        distance_m = next((s.floor_distance_m for s in samples if type(s) is LocalPosition), None)
        distance_m = None if distance_m is None else self._corrupt_range(distance_m)
        return [self._corrupt_sample(sample, distance_m) for sample in samples]

    def _corrupt_range(self, distance_m: float) -> float | None:
        """Return the faulty range for the true `distance_m`, or None if it is unaffected."""
        noise_m = self._rng.normal(0, RANGE_NOISE_M) * self._is_noisy
        if self.get_active_us("range-lost-early") > EARLY_RANGE_LOSS_US:
            return math.nan
        if self.get_active_us("range-lost", "range-glitch", "on-floor"):
            return math.nan
        if self.has_ended("range-glitch") and self._is_wrong_sample_due:
            self._is_wrong_sample_due = False
            return self.size
        if self.get_active_us("range-stuck", "range-spike"):
            return self.size + noise_m
        if self.get_active_us("range-frozen"):
            return self._last_range_m + noise_m
        if active_us := self.get_active_us("range-drift"):
            return max(distance_m + self.sign * self.size * active_us * 1e-6, 0.05)
        self._last_range_m = distance_m
        return None

    def _corrupt_sample(self, sample: Any, distance_m: float | None) -> Telemetry:
        active_s, signed_size = self.get_active_us(self.name) * 1e-6, self.sign * self.size
        if distance_m is not None and isinstance(sample, Range):
            return replace(sample, distance_m=distance_m)
        if distance_m is not None and isinstance(sample, LocalPosition):
            return replace(sample, floor_distance_m=distance_m)
        match self.name if active_s else "", sample:
            case "z-glitch", LocalPosition():
                return replace(sample, down_m=math.nan, velocity_down_m_s=math.nan)
            case "z-reset" | "z-jump", LocalPosition():
                reset = Reset(1, signed_size) if self.name == "z-reset" else sample.down_reset
                return replace(sample, down_m=sample.down_m + signed_size, down_reset=reset)
            case "z-drift", LocalPosition():
                down_m = sample.down_m + signed_size * active_s
                velocity_m_s = sample.velocity_down_m_s + signed_size
                return replace(sample, down_m=down_m, velocity_down_m_s=velocity_m_s)
            case "position-drift", LocalPosition():
                drift_m = self.size * active_s * self._direction
                return replace(sample, position_ne_m=sample.position_ne_m + drift_m)
            case "attitude-reset", Attitude():
                q = geometry.rotate_body(sample.q, self.compute_attitude_reset_rad())
                delta_q = geometry.multiply(q, geometry.invert(sample.q))
                return replace(sample, q=q, reset_count=1, reset_delta_q=delta_q)
            case "attitude-spike", Attitude():
                tilt_rad = math.radians(self.size) * self._direction
                return replace(
                    sample, q=geometry.rotate_body(sample.q, (tilt_rad.real, tilt_rad.imag, 0))
                )
            case "accelerometer-bias", Gyro():
                bias = self._direction.real, self._direction.imag, self.sign
                force = np.add(sample.specific_force_frd_m_s2, np.multiply(bias, self.size))
                return replace(sample, specific_force_frd_m_s2=tuple(force.tolist()))
            case "thrust-estimate", HoverThrust():
                return HoverThrust(sample.throttle * (1 + signed_size))
            case "slow-clock", Attitude() | Gyro() | LocalPosition() | Range():
                lost_us = round((sample.t_us - PX4_CLOCK_OFFSET_US) * self.size)
                return replace(sample, t_us=sample.t_us - lost_us)
        return sample
