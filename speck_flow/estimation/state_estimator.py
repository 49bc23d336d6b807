"""The vehicle's state from one Kalman filter, and the sensor faults that its monitors find."""

import cmath
import math

from speck_flow.core import geometry
from speck_flow.core.faults import Fault
from speck_flow.core.geometry import GRAVITY_M_S2
from speck_flow.core.signals import MeanFlow
from speck_flow.core.telemetry import (
    Attitude,
    ControlMode,
    Gyro,
    HoverThrust,
    LocalPosition,
    Range,
    Status,
    Telemetry,
)
from speck_flow.core.time_sync import ClockSync
from speck_flow.estimation import state_vector as sv
from speck_flow.estimation.attitude import MAX_INTERVAL_US, AttitudeHistory
from speck_flow.estimation.autopilot_state import AutopilotState
from speck_flow.estimation.camera import CameraCalibration
from speck_flow.estimation.consistency import MIN_CONTRADICTION_S, FlowConsistencyMonitor
from speck_flow.estimation.flow_buffer import CLOCK_MEMORY_US, FLOW_TIMEOUT_US, FlowBuffer
from speck_flow.estimation.flow_fusion import FlowFusion
from speck_flow.estimation.height_fusion import HeightFusion
from speck_flow.estimation.imu import Imu
from speck_flow.estimation.inertial_model import InertialModel
from speck_flow.estimation.kalman_filter import KalmanFilter
from speck_flow.estimation.mounting_monitor import MAX_ERROR_RAD, MountingMonitor

HOVER_THRUST_RANGE = (0.1, 0.8)
MIN_SCALE_HEIGHT_M, MAX_SCALE_HEIGHT_M = 0.05, 50.0
AIRBORNE_HEIGHT_M = 0.22  # below it, the flow is not checked against the prediction
MAX_RATE_RAD_S = 35.0  # the range of PX4's gyros
MAX_SAMPLE_AGE_S = 0.3
MAX_ATTITUDE_WAIT_US = 30_000  # of a flow interval, for the attitude at its end
YAW_STD_RANGE_RAD = (0.05, 0.2)  # with which the filter takes over the mounting error
MAX_DELAY_ERROR_S = 0.13
MAX_VELOCITY_STD_M_S = 0.5
UNOBSERVED_STD_M_S = 0.35  # before a flight, a larger uncertainty is pulled toward zero velocity
MAX_DEPTH_ERROR, MAX_DEPTH_ERROR_S = 0.6, 4.0  # the first is a log ratio
_VELOCITY_JACOBIAN = sv.build_pair_jacobian({sv.VELOCITY: 1.0})


