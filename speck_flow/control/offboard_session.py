"""One period in Offboard, from the takeover on: the mission, its limits, and the control laws."""

import cmath
import math

from speck_flow.control.altitude_control import AltitudeController
from speck_flow.control.mission import Mission
from speck_flow.control.settings import ControlSettings, MissionSettings
from speck_flow.control.tilt_lag import PREDICTION_S, TiltLagCompensator
from speck_flow.control.velocity_control import (
    PIController,
    compute_gain_factor,
    compute_max_acceleration_g,
    create_plain_law,
    create_velocity_law,
)
from speck_flow.core import geometry
from speck_flow.core.faults import Fault
from speck_flow.core.geometry import GRAVITY_M_S2
from speck_flow.core.telemetry import Setpoint
from speck_flow.estimation.attitude import MAX_INTERVAL_US
from speck_flow.estimation.state_estimator import StateEstimator

BLEND_S = 0.15  # from the attitude at takeover to the law's
# The excitation reveals a blank floor and a wrong mounting. Its two axes have different
# frequencies, because in a circle a delay looks like a rotation of the camera.
EXCITATION_G, EXCITATION_RISE_S, EXCITATION_FALL_S = 0.09, 0.8, 0.3
EXCITATION_RAD_S = 9.0, 7.0
MOUNTING_EXCITATION, MAX_MOUNTING_STD_RAD = 0.2, math.radians(4)  # a fraction of the full one
BRAKING_GAIN_PER_S = 3.0
REACTION_S = 0.35  # until the tilt brakes
BRAKING_FRACTION = 0.8  # of the acceleration at `max_tilt_deg`, that braking can rely on
STOPPED_M_S, COAST_S = 0.12, 0.25  # the tilt accelerates for this long after a hand-back
FENCE_MARGIN_M, FENCE_MARGIN_FRACTION = 2.0, 0.25  # for the drift after a hand-back
OFF_PATH_FRACTION = 0.1  # of the distance flown
PX4_POSITION_TOLERANCE_M, PX4_POSITION_TOLERANCE_FRACTION = 0.3, 0.5


