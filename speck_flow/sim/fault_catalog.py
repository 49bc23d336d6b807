"""The faults that the simulator can inject, and the ranges of their random sizes."""

import math
from dataclasses import dataclass

GLITCH_S = 0.05, 0.29


@dataclass(frozen=True)
class FaultType:
    """One kind of fault.

    Attributes:
        size: The range of its magnitude. Its sign and direction are random too.
        duration_s: The range of its duration.
        is_glitch: Whether the flight should continue through it as if nothing had happened.
        is_initial: Whether it is present from the start, and not from `fault_s` after takeover.
        is_on_host: Whether it arises in the stack's own process, so only `sim` can inject it.
    """

    size: tuple[float, float] = (0.0, 0.0)
    duration_s: tuple[float, float] = (math.inf, math.inf)
    is_glitch: bool = False
    is_initial: bool = False
    is_on_host: bool = False


# The comment on each line gives the meaning of its size. docs/simulator.md describes the faults.
FAULT_TYPES = {
    "chip-unplugged": FaultType(),
    "chip-stall": FaultType(),
    "chip-dropout": FaultType(duration_s=GLITCH_S, is_glitch=True),
    "blank-floor": FaultType(),
    "blank-glitch": FaultType(duration_s=GLITCH_S, is_glitch=True),
    "nan-flow": FaultType(is_on_host=True),
    "nan-glitch": FaultType(duration_s=GLITCH_S, is_glitch=True, is_on_host=True),
    "wrong-mounting": FaultType(),
    "mounting-error": FaultType((5, 20), is_initial=True),  # degrees
    "mounting-far-off": FaultType((30, 180), is_initial=True),  # degrees
    "reader-pause": FaultType(duration_s=GLITCH_S, is_glitch=True, is_on_host=True),
    "controller-pause": FaultType(duration_s=(0.05, 0.27), is_glitch=True, is_on_host=True),
    "controller-stall": FaultType(duration_s=(0.4, 1.0), is_on_host=True),
    "growing-latency": FaultType((0.01, 0.1), is_on_host=True),  # s/s
    "slow-clock": FaultType((0.02, 0.1), is_initial=True),  # s/s
    "px4-silent": FaultType(),
    "downlink-lost": FaultType(),
    "downlink-glitch": FaultType(duration_s=GLITCH_S, is_glitch=True),
    "uplink-lost": FaultType(),
    "offboard-toggle": FaultType(duration_s=(0.02, 0.2)),
    "range-lost": FaultType(),
    "range-lost-early": FaultType(is_initial=True),
    "range-stuck": FaultType((0.2, 4.0)),  # m
    "range-frozen": FaultType(),
    "range-drift": FaultType((0.05, 0.5)),  # m/s
    "range-glitch": FaultType((0.1, 5.0), (0.1, 0.27), is_glitch=True),  # m
    "range-spike": FaultType((0.05, 12.0), (0.02, 0.29), is_glitch=True),  # m
    "floor-step": FaultType((0.3, 0.9), is_initial=True),  # m
    "z-glitch": FaultType(duration_s=(0.02, 0.29), is_glitch=True),
    "z-reset": FaultType((0.3, 5.0), is_glitch=True),  # m
    "z-jump": FaultType((0.3, 5.0)),  # m
    "z-drift": FaultType((0.1, 0.5)),  # m/s
    "attitude-reset": FaultType((1, 4), is_glitch=True),  # degrees
    "attitude-spike": FaultType((5, 60), (0.01, 0.03), is_glitch=True),  # degrees
    "accelerometer-bias": FaultType((0.2, 2.0)),  # m/s^2
    "position-drift": FaultType((0.1, 0.5)),  # m/s
    "thrust-error": FaultType((0.15, 0.3), is_initial=True),  # relative
    "thrust-estimate": FaultType((0.2, 0.5), is_initial=True),  # relative
    "fast-takeover": FaultType((1.0, 2.0), is_initial=True),  # m/s
    "fence": FaultType((1.0, 2.0), is_initial=True, is_on_host=True),  # m/s
    "on-floor": FaultType(is_initial=True),
}
