"""Detects flow that lastingly disagrees with the inertial prediction. Tuned in simulation.

At speed, wrong flow fails the filter's gate. In a hover it is too small for that, so the monitor
also regresses the measured on the predicted flow, in the band where the prediction is reliable.
"""

import math

from speck_flow.core.faults import Fault
from speck_flow.estimation.flow_fusion import MIN_CONFIDENCE, FlowInnovation

HIGH_PASS_S, LOW_PASS_S = 0.12, 0.05
MEMORY_S = 0.7
RECOVERY_S = 0.5  # after a gap, while the network's memory refills
CONTRADICTING_GAIN, AGREEING_GAIN = 0.25, 0.5  # measured over predicted flow
EVIDENCE_RAD2_S = 1.2e-3  # needed for a decision either way
SUSPECT_FRACTION = 0.01  # of the predicted power, contradicted in some direction
BLANK_POWER_FRACTION = 0.2  # of the predicted power; less measured power is a blank floor
BLANK_GAIN = 0.4
MIN_EXPECTED_FLOW_RAD_S = 0.2  # flow this fast must have confidence
MAX_UNEXPLAINED_S = 0.65  # a glitch of 0.3 s and the network's recovery from it
MIN_CONTRADICTION_S = 0.3
CONTRADICTION_TIMEOUT_S = 3.0  # without new evidence
CONFIDENT, MIN_CONFIDENT_S, SETTLING_S = 0.18, 0.2, 0.3
MIN_POWER_RAD2_S, MAX_MISDIRECTED_S = 4e-5, 2.0  # weak evidence counts if it lasts


class BandPassFilter:
    """First-order high-pass and low-pass filters in series, on a complex signal."""

    def __init__(self) -> None:
        self._baseline = self._output = 0j

    def update(self, dt_s: float, value: complex, added_rate: complex = 0j) -> complex:
        """Return the filtered sum of `value` and the integral of `added_rate`."""
        self._baseline -= added_rate * dt_s
        self._baseline += (value - self._baseline) * min(dt_s / HIGH_PASS_S, 1)
        self._output += (value - self._baseline - self._output) * min(dt_s / LOW_PASS_S, 1)
        return self._output


class RunningCovariance2D:
    """The leaky integral of two horizontal vectors' outer product.

    Attributes:
        trace: The matrix's trace.
        rotation: Its antisymmetric part.
        anisotropy: Its symmetric traceless part, as a complex number.
    """

    def __init__(self) -> None:
        self.trace = self.rotation = 0.0
        self.anisotropy = 0j

    def update(self, dt_s: float, first: complex, second: complex) -> None:
        """Add the product of `first` and `second` over `dt_s`."""
        retention = 1 - dt_s / MEMORY_S
        product = first * second.conjugate() * dt_s
        self.trace = retention * self.trace + product.real
        self.rotation = retention * self.rotation + product.imag
        self.anisotropy = retention * self.anisotropy + first * second * dt_s

    def compute_eigenvalue(self, sign: int) -> float:
        """Return the larger eigenvalue for a `sign` of 1, and the smaller for -1."""
        return (self.trace + sign * abs(self.anisotropy)) / 2


