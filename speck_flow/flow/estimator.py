"""The estimator stage: converts spike counts to a flow field."""

import numpy as np

from speck_flow.core.signals import FlowField, SpikeWindow
from speck_flow.errors import UserError
from speck_flow.flow.drift_estimator import DriftEstimator
from speck_flow.flow.gap_interpolation import interpolate_counts
from speck_flow.flow.head_factory import open_head
from speck_flow.flow.model import Model
from speck_flow.flow.reduction import fit_similarity_flow

MAX_INTERPOLATED_WINDOWS = 5
# The state is cleared after this many empty windows, before it decays into slow denormal numbers.
RESET_AFTER_EMPTY_WINDOWS = 200


class FlowEstimator:
    """Runs a model's head, interpolates lost windows and estimates the drift of integrated flow.

    Args:
        model: The model whose encoder produces the spike counts.
        provider: The ONNX Runtime provider: "auto", "cpu", "cuda" or "tensorrt".
    """

    def __init__(self, model: Model, provider: str = "cpu") -> None:
        self.lost_window_count = 0
        self._window_us = model.window_us
        self._windows_per_s = np.array(1e6 / model.window_us, np.float32)
        self._unshuffle_factor = model.fold
        self._head, self.provider = open_head(model, provider)
        self._drift_estimator = DriftEstimator()
        self._pending_drift_input: tuple[np.ndarray, np.ndarray] | None = None
        self._empty_window_count = 0
        self._previous_window: SpikeWindow | None = None
        self._last_flow_px = np.zeros((2, 1, 1), np.float32)

    def step(self, window: SpikeWindow) -> FlowField | None:
        """Estimate the flow of `window`.

        Returns:
            The flow field, or None for a late or repeated window, whose time is already processed.
        """
        if window.counts.shape != self._head.counts_shape:
            raise UserError(
                f"the reader sends counts of {window.counts.shape} and the model takes "
                f"{self._head.counts_shape}",
                "give both the same model",
            )
        self.update_drift()
        previous = self._previous_window
        step_count = round((window.t_us - previous.t_us) / self._window_us) if previous else 0
        if (
            previous
            and step_count <= 0 < window.sequence
            and -step_count <= MAX_INTERPOLATED_WINDOWS
        ):
            return None
        self._previous_window = window
        self.lost_window_count += max(step_count - 1, 0)
        self._empty_window_count = (
            0 if np.count_nonzero(window.counts) else self._empty_window_count + 1
        )
        if (
            previous
            and 0 < step_count <= MAX_INTERPOLATED_WINDOWS + 1
            and self._empty_window_count != RESET_AFTER_EMPTY_WINDOWS
        ):
            if step_count > 1:
                self._interpolate_gap(previous, window, step_count)
        else:
            self._drift_estimator.reset()
            self._head.clear()
        return self._run_head(window, window.counts)

    def update_drift(self) -> None:
        """Run the drift update of the last step, which is deferred to reduce the flow's latency.

        The next `step` calls this unless the caller already has, for example after publishing.
        """
        if self._pending_drift_input:
            (signed_counts, confidence), self._pending_drift_input = self._pending_drift_input, None
            shift_px, zoom, _ = fit_similarity_flow(self._last_flow_px, confidence)
            self._drift_estimator.step(signed_counts, shift_px, zoom)

    def _interpolate_gap(self, previous: SpikeWindow, window: SpikeWindow, step_count: int) -> None:
        step_px = self._last_flow_px.mean(axis=(1, 2))
        for counts in interpolate_counts(
            previous.counts, window.counts, step_count, step_px, self._unshuffle_factor
        ):
            self._run_head(window, counts)
            self.update_drift()

    def _run_head(self, window: SpikeWindow, counts: np.ndarray) -> FlowField:
        self._last_flow_px, confidence, signed_counts = self._head.run(counts)
        drift_estimator = self._drift_estimator
        drift = (
            drift_estimator.drift_px.real,
            drift_estimator.drift_px.imag,
            drift_estimator.drift_zoom,
        )
        flow_px_s = self._last_flow_px * self._windows_per_s
        field = FlowField(window.t_us, window.sequence, flow_px_s, confidence.copy(), *drift)
        self._pending_drift_input = None if signed_counts is None else (signed_counts, confidence)
        return field
