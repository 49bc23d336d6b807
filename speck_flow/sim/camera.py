"""An event camera model with noise, mismatch, lag and a refractory period."""

from collections.abc import Sequence
from dataclasses import dataclass

import numba
import numpy as np

from speck_flow.core.signals import SENSOR_PX, Events
from speck_flow.sim.scene import Scene, View

PIXEL_COUNT = SENSOR_PX * SENSOR_PX
MAX_STEP_PX = 0.9  # brightness is assumed to change linearly over this much motion
MAX_FRAMES = 32
FLICKER_HZ = 100
FLICKER_FRAME_US = 1250


@dataclass(frozen=True)
class PixelParameters:
    """Pixel parameters. All are assumed, within the known ranges of DVS pixels."""

    threshold: float = 0.2  # change of log brightness per event
    on_off_ratio: float = 1.0  # ON threshold over OFF threshold
    mismatch: float = 0.1  # relative spread of thresholds among pixels
    noise_hz: float = 0.2  # per pixel
    noise_on_fraction: float = 0.6
    hot_pixels: int = 6
    hot_pixel_hz: float = 150.0
    refractory_us: float = 300.0
    lag_us: float = 1000.0
    flicker: float = 0.0  # amplitude in log brightness


class EventCamera:
    """Renders `scene` and converts it to events.

    Args:
        scene: The scene to render.
        sensor: The pixel parameters.
        view: The initial view.
        rng: The source of mismatch and noise.
        t_us: The initial time.
    """

    def __init__(
        self,
        scene: Scene,
        sensor: PixelParameters,
        view: View,
        rng: np.random.Generator,
        t_us: int = 0,
    ) -> None:
        self._scene = scene
        self._has_flicker = bool(sensor.flicker)
        self._view = view
        self._pixels = PixelArray(sensor, scene.render_log_brightness(view), rng, t_us)

    def step(self, until_us: int, view: View) -> Events:
        """Return the events before `until_us`, while the camera moves linearly to `view`."""
        travel_px = np.abs(self._scene.compute_motion_px(self._view, view, 3)).max()
        count = min(int(travel_px / MAX_STEP_PX) + 1, MAX_FRAMES)
        if self._has_flicker:
            count = max(count, (until_us - self._pixels.t_us) // FLICKER_FRAME_US)
        views = [self._view.interpolate(view, (frame + 1) / count) for frame in range(count)]
        self._view = view
        return self._pixels.step(
            until_us, [self._scene.render_log_brightness(frame_view) for frame_view in views]
        )


class PixelArray:
    """Converts frames of log brightness (128, 128), from any renderer, to events.

    Args:
        sensor: The pixel parameters.
        first_frame: The frame at `t_us`.
        rng: The source of mismatch and noise.
        t_us: The initial time.
    """

    def __init__(
        self, sensor: PixelParameters, first_frame: np.ndarray, rng: np.random.Generator, t_us: int
    ) -> None:
        self.t_us = t_us
        self._sensor = sensor
        self._rng = rng
        ratio = np.array([[sensor.on_off_ratio**-0.5], [sensor.on_off_ratio**0.5]])
        mismatch_gain = rng.lognormal(0, sensor.mismatch, (2, PIXEL_COUNT))
        self._thresholds = (sensor.threshold * ratio * mismatch_gain).astype(np.float32)
        self._input = first_frame.ravel()
        self._level = self._input.copy()
        # In steady state, each pixel's reference lies anywhere between its thresholds.
        offset = rng.triangular(-1, 0, 1, PIXEL_COUNT) * self._thresholds.min(axis=0)
        self._reference = (self._level + offset).astype(np.float32)
        self._refractory_end_us = np.full(PIXEL_COUNT, -1.0)
        self._hot_sources = rng.integers(2 * PIXEL_COUNT, size=sensor.hot_pixels)
        self._hot_hz = sensor.hot_pixel_hz * rng.lognormal(0, 0.6, sensor.hot_pixels)

    def step(self, until_us: int, frames: Sequence[np.ndarray]) -> Events:
        """Return the events before `until_us`. `frames` are evenly spaced and end at that time."""
        sensor, span_us = self._sensor, until_us - self.t_us
        codes = [self._sample_noise(span_us)]
        for index, frame in enumerate(frames):
            start_us, end_us = (self.t_us + span_us * k / len(frames) for k in (index, index + 1))
            brightness = frame.ravel()
            if sensor.flicker:
                phase_rad = 2e-6 * np.pi * FLICKER_HZ * end_us
                brightness = brightness + np.float32(sensor.flicker * np.sin(phase_rad))
            level = _apply_low_pass(
                self._level, self._input, brightness, sensor.lag_us / (end_us - start_us)
            )
            pixel_state = (self._reference, self._refractory_end_us, self._thresholds)
            span = (start_us, end_us, float(sensor.refractory_us))
            codes.append(_find_threshold_crossings(self._level, level, *pixel_state, *span))
            self._input, self._level = brightness, level
        self.t_us = until_us
        return Events(*_decode_events(np.sort(np.concatenate(codes)), until_us))

    def _sample_noise(self, span_us: int) -> np.ndarray:
        rng, sensor = self._rng, self._sensor
        count = rng.poisson(sensor.noise_hz * PIXEL_COUNT * span_us * 1e-6)
        background = rng.integers(PIXEL_COUNT, size=count)
        background += PIXEL_COUNT * (rng.random(count) < sensor.noise_on_fraction)
        hot_sources = self._hot_sources.repeat(rng.poisson(self._hot_hz * span_us * 1e-6))
        source = np.concatenate([background, hot_sources])
        return (self.t_us + rng.integers(span_us, size=len(source))) * 2 * PIXEL_COUNT + source


# An event is coded as one integer, (time, polarity, y, x), so that one sort orders a window.


@numba.njit(cache=True)
def _decode_events(
    codes: np.ndarray, until_us: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    return (
        np.minimum(codes // (2 * PIXEL_COUNT), until_us - 1),
        (codes % SENSOR_PX).astype(np.uint16),
        (codes // SENSOR_PX % SENSOR_PX).astype(np.uint16),
        (codes // PIXEL_COUNT % 2).astype(np.uint8),
    )


@numba.njit(cache=True, fastmath=True)
def _apply_low_pass(
    level: np.ndarray, before: np.ndarray, after: np.ndarray, lag: float
) -> np.ndarray:
    """Return a first-order filter's exact ramp response; `lag` is in ramp durations."""
    decay = np.float32(np.exp(-1 / max(lag, 1e-6)))
    return after + (level - before) * decay - (after - before) * np.float32(lag * (1 - decay))


@numba.njit(cache=True, error_model="numpy")
def _find_threshold_crossings(
    before: np.ndarray,
    after: np.ndarray,
    reference: np.ndarray,
    refractory_end_us: np.ndarray,
    thresholds: np.ndarray,
    start_us: float,
    end_us: float,
    refractory_us: float,
) -> np.ndarray:
    change = after - reference
    active_pixels = np.flatnonzero(
        (change >= thresholds[1]) | (-change >= thresholds[0]) | (refractory_end_us >= start_us)
    )
    capacity = 0
    for pixel in active_pixels:
        min_threshold = min(thresholds[0, pixel], thresholds[1, pixel])
        capacity += 2 + int(abs(after[pixel] - before[pixel]) / min_threshold)
    codes = np.empty(capacity, np.int64)
    count = 0
    for pixel in active_pixels:
        slope = (after[pixel] - before[pixel]) / (end_us - start_us)
        polarity = int(slope > 0)
        step = thresholds[1, pixel] if polarity else -thresholds[0, pixel]
        while refractory_end_us[pixel] < end_us and count < capacity:
            if refractory_end_us[pixel] >= start_us:  # changes while refractory are lost
                reference[pixel] = before[pixel] + slope * (refractory_end_us[pixel] - start_us)
            if slope == 0 or (after[pixel] - reference[pixel]) / step < 1:
                break
            t_us = start_us + max((reference[pixel] + step - before[pixel]) / slope, 0.0)
            codes[count] = (int(t_us) * 2 + polarity) * PIXEL_COUNT + pixel
            count += 1
            refractory_end_us[pixel] = t_us + refractory_us
    return codes[:count]