class FlowConsistencyMonitor:
    """Decides whether the flow can be trusted. A still scene is no evidence either way.

    Args:
        min_contradiction_s: How long the regression must contradict the flow to raise a fault.

    Attributes:
        fault: `floor_blank` or `flow_contradicts_gyro` while there is evidence of it, else None.
        is_confirmed: Whether the flow has been confident since the last fault or reset.
        unexplained_s: The net time for which the flow has been rejected or missing.
    """

    def __init__(self, min_contradiction_s: float = MIN_CONTRADICTION_S) -> None:
        self._min_contradiction_s = min_contradiction_s
        self.reset()

    def reset(self) -> None:
        """Discard all evidence."""
        self.fault: Fault | None = None
        self.is_confirmed = False
        self.unexplained_s = 0.0
        self._needs_agreement = False
        self._confident_s = self._confidence = self._contradicted_s = self._fault_age_s = 0.0
        self._total_confident_s = self._misdirected_s = self._noise_rad2_s = 0.0
        self._recovery_s = RECOVERY_S
        self._filters = BandPassFilter(), BandPassFilter()
        self._measured, self._predicted, self._cross = (RunningCovariance2D() for _ in range(3))

    @property
    def needs_excitation(self) -> bool:
        """Whether more motion is needed to distinguish a still floor from a blank one."""
        required_rad2_s = EVIDENCE_RAD2_S if self._confidence < MIN_CONFIDENCE else 0
        return self.is_suspect or self._agreement_rad2_s < required_rad2_s

    @property
    def has_settled(self) -> bool:
        """Whether the flow has been confident for long enough for the filter to follow it."""
        return self._total_confident_s >= SETTLING_S

    @property
    def is_misdirected(self) -> bool:
        """Whether the flow responds to the predicted motion, but in the wrong direction."""
        is_responsive = (
            self._measured.trace > AGREEING_GAIN * self._predicted.trace > MIN_POWER_RAD2_S
        )
        return is_responsive and self.is_suspect

    @property
    def misses_motion(self) -> bool:
        """Whether the flow lacks the predicted motion, in all directions or in one."""
        cross = self._cross
        response_rad2_s = max(math.hypot(cross.trace, cross.rotation), abs(cross.anisotropy))
        return response_rad2_s < BLANK_GAIN * self._predicted.trace or any(
            self._measured.compute_eigenvalue(sign)
            < BLANK_POWER_FRACTION * self._predicted.compute_eigenvalue(sign)
            for sign in (-1, 1)
        )

    @property
    def is_suspect(self) -> bool:
        """Whether the evidence so far, however weak, is against the flow."""
        return (
            self._worst_margin_rad2_s
            < -SUSPECT_FRACTION * self._predicted.trace - self._noise_rad2_s / 3
        )

    @property
    def _agreement_rad2_s(self) -> float:
        return self._cross.trace - AGREEING_GAIN * self._predicted.trace

    @property
    def _worst_margin_rad2_s(self) -> float:
        """Along the worst direction, since a mirror or a striped floor affects only one."""
        cross, predicted = self._cross, self._predicted
        trace = cross.trace - CONTRADICTING_GAIN * predicted.trace
        return (trace - abs(cross.anisotropy - CONTRADICTING_GAIN * predicted.anisotropy)) / 2

    def start_recovery(self) -> None:
        """Suspend the regression after a gap in the flow or the attitude."""
        self._recovery_s = RECOVERY_S

    def update(self, innovation: FlowInnovation, noise_rad2_s: float) -> None:
        """Add one interval. `noise_rad2_s` is the regression power that noise alone predicts."""
        dt_s, confidence = innovation.span_s, innovation.confidence
        self._confidence += (confidence - self._confidence) * dt_s / MEMORY_S
        self._confident_s += dt_s * (confidence >= CONFIDENT)
        self._total_confident_s += dt_s * (confidence >= CONFIDENT)
        self._fault_age_s += dt_s
        self._update_regression(innovation)

        expected_rad_s = abs(innovation.rotation_rad_s + innovation.translation_rad_s)
        certain_rad_s = expected_rad_s - 3 * innovation.translation_std_rad_s
        is_missing = confidence < MIN_CONFIDENCE and certain_rad_s > MIN_EXPECTED_FLOW_RAD_S
        is_unexplained = innovation.is_rejected or is_missing
        self.unexplained_s = max(self.unexplained_s + (dt_s if is_unexplained else -dt_s), 0.0)
        self._noise_rad2_s = noise_rad2_s
        threshold_rad2_s = EVIDENCE_RAD2_S + noise_rad2_s
        is_contradicted = self._worst_margin_rad2_s < -threshold_rad2_s
        self._contradicted_s = self._contradicted_s + dt_s if is_contradicted else 0.0
        self._misdirected_s = self._misdirected_s + dt_s if self.is_misdirected else 0.0
        agrees = self._agreement_rad2_s > EVIDENCE_RAD2_S and not is_contradicted

        if self.unexplained_s > MAX_UNEXPLAINED_S:
            self.unexplained_s = 0.0
            self._raise_fault(abs(innovation.measured_rad_s) < 0.4 * expected_rad_s)
        elif self._contradicted_s > self._min_contradiction_s:
            self._raise_fault(self.misses_motion)
        elif self._misdirected_s > MAX_MISDIRECTED_S:
            self._raise_fault(is_blank=False)
        elif self._fault_age_s > (MEMORY_S if agrees else CONTRADICTION_TIMEOUT_S):
            self.fault = None
            self._needs_agreement &= self._agreement_rad2_s < EVIDENCE_RAD2_S / 4
        if self._confident_s >= MIN_CONFIDENT_S and not (self.fault or self._needs_agreement):
            self.is_confirmed = True

    def _raise_fault(self, is_blank: bool) -> None:
        self.fault = Fault.FLOOR_BLANK if is_blank else Fault.FLOW_CONTRADICTS_GYRO
        self.is_confirmed, self._needs_agreement = False, True
        self._confident_s = self._fault_age_s = 0.0

    def _update_regression(self, innovation: FlowInnovation) -> None:
        dt_s = innovation.span_s
        measured = self._filters[0].update(dt_s, innovation.measured_rad_s)
        predicted = self._filters[1].update(
            dt_s, innovation.rotation_rad_s, innovation.translation_rate_rad_s2
        )
        self._recovery_s -= dt_s
        if self._recovery_s <= 0:
            self._measured.update(dt_s, measured, measured)
            self._predicted.update(dt_s, predicted, predicted)
            self._cross.update(dt_s, measured, predicted)
