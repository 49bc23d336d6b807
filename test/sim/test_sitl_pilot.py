import math

import pytest

from speck_flow.core.telemetry import LocalPosition, Mode, Status
from speck_flow.errors import UserError
from speck_flow.sim.sitl_pilot import ManualControlInput, Pilot

STEP_US = 50_000


class FakePx4:
    """Applies the pilot's inputs, except requests for `rejected_modes`."""

    def __init__(self, pilot, rejected_modes=(), has_range=True):
        self.pilot, self.rejected_modes, self.has_range = pilot, rejected_modes, has_range
        self.t_us, self.height_m, self.armed, self.mode = 0, 0.0, False, Mode.OTHER

    def run(self, duration_s, has_flow=True):
        inputs = []
        for _ in range(round(duration_s * 1e6 / STEP_US)):
            self.t_us += STEP_US
            floor_m = self.height_m if self.has_range else math.nan
            self.pilot.receive_telemetry(LocalPosition(7 - self.height_m, 0.0, floor_m, 0j))
            self.pilot.receive_telemetry(Status(self.armed, self.mode))
            inputs.append(manual_input := self.pilot.step(self.t_us, has_flow))
            self.armed |= manual_input.arm and manual_input.throttle_stick == -1
            if manual_input.mode_request not in (None, *self.rejected_modes):
                self.mode = manual_input.mode_request
            self.height_m += (
                self.armed * max(manual_input.throttle_stick - 0.1, 0) * 2 * STEP_US * 1e-6
            )
        return inputs


@pytest.mark.parametrize("has_range", [True, False])
@pytest.mark.parametrize("modes", [(Mode.ALTITUDE, Mode.OFFBOARD), (Mode.POSITION, Mode.POSITION)])
def test_pilot_climbs_and_starts_trial(modes, has_range):
    px4 = FakePx4(Pilot(1.5, *modes), has_range=has_range)
    px4.run(15)
    assert px4.pilot.in_trial and px4.mode is modes[1]
    assert px4.height_m == pytest.approx(1.5, abs=0.1)


def test_pilot_does_not_arm_without_flow():
    px4 = FakePx4(Pilot(1.0, Mode.ALTITUDE, Mode.OFFBOARD))
    assert not any(manual_input.arm for manual_input in px4.run(10, has_flow=False))


@pytest.mark.parametrize("armed", [True, False])
def test_pilot_never_starts_second_trial(armed):
    px4 = FakePx4(Pilot(1.0, Mode.ALTITUDE, Mode.OFFBOARD))
    px4.run(15)
    px4.mode, px4.armed = Mode.ALTITUDE, armed
    assert set(px4.run(5)) == {ManualControlInput()}
    assert not px4.pilot.in_trial


def test_pilot_timeout_names_pending_phase():
    px4 = FakePx4(Pilot(1.0, Mode.ALTITUDE, Mode.OFFBOARD), rejected_modes=[Mode.OFFBOARD])
    with pytest.raises(UserError, match="offboard mode"):
        px4.run(80)


def test_pilot_gives_up_on_trial_mode_after_15_s():
    px4 = FakePx4(Pilot(1.0, Mode.ALTITUDE, Mode.OFFBOARD), rejected_modes=[Mode.OFFBOARD])
    px4.run(15)
    assert px4.pilot.is_requesting_trial
    with pytest.raises(UserError, match="after 15 s"):
        px4.run(15)


def test_pilot_steers_against_drift_in_altitude_mode():
    pilot, facing_east = Pilot(1.3, Mode.ALTITUDE, Mode.OFFBOARD), (0.5**0.5, 0, 0, 0.5**0.5)
    pilot.observe_pose(0, (0, 0, -1), facing_east)
    pilot.observe_pose(10_000, (0, 0.005, -1), facing_east)
    assert pilot.tilt_stick.real < -0.2 and abs(pilot.tilt_stick.imag) < 1e-6
