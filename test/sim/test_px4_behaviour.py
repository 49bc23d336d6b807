"""Regression tests for behavior that was observed with PX4 in SITL."""

import numpy as np
import pytest

from speck_flow.core import geometry
from speck_flow.core.signals import WINDOW_US
from speck_flow.core.telemetry import (
    Command,
    ControlMode,
    Mode,
    Setpoint,
    Status,
)
from speck_flow.sim.autopilot import Autopilot
from speck_flow.sim.quadrotor import Quadrotor
from speck_flow.sim.scenario import Scenario


def test_quadrotor_tilt_lag_matches_px4():
    vehicle = Quadrotor(Scenario(gust_m_s2=0.0), np.random.default_rng(0))
    vehicle.enqueue_setpoint(Setpoint(geometry.rotate_body(vehicle.q, (0.1, 0, 0)), 0.45))
    lag_s = 0.0
    for t_us in range(WINDOW_US, 2_000_000, WINDOW_US):
        vehicle.step(t_us)
        lag_s += (1 - geometry.to_euler_rad(vehicle.q)[0] / 0.1) * WINDOW_US * 1e-6
    assert lag_s == pytest.approx(0.25, abs=0.03)


def test_autopilot_reports_heartbeat_loss_with_px4_delays():
    autopilot = Autopilot(Scenario(), Quadrotor(Scenario(), np.random.default_rng(0)))
    first_us = {}
    for t_us in range(WINDOW_US, 4_000_000, WINDOW_US):
        autopilot.receive(t_us, Command(heartbeat=t_us <= 2_720_000), (0, 0, 0))
        for report in autopilot.step(t_us):
            if t_us > 2_720_000:
                first_us.setdefault(report, t_us)
    assert first_us[ControlMode(False)] == 3_100_000
    assert first_us[Status(True, Mode.ALTITUDE, failsafe=True)] == 3_200_000
