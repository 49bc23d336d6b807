"""Votes among the three sources of vertical motion: range, PX4's `z` and flow divergence.

The filter's gate catches a jump. A source that freezes or drifts passes the gate and drags the
estimate along, so each source's displacement is also compared with the other two.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

PERIOD_US = 100_000
# Each comparison's length in periods, and its factor on the tolerances. Tuned in simulation.
COMPARISONS = ((7, 1.0), (25, 1.0), (80, 1.3), (600, 3.0))
RECENT_PERIOD_COUNT = 80
RANGE_TOLERANCE_M, RANGE_TOLERANCE_FRACTION = 0.13, 0.02  # the fraction is of the height
Z_TOLERANCE_M = 0.35
UNARBITRATED_TOLERANCE_M, UNARBITRATED_TOLERANCE_FRACTION = 0.5, 0.25  # the fraction is of travel


class Descents(NamedTuple):
    """The cumulative descent in m by each source, jumps excluded. NaN marks an absent source."""

    range_m: float
    z_m: float
    visual_m: float
    estimate_m: float
    travel_m: float  # the horizontal distance flown


@dataclass(frozen=True)
class Disagreement:
    """A lasting disagreement between the sources.

    Attributes:
        source: "range" or "z", or "unknown" where only two sources are left.
        correction_m: The descent that the estimate has missed by trusting that source.
    """

    source: str
    correction_m: float = 0.0


class HeightMonitor:
    """Compares the sources' descents over the last 0.7 to 60 s."""

    def __init__(self) -> None:
        self._history: deque[Descents] = deque(maxlen=COMPARISONS[-1][0] + 1)
        self._due_us = -math.inf

    def is_due(self, now_us: int) -> bool:
        """Return whether `update` should be called."""
        return now_us >= self._due_us

    def reset(self) -> None:
        """Discard the history."""
        self._history.clear()

    def compute_recent_changes(self, period_count: int = RECENT_PERIOD_COUNT) -> Descents:
        """Return each source's change over the last `period_count` periods, or all there are."""
        if not self._history:
            return Descents(*[math.nan] * 5)
        newest, oldest = (
            self._history[-1],
            self._history[max(-period_count - 1, -len(self._history))],
        )
        return Descents(*(new - old for new, old in zip(newest, oldest, strict=True)))

    def update(self, now_us: int, descents: Descents, height_m: float) -> Disagreement | None:
        """Add the present `descents`, and return the disagreement that they show, if any."""
        self._due_us = now_us + PERIOD_US
        self._history.append(descents)
        range_tolerance_m = RANGE_TOLERANCE_M + RANGE_TOLERANCE_FRACTION * height_m
        for period_count, factor in COMPARISONS:
            change = self.compute_recent_changes(period_count)
            range_z_m = abs(change.range_m - change.z_m)
            range_visual_m = abs(change.range_m - change.visual_m)
            z_visual_m = abs(change.z_m - change.visual_m)
            if math.isnan(z_visual_m):
                continue  # no vote without both
            if math.isnan(range_z_m):
                tolerance_m = UNARBITRATED_TOLERANCE_M + 0.1 * height_m
                tolerance_m += UNARBITRATED_TOLERANCE_FRACTION * change.travel_m
                if z_visual_m > factor * tolerance_m and math.isnan(descents.range_m):
                    return Disagreement("unknown")
            elif min(range_z_m, range_visual_m) > max(factor * range_tolerance_m, 2 * z_visual_m):
                return Disagreement("range", (change.z_m + change.visual_m) / 2 - change.estimate_m)
            elif min(range_z_m, z_visual_m) > max(factor * Z_TOLERANCE_M, 2 * range_visual_m):
                return Disagreement("z", change.range_m - change.estimate_m)
        return None
