"""Short clips of a moving camera with ground-truth flow, for training and evaluation."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from speck_flow.core.signals import SENSOR_PX, WINDOW_US, Events
from speck_flow.sim.camera import EventCamera, PixelParameters
from speck_flow.sim.floor import TEXEL_M, TEXELS, TRAINING_FLOORS, blur, make_floor
from speck_flow.sim.scene import Scene, View

CELLS = 16
WINDOW_S = WINDOW_US * 1e-6

Rng = np.random.Generator


@dataclass(frozen=True)
class Clip:
    """A scene, pixel parameters and a camera path."""

    scene: Scene
    sensor: PixelParameters
    views: list[View]  # at the edges of the windows

    def render_windows(self, rng: Rng) -> Iterator[tuple[int, Events, np.ndarray]]:
        """Yield each window's end in us, events and flow in px per window (2, CELLS, CELLS)."""
        camera = EventCamera(self.scene, self.sensor, self.views[0], rng)
        for index in range(1, len(self.views)):
            before, after = self.views[index - 1 : index + 1]
            t_us = index * WINDOW_US
            yield t_us, camera.step(t_us, after), self.scene.compute_motion_px(before, after, CELLS)


def sample_random_trajectory(
    rng: Rng, window_count: int, axis_count: int, frequency_hz: float
) -> np.ndarray:
    """Sample a smooth signal (window_count, axis_count) of unit rms, around `frequency_hz`."""
    t_s = np.arange(window_count)[:, None, None] * WINDOW_S
    angle = 2 * np.pi * frequency_hz * rng.lognormal(0, 0.6, (axis_count, 5)) * t_s
    return np.sin(angle + rng.uniform(0, 2 * np.pi, (axis_count, 5))).sum(axis=2) * np.sqrt(2 / 5)


def build_camera_path(
    rng: Rng,
    flow_px_s: np.ndarray,
    height_m: float = 1.0,
    focal_px: float = 100.0,
    climb_per_s: np.ndarray | float = 0.0,
    roll_rad_s: np.ndarray | float = 0.0,
    tilt_rad: np.ndarray | float = 0.0,
) -> list[View]:
    """Build the views at the window edges, from a random position and heading.

    Args:
        rng: The source of the initial pose.
        flow_px_s: The approximate translational flow (window, 2), u and v.
        height_m: The initial height.
        focal_px: The focal length.
        climb_per_s: The rate of change of log height, a scalar or (window,).
        roll_rad_s: The image's rotation rate, a scalar or (window,).
        tilt_rad: Roll and pitch, broadcast to (window + 1, 2).
    """

    def integrate(rate: np.ndarray | float) -> np.ndarray:
        return np.append(0, np.cumsum(np.broadcast_to(rate, len(flow_px_s)))) * WINDOW_S

    heights_m = height_m * np.exp(0.7 * np.tanh(integrate(climb_per_s) / 0.7))
    yaw_rad = rng.uniform(0, 2 * np.pi) - integrate(roll_rad_s)
    velocity_m_s = -(flow_px_s @ [1, 1j]) * np.exp(1j * yaw_rad[1:]) * heights_m[1:] / focal_px
    ground_m = integrate(velocity_m_s) + rng.uniform(0, TEXELS * TEXEL_M, 2) @ [1, 1j]
    angles = np.column_stack([np.broadcast_to(tilt_rad, (len(yaw_rad), 2)), yaw_rad])
    rotations = Rotation.from_euler("xyz", angles).as_matrix()
    positions_m = np.column_stack([ground_m.real, ground_m.imag, -heights_m])
    return [View.from_pose(*pose, focal_px) for pose in zip(positions_m, rotations, strict=True)]


def sample_table_mask(rng: Rng) -> np.ndarray:
    """Sample a mask (TEXELS, TEXELS) that is 1 where a table is above the floor."""
    return (blur(rng.standard_normal((TEXELS, TEXELS)), 25) > 0.004).astype(np.float32)


def sample_training_clip(rng: Rng, window_count: int) -> Clip:
    """Sample a floor, lens, sensor and motion of 0 to 1,000 px/s, for `window_count` windows."""
    focal_px = _sample_log_uniform(rng, 80, 250)
    height_m = _sample_log_uniform(rng, 0.006, 0.032) * focal_px
    floor = make_floor(rng.choice(TRAINING_FLOORS), rng)
    tables = sample_table_mask(rng) if rng.random() < 0.2 else None
    blur_m = rng.uniform(0.4, 1.0) * height_m / focal_px
    scene = Scene(floor, blur_m, tables, rng.uniform(0.1, 0.3) * height_m)

    is_still = rng.random() < 0.08
    speed_px_s = 0.0 if is_still else _sample_log_uniform(rng, 2, 700)
    frequency_hz = _sample_log_uniform(rng, 0.15, 1.5)
    mean_direction = rng.normal(size=2) * rng.choice([0, 1.5])
    direction = (
        mean_direction
        + sample_random_trajectory(rng, window_count, 2, frequency_hz)
        + 0.15 * sample_random_trajectory(rng, window_count, 2, 3.0)
    )
    envelope = np.ones(window_count)
    if rng.random() < 0.2:
        envelope = np.clip(
            1.5 + 3 * sample_random_trajectory(rng, window_count, 1, 0.4)[:, 0], 0, 1
        )  # stops and starts
    flow_px_s = direction * envelope[:, None] * speed_px_s / np.sqrt((direction**2).sum(1).mean())

    def sample_rate(probability: float, limit: float) -> np.ndarray:
        fraction = rng.uniform(0.3, 1.5) if rng.random() < probability else 0.1
        rate = min(fraction * speed_px_s / (0.4 * SENSOR_PX), limit)
        return (
            rate
            * envelope
            * (
                0.6 * rng.normal()
                + 0.6 * sample_random_trajectory(rng, window_count, 1, frequency_hz)[:, 0]
            )
        )

    climb_per_s, roll_rad_s = sample_rate(0.2, 0.7), sample_rate(0.35, 4.0)
    if rng.random() < 0.1:
        flow_px_s *= 0.2  # mostly rotation
    tilt_amplitude_rad = min(rng.uniform(0, 0.4) * speed_px_s / focal_px / (2 * np.pi), 0.08)
    tilt_rad = rng.normal(0, 0.1, 2) + tilt_amplitude_rad * sample_random_trajectory(
        rng, window_count + 1, 2, 1.0
    )
    views = build_camera_path(rng, flow_px_s, height_m, focal_px, climb_per_s, roll_rad_s, tilt_rad)
    return Clip(scene, _sample_sensor(rng, flicker_probability=0.5 if is_still else 0.1), views)


def _sample_sensor(rng: Rng, flicker_probability: float) -> PixelParameters:
    threshold = _sample_log_uniform(rng, 0.1, 0.35)
    return PixelParameters(
        threshold=threshold,
        on_off_ratio=rng.lognormal(0, 0.35),
        mismatch=rng.uniform(0.03, 0.25),
        noise_hz=_sample_log_uniform(rng, 0.03, 3),
        noise_on_fraction=rng.uniform(0.2, 1),
        hot_pixels=int(_sample_log_uniform(rng, 0.5, 40)),
        hot_pixel_hz=_sample_log_uniform(rng, 20, 600),
        refractory_us=_sample_log_uniform(rng, 50, 4000),
        lag_us=_sample_log_uniform(rng, 200, 5000),
        flicker=rng.uniform(0.1, 1.0) * threshold * (rng.random() < flicker_probability),
    )


def _sample_log_uniform(rng: Rng, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
