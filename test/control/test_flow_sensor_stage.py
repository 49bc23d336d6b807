import math
from dataclasses import replace

import numpy as np
import pytest

from speck_flow.control.flow_sensor import FlowSensor, FlowSensorSettings
from speck_flow.core import geometry
from speck_flow.core.signals import WINDOW_US, MeanFlow
from speck_flow.core.telemetry import Attitude, ControlMode, Gyro, LocalPosition, Mode, Status
from speck_flow.errors import UserError
from speck_flow.estimation.camera import CameraCalibration
from speck_flow.interfaces import px4
from speck_flow.sim.floor import TEXELS
from speck_flow.sim.scene import Scene
from speck_flow.sim.world import create_camera_view

HEIGHT_M = 2.0
CALIBRATION = CameraCalibration(0.0, False, 100.0, flow_delay_s=0.0)
SCENE = Scene(np.ones((TEXELS, TEXELS), np.float32), 0.01)


class FlowSensorHarness:
    """A flow sensor on a vehicle with prescribed motion and ground-truth flow."""

    def __init__(self, calibration=CALIBRATION, configured=None):
        self.sensor = FlowSensor(FlowSensorSettings(True), configured or calibration)
        self.t_us = 0
        self._calibration = calibration
        self._position_m = np.array([0, 0, -HEIGHT_M])
        self._q = 1.0, 0.0, 0.0, 0.0

    def run(self, duration_s, velocity_m_s=(0, 0, 0), oscillation_rad_s=0.0, **conditions):
        reports = []
        for _ in range(round(duration_s * 1e6 / WINDOW_US)):
            self.t_us += WINDOW_US
            rate = oscillation_rad_s * math.cos(9e-6 * self.t_us)
            before = self._create_view()
            self._position_m = self._position_m + np.multiply(velocity_m_s, WINDOW_US * 1e-6)
            self._q = geometry.rotate_body(self._q, (rate, -0.5 * rate, 0), WINDOW_US * 1e-6)
            u, v = (
                SCENE.compute_motion_px(before, self._create_view(), 16).mean(axis=(1, 2))
                * 1e6
                / WINDOW_US
            )
            flow = MeanFlow(self.t_us, self.t_us // WINDOW_US, u, v, 0.0, 0.0, 0.8)
            reports.append(self._step_sensor(flow, (rate, -0.5 * rate, 0), **conditions))
        return [report for report in reports if report]

    def _step_sensor(
        self, flow, rate, fusing=False, armed=False, telemetry_enabled=True, **flow_changes
    ):
        telemetry = (
            Attitude(self.t_us, self._q),
            Gyro(self.t_us, rate),
            LocalPosition(-HEIGHT_M, 0.0, HEIGHT_M, 0j),
            Status(armed, Mode.POSITION),
            ControlMode(False),
        )
        for sample in telemetry if telemetry_enabled else ():
            self.sensor.receive_telemetry(self.t_us, sample)
        if fusing is not None and self.t_us % 1_000_000 == 0:
            self.sensor.receive_fusion_flag(self.t_us, fusing)
        return self.sensor.step(self.t_us, replace(flow, **flow_changes))

    def _create_view(self):
        calibration = self._calibration
        return create_camera_view(
            self._position_m,
            self._q,
            calibration.camera_yaw_deg,
            calibration.camera_mirrored,
            100.0,
        )


def create_feeding_harness(*calibrations):
    harness = FlowSensorHarness(*calibrations)
    assert harness.run(5)
    return harness


def compute_px4_velocity_m_s(report):
    """Return the forward and right velocity, by PX4's own formula."""
    fields = px4.encode_flow_report(report)
    about_x, about_y = np.subtract(fields["pixel_flow"], fields["delta_angle"][:2])
    return np.array([about_y, -about_x]) * HEIGHT_M / (fields["integration_timespan_us"] * 1e-6)


@pytest.mark.parametrize(("yaw_deg", "mirrored"), [(0, False), (90, False), (-135, True)])
def test_report_gives_true_velocity_for_any_mounting(yaw_deg, mirrored):
    harness = create_feeding_harness(
        replace(CALIBRATION, camera_yaw_deg=yaw_deg, camera_mirrored=mirrored)
    )
    for report in harness.run(0.5, (0.8, -0.3, 0))[1:]:
        assert compute_px4_velocity_m_s(report) == pytest.approx([0.8, -0.3], abs=0.01)


def test_pure_rotation_gives_zero_velocity_with_wide_lens():
    reports = create_feeding_harness().run(2, oscillation_rad_s=1.0)
    assert max(abs(report.rotation_frd_rad[0]) for report in reports) > 0.019
    assert np.abs([compute_px4_velocity_m_s(report) for report in reports]).max() < 0.02
    assert all(report.quality > 100 for report in reports)


def test_reports_cover_all_elapsed_time():
    assert sum(report.span_us for report in create_feeding_harness().run(1)) == 1_000_000


def test_still_scene_has_nonzero_quality():
    assert {report.quality for report in create_feeding_harness().run(1, confidence=0.0)[1:]} == {1}


def test_incorrect_mounting_gives_zero_quality_and_error_message():
    harness = create_feeding_harness(CALIBRATION, replace(CALIBRATION, camera_yaw_deg=180.0))
    assert harness.run(2, oscillation_rad_s=1.0)[-1].quality == 0
    assert "camera_yaw_deg" in harness.sensor.get_error_message(harness.t_us)


@pytest.mark.parametrize(
    "invalid_input", [{"u_px_s": math.nan}, {"telemetry_enabled": False}, {"t_us": 5}]
)
def test_reports_pause_on_invalid_input_and_resume(invalid_input):
    harness = create_feeding_harness()
    harness.run(0.3, **invalid_input)
    assert not harness.run(0.5, **invalid_input)
    reports = harness.run(0.5, (1, 0, 0))
    assert compute_px4_velocity_m_s(reports[0]) == pytest.approx([1, 0], abs=0.01)


def test_flow_sensor_requires_only_flow_sensor():
    with pytest.raises(UserError, match="only_flow_sensor:=true"):
        FlowSensor(FlowSensorSettings(), CALIBRATION)


def test_flow_sensor_rejects_second_sensor_without_reporting():
    harness = FlowSensorHarness()
    assert not harness.run(10, fusing=True)
    with pytest.raises(UserError, match="another flow sensor"):
        harness.run(2, fusing=True)


def test_restart_is_not_detected_as_second_sensor():
    harness = FlowSensorHarness()
    assert not harness.run(7, fusing=True)
    assert harness.run(5)
    assert harness.run(12, fusing=True)
    assert harness.sensor.get_error_message(harness.t_us) == ""


@pytest.mark.parametrize(
    ("condition", "expected_text"), [({"armed": True}, "disarm"), ({"fusing": None}, "must export")]
)
def test_flow_sensor_does_not_start_when_armed_or_without_flags(condition, expected_text):
    harness = FlowSensorHarness()
    assert not harness.run(6, **condition)
    assert expected_text in harness.sensor.get_error_message(harness.t_us)


def test_report_limits_are_nan():
    fields = px4.encode_flow_report(create_feeding_harness().run(0.1)[0])
    limits = ("max_flow_rate", "min_ground_distance", "max_ground_distance")
    assert all(math.isnan(fields[name]) for name in limits)
