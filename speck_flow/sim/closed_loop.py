"""A closed-loop flight in one process: `FlightStack` connected to the simulator."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count

from tqdm import tqdm

from speck_flow.control.status import ControllerStatus
from speck_flow.control.supervisor import OFFBOARD_LOST, PILOT_TOOK_OVER
from speck_flow.core.signals import FlowField, MeanFlow
from speck_flow.flow.model import Model
from speck_flow.parameters import FlightConfig
from speck_flow.sim.flight_evaluator import FlightEvaluator, Summary
from speck_flow.sim.host import SimulatedHost
from speck_flow.sim.scenario import Scenario
from speck_flow.sim.world import Truth, World

StepCallback = Callable[[Truth, MeanFlow | None, ControllerStatus | None], None]
FieldCallback = Callable[[int, FlowField], None]

COAST_US = 5_000_000  # after the hand-back, with a pilot who does nothing
REASON_DELAY_US = 800_000  # for which the controller still runs, to learn why Offboard ended


def fly(
    model: Model,
    stack: FlightConfig,
    scenario: Scenario,
    watch: StepCallback | None = None,
    progress: bool = False,
    watch_field: FieldCallback | None = None,
) -> Summary:
    """Simulate one flight, and return its summary from the ground truth.

    Args:
        model: The flow model.
        stack: The settings of the reducer and the controller.
        scenario: The vehicle, its environment and any fault.
        watch: Called after each window with the truth, the mean flow (None for a lost window) and
            the status (None if the controller did not step).
        progress: Show a progress bar, if standard error is a terminal.
        watch_field: Called with the time in us and each flow field.
    """
    world, evaluator = World(scenario, model.window_us), FlightEvaluator(stack.mission)
    host = SimulatedHost(world, stack, model)
    window_count = round(stack.mission.duration_s * 1e6 / model.window_us)
    disable = None if progress else True  # None shows the bar on a terminal only
    for _ in tqdm(count(), "flying", window_count, leave=False, unit="window", disable=disable):
        tick = world.step()
        output = host.step(tick)
        if watch_field and output and output.flow_field:
            watch_field(tick.t_us, output.flow_field)
        if watch:
            status = output.status if output and output.controller_stepped else None
            watch(tick.truth, output.mean_flow if output else None, status)
        if summary := evaluator.evaluate_simulator_step(tick.truth, world, host.reason):
            break
    assert summary
    if summary.outcome in ("completed", "handed_back"):
        for step_index in range(COAST_US // model.window_us):
            tick = world.step(render=False)
            if step_index * model.window_us < REASON_DELAY_US:
                host.step(tick)
                if summary.reason in (PILOT_TOOK_OVER, OFFBOARD_LOST) and host.reason:
                    summary = replace(summary, reason=host.reason)
            summary = evaluator.evaluate_coast_step(summary, tick.truth, world.vehicle.height_m)
    return summary