class StateEstimator:
    """Fuses PX4's telemetry and the mean flow. Horizontal vectors are north + i east.

    Args:
        calibration: The camera's mounting, lens and delay.
        hover_thrust: The throttle at hover, or 0 to wait for PX4's estimate.
        start_height_m: The height at takeover if nothing measures it, or 0 for unknown.
        divergence_only: Take the height from the flow's divergence and `vz` alone.
        min_contradiction_s: How long the flow must contradict the prediction to raise a fault.

    Attributes:
        is_flying: Whether the controller is acting on this estimate. The caller sets it.
        fault: The most urgent sensor fault at the last `update`, or None.
        flow_fault: The fault of the flow alone, or None.
        px4_position_m: PX4's own position without its resets, or NaN while that is invalid.
        travel_m: The horizontal distance flown.
    """

    def __init__(
        self,
        calibration: CameraCalibration,
        hover_thrust: float = 0.0,
        start_height_m: float = 0.0,
        divergence_only: bool = False,
        min_contradiction_s: float = MIN_CONTRADICTION_S,
    ) -> None:
        self.is_flying = False
        self.fault: Fault | None = Fault.PX4_SILENT
        self.flow_fault: Fault | None = None
        self.hover_thrust = hover_thrust
        self.px4_position_m = complex(math.nan, math.nan)
        self.travel_m = 0.0
        self.kalman = KalmanFilter(sv.INITIAL_STANDARD_DEVIATIONS)
        self.autopilot = AutopilotState()
        self.attitude = AttitudeHistory()
        self.flow = FlowBuffer(calibration)
        self.consistency = FlowConsistencyMonitor(min_contradiction_s)
        self.mounting = MountingMonitor()
        self.height = HeightFusion(self.kalman, start_height_m, divergence_only)
        self._imu = Imu()
        self._inertial = InertialModel(self.kalman, self.attitude, self._imu)
        self._flow_fusion = FlowFusion(self.kalman, self.attitude, self._inertial, calibration)
        self._px4_clock = ClockSync(CLOCK_MEMORY_US)
        self._px4_offset_us = self._attitude_stamp_us = 0
        self._uses_px4_hover_thrust = hover_thrust == 0
        self._height_samples: list[LocalPosition | Range] = []
        self._last_position: LocalPosition | None = None
        self._is_flow_excluded = False  # for the rest of this flight
        self._depth_error_s = 0.0

    @property
    def position_m(self) -> complex:
        return self.kalman.get_pair(sv.POSITION)

    @property
    def velocity_m_s(self) -> complex:
        return self.kalman.get_pair(sv.VELOCITY)

    @property
    def acceleration_m_s2(self) -> complex:
        return self._inertial.acceleration_m_s2

    @property
    def disturbance_m_s2(self) -> complex:
        """The acceleration that PX4's tilt does not explain: wind, drag and trim error."""
        get_pair = self.kalman.get_pair
        return (
            get_pair(sv.DISTURBANCE)
            + get_pair(sv.TILT_BIAS)
            - self._inertial.drag_per_s * self.velocity_m_s
        )

    @property
    def down_m(self) -> float:
        """The altitude, positive down. Resets and changes of the floor's level do not move it."""
        return self.kalman.state.item(sv.DOWN)

    @property
    def velocity_down_m_s(self) -> float:
        return self.kalman.state.item(sv.VELOCITY_DOWN)

    @property
    def camera_yaw_std_rad(self) -> float:
        """The uncertainty of the estimated mounting error."""
        return math.sqrt(max(self.kalman.variances.item(sv.CAMERA_YAW), 0.0))

    @property
    def camera_yaw_error_rad(self) -> float:
        """The estimated mounting minus `camera_yaw_deg`."""
        return self.kalman.state.item(sv.CAMERA_YAW)

    @property
    def is_settled(self) -> bool:
        """Whether the checks of the mounting, which need the vehicle in the air, allow a flight."""
        is_airborne = self.autopilot.armed and self.height.height_m >= AIRBORNE_HEIGHT_M
        return not is_airborne or (
            self.mounting.is_acceptable and not self.consistency.is_misdirected
        )

    def add_telemetry(self, now_us: int, sample: Telemetry) -> None:
        """Take a sample that arrived at `now_us`. An invalid one counts as not received."""
        match sample:
            case Attitude():
                if not self._add_attitude(now_us, sample):
                    return
            case Gyro() if math.hypot(*sample.rate_frd_rad_s) < MAX_RATE_RAD_S:
                self.attitude.rate_frd_rad_s = sample.rate_frd_rad_s
                self._imu.gyro_noise.add_sample(sample.rate_frd_rad_s)
                if now_us - self.attitude.newest_us < MAX_INTERVAL_US:
                    q = self.attitude.interpolate(self.attitude.newest_us)
                    self._imu.add_specific_force(now_us, sample.specific_force_frd_m_s2, q)
            case LocalPosition():
                self._height_samples.append(sample)
                self._track_px4_position(sample)
            case Range():
                self._height_samples.append(sample)
            case HoverThrust() if self._uses_px4_hover_thrust:
                if HOVER_THRUST_RANGE[0] <= sample.throttle <= HOVER_THRUST_RANGE[1]:
                    self.hover_thrust = sample.throttle
            case Status() | ControlMode():
                was_armed = self.autopilot.armed
                self.autopilot.add_mode(now_us, sample)
                if self.autopilot.armed and was_armed is False:
                    self.consistency.is_confirmed = False
            case _:
                return
        self.autopilot.last_received_us[type(sample)] = now_us

    def update(self, now_us: int, flow: MeanFlow | None = None, flow_age_us: int = 0) -> None:
        """Advance the estimate to `now_us`, and update `fault`.

        Args:
            now_us: The host's time.
            flow: A new window's flow, if there is one.
            flow_age_us: The time from that window's end to `now_us`.
        """
        if flow:
            self.flow.add_flow(now_us, flow, flow_age_us)
        self._is_flow_excluded &= self.is_flying
        last_us, armed = self._inertial.t_us or now_us, bool(self.autopilot.armed)
        depth_is_free = self.height.range.has_recent_jump(now_us)
        if self.height.range.has_new_level(now_us):
            self._inertial.mark_uneven_floor()
        self._inertial.predict(now_us, self._get_scale_height_m(), armed, depth_is_free)
        dt_s = geometry.clamp((now_us - last_us) * 1e-6, 0, 1)
        self.travel_m += abs(self.velocity_m_s) * dt_s
        self._fuse_heights(now_us)
        self._fuse_flow(now_us)
        self._limit_velocity_variance()
        has_depth_error = abs(self.kalman.state.item(sv.LOG_INVERSE_DEPTH)) > MAX_DEPTH_ERROR
        self._depth_error_s = (self._depth_error_s + dt_s) * has_depth_error
        flow_fault = self.flow.get_fault(now_us) or self._detect_flow_fault()
        if self.is_flying and flow_fault and not self._is_flow_excluded:
            self._is_flow_excluded = True
            if flow_fault in (Fault.FLOOR_BLANK, Fault.FLOW_CONTRADICTS_GYRO):
                self._inertial.restore_backup(now_us)
        visual_descent_m = math.nan if flow_fault else self._flow_fusion.visual_descent_m
        self.height.compare_sources(now_us, visual_descent_m, self.travel_m)
        self.flow_fault, self.fault = flow_fault, self._select_fault(now_us, flow_fault)

    def _get_scale_height_m(self) -> float:
        height_m = self.height.height_m
        if math.isnan(height_m):
            return 1.0
        return geometry.clamp(height_m, MIN_SCALE_HEIGHT_M, MAX_SCALE_HEIGHT_M)

    def _add_attitude(self, now_us: int, sample: Attitude) -> bool:
        is_repeated = sample.t_us == self._attitude_stamp_us != 0
        is_unit = abs(math.hypot(*sample.q) - 1) < 0.01
        if is_repeated or not (is_unit and math.hypot(*sample.reset_delta_q) < 2):
            return False
        self._attitude_stamp_us = sample.t_us
        t_us = self._px4_clock.to_local(sample.t_us, now_us) if sample.t_us else now_us
        self._px4_offset_us = t_us - sample.t_us
        before = self.attitude.interpolate(self.attitude.newest_us)
        if correction := self.attitude.add_attitude(t_us, sample):
            after = geometry.multiply(correction, before)
            to_acceleration_g = geometry.compute_horizontal_acceleration_g
            change_m_s2 = GRAVITY_M_S2 * (to_acceleration_g(before) - to_acceleration_g(after))
            self._inertial.apply_tilt_reset(change_m_s2)
            self._flow_fusion.restart()
        return True

    def _track_px4_position(self, sample: LocalPosition) -> None:
        last, self._last_position = self._last_position or sample, sample
        step_m = sample.position_ne_m - last.position_ne_m
        if sample.position_reset.count != last.position_reset.count:
            step_m -= sample.position_reset.delta_m
        if not math.hypot(step_m.real, step_m.imag) < 1e6:
            self.px4_position_m = complex(math.nan, math.nan)
        elif cmath.isnan(self.px4_position_m):
            self.px4_position_m = self.position_m
        else:
            self.px4_position_m += step_m * cmath.rect(1, -self.attitude.reset_yaw_rad)

    def _fuse_heights(self, now_us: int) -> None:
        for sample in self._height_samples:
            age_s = (now_us - sample.t_us - self._px4_offset_us) * 1e-6
            if not (sample.t_us and 0 <= age_s <= MAX_SAMPLE_AGE_S):
                age_s = 0.0
            if isinstance(sample, Range):
                q = self.attitude.interpolate(now_us - age_s * 1e6)
                self.height.add_range(now_us, age_s, sample, geometry.compute_cos_tilt(q))
            else:
                self.height.add_position(now_us, age_s, sample)
        self._height_samples.clear()
        self.height.update_floor(now_us, self.autopilot.armed, self.is_flying)

    def _fuse_flow(self, now_us: int) -> None:
        intervals, fusion = self.flow.intervals, self._flow_fusion
        while intervals:
            exposure_us = fusion.compute_exposure_us(intervals[0].end_us)
            is_covered = exposure_us <= self.attitude.newest_us
            if not is_covered and now_us - intervals[0].end_us < MAX_ATTITUDE_WAIT_US:
                return
            interval = intervals.popleft()
            is_usable = exposure_us - self.attitude.newest_us < MAX_INTERVAL_US
            if not is_usable or now_us - interval.end_us > FLOW_TIMEOUT_US:
                fusion.restart()
                continue
            is_clear = self.height.height_m >= AIRBORNE_HEIGHT_M
            height_m = self._get_scale_height_m()
            if not self.is_flying:
                self._initialize_camera_yaw()
            applied_yaw_rad = self.camera_yaw_error_rad
            innovation = fusion.fuse_interval(
                interval,
                height_m,
                calibrate=is_clear and self.consistency.has_settled,
                update=not self._is_flow_excluded,
            )
            if innovation is None:
                self.consistency.start_recovery()
            elif is_clear:
                self.consistency.update(innovation, self._compute_noise_power(height_m))
                self.mounting.update(innovation, applied_yaw_rad, self.consistency.has_settled)
            elif not self.is_flying:
                self.consistency.reset()
                self.mounting.reset()
            if innovation and innovation.is_rejected and not self.is_flying:
                self._inflate_covariance(is_clear)

    def _initialize_camera_yaw(self) -> None:
        error_rad, std_rad = self.mounting.error_rad, self.mounting.std_rad
        is_usable = 1.5 * std_rad < abs(error_rad) < 1.5 * MAX_ERROR_RAD
        std_rad = geometry.clamp(std_rad, *YAW_STD_RANGE_RAD)
        self.kalman.reset_state(sv.CAMERA_YAW, error_rad * is_usable, std_rad)

    def _limit_velocity_variance(self) -> None:
        """Keep the velocity from diverging while a pilot waits over a still scene."""
        kalman = self.kalman
        if not self.is_flying and kalman.variances.item(sv.VELOCITY) > UNOBSERVED_STD_M_S**2:
            variance = (UNOBSERVED_STD_M_S * 10) ** 2
            kalman.update_pair(_VELOCITY_JACOBIAN, -self.velocity_m_s, variance, math.inf)

    def _compute_noise_power(self, height_m: float) -> float:
        """Return the band-passed flow power, in rad^2/s, that inertial errors alone predict."""
        acceleration_variance = self.kalman.variances.item(sv.DISTURBANCE)
        acceleration_variance *= self._inertial.is_acceleration_known
        return 3 * self._inertial.angle_walk_rad2_s + 0.005 * acceleration_variance / height_m**2

    def _inflate_covariance(self, is_clear: bool) -> None:
        """Under the pilot's control, a filter that rejects the flow may itself have diverged."""
        if not is_clear or self.consistency.unexplained_s > 0.2:
            self.kalman.variances[sv.VELOCITY : sv.VELOCITY + 2] += 0.1**2
            self.kalman.variances[sv.TILT_BIAS : sv.TILT_BIAS + 2] += 0.1**2

    def _detect_flow_fault(self) -> Fault | None:
        state, variances = self.kalman.state, self.kalman.variances
        if self.consistency.fault:
            # Before a flight, misdirected flow can make the filter diverge, and then looks blank.
            has_response = self.mounting.is_wrong or not self.consistency.misses_motion
            is_misdirected = has_response and not self.is_flying
            return Fault.FLOW_CONTRADICTS_GYRO if is_misdirected else self.consistency.fault
        if self.is_flying:
            is_misaligned = (
                abs(self.camera_yaw_error_rad) - 2 * self.camera_yaw_std_rad > MAX_ERROR_RAD
            )
        else:
            is_misaligned = self.mounting.is_wrong
        if is_misaligned or self._depth_error_s > MAX_DEPTH_ERROR_S:
            is_blank = self.is_flying and self.consistency.misses_motion
            return Fault.FLOOR_BLANK if is_blank else Fault.FLOW_CONTRADICTS_GYRO
        if state.item(sv.FLOW_DELAY) > MAX_DELAY_ERROR_S:
            return Fault.FLOW_STALE
        velocity_variance = max(variances.item(sv.VELOCITY), variances.item(sv.VELOCITY + 1))
        is_diverging = self.is_flying and not velocity_variance < MAX_VELOCITY_STD_M_S**2
        return Fault.FLOOR_BLANK if is_diverging else None

    def _select_fault(self, now_us: int, flow_fault: Fault | None) -> Fault | None:
        if self.autopilot.find_timed_out_telemetry(now_us):
            return Fault.PX4_SILENT
        if flow_fault in (Fault.FLOW_STALE, Fault.FLOW_INVALID):
            return flow_fault
        if not (self.height.is_valid(now_us) and math.isfinite(self.kalman.state.sum())):
            return Fault.NO_HEIGHT
        if flow_fault:
            return flow_fault
        return Fault.NO_HOVER_THRUST if self.hover_thrust < HOVER_THRUST_RANGE[0] else None