class OffboardSession:
    """Computes the setpoints of one flight.

    Args:
        now_us: The time of the takeover.
        estimator: The state estimate, which the caller updates.
        settings: The laws' gains and limits.
        focal_px: The focal length, for the paper's law.
        mission: What to fly, and within which limits.
    """

    def __init__(
        self,
        now_us: int,
        estimator: StateEstimator,
        settings: ControlSettings,
        focal_px: float,
        mission: MissionSettings,
    ) -> None:
        q = estimator.attitude.interpolate(now_us)
        self._yaw_rad = geometry.to_euler_rad(q)[2]
        self._heading = cmath.rect(1, self._yaw_rad)
        self.mission = Mission(mission, estimator.velocity_m_s / self._heading)
        self.altitude = AltitudeController(
            estimator.hover_thrust, estimator.down_m, estimator.velocity_down_m_s
        )
        self._estimator, self._limits, self._focal_px = estimator, mission, focal_px
        self._plain_law = create_plain_law(settings) if settings.law == "plain" else None
        self._velocity_law = create_velocity_law(settings)
        self._max_acceleration_g = compute_max_acceleration_g(settings)
        self._initial_acceleration_g = geometry.compute_horizontal_acceleration_g(q)
        self.tilt_lag = TiltLagCompensator(self._initial_acceleration_g)
        self._origin_m, self._origin_travel_m = estimator.position_m, estimator.travel_m
        self._px4_origin_m = estimator.px4_position_m
        self._position_error_m = 0j
        self._excitation = 0.0

    @property
    def offset_m(self) -> complex:
        """The position relative to the takeover, forward + i right by the heading then."""
        return (self._estimator.position_m - self._origin_m) / self._heading

    @property
    def velocity_m_s(self) -> complex:
        """The velocity in the same frame."""
        return self._estimator.velocity_m_s / self._heading

    @property
    def has_stopped(self) -> bool:
        """Whether the vehicle is at rest, and will stay so when PX4 levels it."""
        estimator = self._estimator
        coasting_m_s = estimator.velocity_m_s + estimator.acceleration_m_s2 * COAST_S
        speeds_m_s = (
            abs(estimator.velocity_m_s),
            abs(coasting_m_s),
            abs(estimator.velocity_down_m_s),
        )
        return max(speeds_m_s) < STOPPED_M_S

    @property
    def _gain_factor(self) -> float:
        return compute_gain_factor(self._estimator.height.height_m)

    def check_limits(self) -> Fault | None:
        """Return `geofence` if braking must start now to stop inside the fence, or `off_path`."""
        estimator, velocity_m_s = self._estimator, self._estimator.velocity_m_s
        braking_m_s2 = BRAKING_FRACTION * self._max_acceleration_g * GRAVITY_M_S2
        stopping_m = velocity_m_s * (REACTION_S + abs(velocity_m_s) / (2 * braking_m_s2))
        offset_m = estimator.position_m - self._origin_m
        reach_m = abs(offset_m + stopping_m)
        # PX4's position checks the flow's scale. One that wanders by itself is not credible.
        px4_offset_m = estimator.px4_position_m - self._px4_origin_m
        tolerance_m = PX4_POSITION_TOLERANCE_M + PX4_POSITION_TOLERANCE_FRACTION * abs(offset_m)
        if abs(px4_offset_m - offset_m) < tolerance_m:
            reach_m = max(reach_m, abs(px4_offset_m + stopping_m))
        fence_m = self._limits.geofence_m
        if self._limits.mission == "cmd_vel":  # the other missions are checked at launch
            fence_m -= min(FENCE_MARGIN_M, FENCE_MARGIN_FRACTION * fence_m)
        if reach_m > fence_m:
            return Fault.GEOFENCE
        allowed_m = self._limits.max_off_path_m + OFF_PATH_FRACTION * self.mission.distance_m
        return Fault.OFF_PATH if abs(self.offset_m - self.mission.position_m) > allowed_m else None

    def track_mission(self, now_us: int, dt_s: float) -> Setpoint:
        """Advance the mission by `dt_s`, and return the setpoint that follows it."""
        blend = min(self.mission.elapsed_s / BLEND_S, 1)
        self.mission.step(dt_s)
        excitation_g = self._compute_excitation_g(dt_s)
        if self._plain_law:
            command_g = self._apply_plain_law(self._plain_law, dt_s) + excitation_g
        else:
            command_g = self._compute_command_g(now_us, self._apply_velocity_law() + excitation_g)
        initial_g = self._initial_acceleration_g
        return self._build_setpoint(now_us, dt_s, initial_g + blend * (command_g - initial_g))

    def brake(self, now_us: int, dt_s: float) -> Setpoint:
        """Return the setpoint that stops the vehicle and holds its altitude."""
        estimator = self._estimator
        desired_m_s2 = (
            -BRAKING_GAIN_PER_S * math.sqrt(self._gain_factor) * estimator.velocity_m_s
            - estimator.disturbance_m_s2
        )
        desired_g = geometry.clamp_norm(desired_m_s2 / GRAVITY_M_S2, self._max_acceleration_g)
        return self._build_setpoint(now_us, dt_s, self._compute_command_g(now_us, desired_g))

    def build_level_setpoint(self) -> Setpoint:
        """Return a level setpoint at the hover thrust, which needs no estimate."""
        yaw_rad = self._yaw_rad + self._estimator.attitude.reset_yaw_rad
        return Setpoint(
            geometry.from_rotation_vector(0, 0, yaw_rad), self.altitude.open_loop_throttle
        )

    def _apply_velocity_law(self) -> complex:
        estimator, mission, heading = self._estimator, self.mission, self._heading
        last_error_m, gain_factor = self._position_error_m, self._gain_factor
        self._position_error_m = (mission.position_m - self.offset_m) * heading
        feedforward_m_s2 = mission.acceleration_m_s2 * heading - estimator.disturbance_m_s2
        return self._velocity_law.step(
            (mission.velocity_m_s * heading - estimator.velocity_m_s) * math.sqrt(gain_factor),
            (self._position_error_m - last_error_m) * gain_factor,
            feedforward_m_s2 / GRAVITY_M_S2,
        )

    def _apply_plain_law(self, law: PIController, dt_s: float) -> complex:
        estimator = self._estimator
        desired_rad_s = self.mission.velocity_m_s / max(estimator.height.height_m, 0.05)
        error_px_s = (desired_rad_s + estimator.flow.newest_rad_s) * self._focal_px * self._heading
        return law.step(error_px_s, error_px_s * dt_s)

    def _compute_excitation_g(self, dt_s: float) -> complex:
        if self._estimator.consistency.needs_excitation:
            target = 1.0
        else:
            target = MOUNTING_EXCITATION * (
                self._estimator.camera_yaw_std_rad > MAX_MOUNTING_STD_RAD
            )
        limits = -dt_s / EXCITATION_FALL_S, dt_s / EXCITATION_RISE_S
        self._excitation += geometry.clamp(target - self._excitation, *limits)
        phases = (math.sin(frequency * self.mission.elapsed_s) for frequency in EXCITATION_RAD_S)
        return self._excitation * EXCITATION_G * complex(*phases)

    def _compute_command_g(self, now_us: int, desired_g: complex) -> complex:
        attitude = self._estimator.attitude
        if now_us - attitude.newest_us > MAX_INTERVAL_US:  # no feedback without a recent attitude
            return -self._estimator.disturbance_m_s2 / GRAVITY_M_S2
        predicted = attitude.interpolate(now_us + PREDICTION_S * 1e6)
        predicted_g = geometry.compute_horizontal_acceleration_g(predicted)
        return desired_g + self._gain_factor * self.tilt_lag.gain * (desired_g - predicted_g)

    def _build_setpoint(self, now_us: int, dt_s: float, command_g: complex) -> Setpoint:
        estimator = self._estimator
        command_g = geometry.clamp_norm(command_g, self._max_acceleration_g)
        q = geometry.from_horizontal_acceleration(command_g, self._yaw_rad)
        attitude = estimator.attitude.interpolate(now_us)
        if now_us - estimator.attitude.newest_us <= MAX_INTERVAL_US:
            self.tilt_lag.update(
                dt_s, command_g, geometry.compute_horizontal_acceleration_g(attitude)
            )
        cos_tilt = max(geometry.compute_cos_tilt(attitude), 0.8)
        throttle = self.altitude.compute_throttle(
            dt_s, estimator.down_m, estimator.velocity_down_m_s, cos_tilt
        )
        setpoint = Setpoint(geometry.rotate_yaw(q, estimator.attitude.reset_yaw_rad), throttle)
        return setpoint if math.isfinite(sum(q) + throttle) else self.build_level_setpoint()
