from itertools import product

import pytest

from speck_flow.control.supervisor import State, Supervisor
from speck_flow.core.faults import Fault
from speck_flow.core.telemetry import Attitude, ControlMode, Mode, Status
from speck_flow.estimation.autopilot_state import AutopilotState


class SupervisorHarness:
    """A supervisor under a PX4 that refuses every request, and reports every `period_us`."""

    def __init__(self, period_us=10_000):
        self.supervisor, self.autopilot = Supervisor(), AutopilotState()
        self.now_us, self.mode, self._period_us = 0, Mode.POSITION, period_us

    def step(self, fault=None, is_complete=False):
        self.now_us += 10_000
        self.autopilot.last_received_us[Attitude] = self.now_us
        if self.now_us % self._period_us == 0:
            self.autopilot.add_mode(self.now_us, Status(True, self.mode))
            self.autopilot.add_mode(self.now_us, ControlMode(self.mode is Mode.OFFBOARD))
        return self.supervisor.step(self.now_us, self.autopilot, fault, is_complete=is_complete)

    def run_until(self, state):
        for _ in range(1000):
            if self.supervisor.state is state:
                return
            if self.supervisor.state is State.READY:
                self.mode = Mode.OFFBOARD
            self.step(is_complete=self.supervisor.state is State.FLYING)
        raise AssertionError(f"{state} was not reached")


@pytest.mark.parametrize(("state", "fault"), list(product(State, Fault)))
def test_supervisor_handles_every_fault_in_every_state(state, fault):
    harness = SupervisorHarness()
    harness.run_until(state)
    harness.step(fault)
    supervisor = harness.supervisor
    expected = {State.READY: State.NOT_READY, State.FLYING: State.HANDING_BACK}.get(state, state)
    assert supervisor.state is expected
    assert supervisor.heartbeat == (expected is State.HANDING_BACK)
    if expected is not state:
        assert supervisor.reason == fault.name.lower()
    for step in range(2, 300):
        harness.step(fault)
        assert not supervisor.heartbeat or step <= 100


def test_each_further_mode_needs_a_new_report_of_offboard():
    harness = SupervisorHarness(period_us=500_000)
    harness.run_until(State.HANDING_BACK)
    first_request_us = {}
    while harness.supervisor.state is State.HANDING_BACK:
        first_request_us.setdefault(harness.step(), harness.now_us)
    assert first_request_us[Mode.ALTITUDE] % 500_000 == 0
    assert first_request_us[Mode.LAND] == first_request_us[Mode.ALTITUDE] + 500_000


def test_offboard_entered_on_the_last_heartbeat_is_handed_back():
    harness = SupervisorHarness()
    harness.run_until(State.READY)
    harness.step(Fault.FLOW_STALE)
    harness.mode = Mode.OFFBOARD
    assert harness.step(Fault.FLOW_STALE) is Mode.POSITION
    assert harness.supervisor.state is State.HANDING_BACK
