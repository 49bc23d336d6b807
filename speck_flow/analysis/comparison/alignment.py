"""Estimates the time lag between two flow series of the same motion."""

from dataclasses import dataclass

import numpy as np

GRID_STEP_S = 0.01
MIN_SAMPLES = 10
MAX_RATE_RAD_S = 100.0
MAX_GAP_S = 600.0  # a longer gap is a clock jump


@dataclass(frozen=True)
class FlowSeries:
    """Body-frame flow samples. All arrays have shape (N,).

    `rate_rad_s` is complex, forward + i right, and is the mean over the `span_s` that ends at
    `t_s`.
    """

    t_s: np.ndarray
    span_s: np.ndarray
    rate_rad_s: np.ndarray

    def __len__(self) -> int:
        return len(self.t_s)

    def __getitem__(self, index: np.ndarray) -> "FlowSeries":
        return FlowSeries(self.t_s[index], self.span_s[index], self.rate_rad_s[index])

    def average_over(self, end_s: np.ndarray, span_s: np.ndarray) -> np.ndarray:
        """Average the flow over M intervals of length `span_s` that end at `end_s`.

        Returns:
            Complex rad/s of shape (M,). NaN where this series covers at most half of the interval.
        """
        edges_s = np.append(self.t_s[0] - self.span_s[0], self.t_s)
        weights_s = np.minimum(np.diff(edges_s), 2 * self.span_s)

        def integrate(values: np.ndarray) -> np.ndarray:
            cumulative = np.append(0, np.cumsum(values))
            return np.interp(end_s, edges_s, cumulative) - np.interp(
                end_s - span_s, edges_s, cumulative
            )

        covered_s = integrate(weights_s)
        means = integrate(weights_s * self.rate_rad_s) / np.maximum(covered_s, 1e-9)
        return np.where(covered_s > 0.5 * span_s, means, np.nan)


def clean_series(series: FlowSeries) -> FlowSeries:
    """Drop invalid samples of `series`, sort it, and keep its longest segment without a jump."""
    series = series[(abs(series.rate_rad_s) < MAX_RATE_RAD_S) & (series.span_s > 0)]
    order = np.argsort(series.t_s, kind="stable")
    jumps = np.flatnonzero(np.diff(series.t_s[order]) > MAX_GAP_S) + 1
    return series[max(np.split(order, jumps), key=len)]


def compute_moving_average(t_s: np.ndarray, values: np.ndarray, window_s: float) -> np.ndarray:
    """Return the centered `window_s` moving average of `values` (N,) at sorted times `t_s` (N,).

    NaN values stay NaN and are excluded from their neighbors' averages.
    """
    is_finite = np.isfinite(values)
    first = np.searchsorted(t_s, t_s - window_s / 2)
    last = np.searchsorted(t_s, t_s + window_s / 2, "right")
    sums, counts = (np.append(0, np.cumsum(x)) for x in (np.where(is_finite, values, 0), is_finite))
    means = (sums[last] - sums[first]) / np.maximum(counts[last] - counts[first], 1)
    return np.where(is_finite, means, np.nan)


def compute_correlations(a: np.ndarray, b: np.ndarray) -> tuple[complex, complex]:
    """Return the normalized correlations of `b` with `a` and with its conjugate (mirror image).

    Both are complex, of shape (N,). Each result's phase is the rotation from that signal to `b`.
    """
    a, b = a - a.mean(), b - b.mean()
    power = np.linalg.norm(a) * np.linalg.norm(b) + 1e-12
    return complex(np.vdot(a, b) / power), complex(np.dot(a, b) / power)


def find_lag_s(speck: FlowSeries, reference: FlowSeries, max_lag_s: float) -> float:
    """Return the lag of `reference` behind `speck`, searching within +/- `max_lag_s`.

    The result is invariant to rotation and mirroring of either sensor.
    """
    coarse_s = _find_coarse_lag_s(speck, reference, max_lag_s)
    # Use the same samples at every lag; otherwise dropping an outlier would raise the correlation.
    for margin_s in (-3 * GRID_STEP_S, 3 * GRID_STEP_S):
        speck_rad_s = speck.average_over(reference.t_s - coarse_s + margin_s, reference.span_s)
        reference = reference[np.isfinite(speck_rad_s)]
    if len(reference) < MIN_SAMPLES:
        return coarse_s

    def compute_similarity(lag_s: float) -> float:
        speck_rad_s = np.nan_to_num(speck.average_over(reference.t_s - lag_s, reference.span_s))
        return max(map(abs, compute_correlations(speck_rad_s, reference.rate_rad_s)))

    return max((coarse_s + np.arange(-10, 11) * GRID_STEP_S / 10).tolist(), key=compute_similarity)


def _find_coarse_lag_s(speck: FlowSeries, reference: FlowSeries, max_lag_s: float) -> float:
    """Find the lag on the grid by FFT cross-correlation, normalized over each lag's overlap."""
    a_start_s, a_count, a, a_power = _bin_series(reference)
    b_start_s, b_count, b, b_power = _bin_series(speck)
    fft_size = 1 << (len(a) + len(b)).bit_length()
    shifts = np.arange(1 - len(b), len(a))

    def correlate(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.fft.ifft(np.fft.fft(x, fft_size) * np.fft.fft(y, fft_size).conj())[shifts]

    count = np.maximum(correlate(a_count, b_count).real.round(), 1)
    sum_a, sum_b = correlate(a, b_count), correlate(a_count, b.conj())
    variance_sum_a = correlate(a_power, b_count).real - abs(sum_a) ** 2 / count
    variance_sum_b = correlate(a_count, b_power).real - abs(sum_b) ** 2 / count
    rotated = abs(correlate(a, b) - sum_a * sum_b.conj() / count)
    mirrored = abs(correlate(a, b.conj()) - sum_a * sum_b / count)
    r = np.maximum(rotated, mirrored) / np.sqrt(np.maximum(variance_sum_a * variance_sum_b, 1e-9))
    # A short overlap can correlate by chance, so maximize the Fisher z-score instead of r.
    z_scores = np.arctanh(np.minimum(r, 0.999_999)) * np.sqrt(count) * (count >= MIN_SAMPLES)
    lags_s = a_start_s - b_start_s + shifts * GRID_STEP_S
    allowed = abs(lags_s) <= max_lag_s
    return float(lags_s[allowed][z_scores[allowed].argmax()]) if allowed.any() else 0.0


def _bin_series(series: FlowSeries) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """Return the grid's start time, and each bin's count, sum and sum of squared magnitudes."""
    middle_s, rate = series.t_s - series.span_s / 2, series.rate_rad_s
    bins = np.round((middle_s - middle_s.min()) / GRID_STEP_S).astype(np.int64)
    sums = np.bincount(bins, rate.real) + 1j * np.bincount(bins, rate.imag)
    return middle_s.min(), np.bincount(bins), sums, np.bincount(bins, abs(rate) ** 2)
