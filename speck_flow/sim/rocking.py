"""A vehicle rocked by hand above the floor, as for calibration. The motion is assumed."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation

from speck_flow.core.signals import WINDOW_US, Events, MeanFlow
from speck_flow.events.source import Imu
from speck_flow.sim.camera import EventCamera, PixelParameters
from speck_flow.sim.clips import sample_random_trajectory
from speck_flow.sim.floor import make_floor
from speck_flow.sim.scenario import Scenario
from speck_flow.sim.scene import Scene
from speck_flow.sim.sensors import GYRO_NOISE_RAD_S
from speck_flow.sim.world import BLUR_PX, create_camera_view

GYRO_PERIOD_US = 10_000
GYRO_SPAN_US = 5000  # PX4 stamps the end of the span that it averaged over
# The pivot's own motion on each axis, as (rms, frequency) of three components.
PIVOT_MOTION_M_HZ = ((0.03, 0.2), (0.002, 1.5), (0.0001, 8.0))


@dataclass(frozen=True)
class RockingMotion:
    """The parameters of the rocking motion."""

    rate_rad_s: tuple[float, float, float] = (0.6, 0.6, 0.2)  # rms of roll, pitch and yaw
    hz: float = 1.5
    camera_frd_m: tuple[float, float, float] = (0.05, 0.02, 0.04)  # from the pivot
    unsteadiness: float = 1.0  # scales the pivot's own motion
    link_delay_s: float = 0.002  # delay of the gyro's timestamps


def sample_rocking_conditions(seed: int) -> tuple[Scenario, RockingMotion]:
    """Sample a vehicle, a camera mounting and a rocking motion from `seed`."""
    uniform = np.random.default_rng([seed, 3]).uniform
    scenario = Scenario(
        seed=seed,
        height_m=round(uniform(0.9, 1.5), 2),
        gyro_bias_rad_s=round(uniform(0.001, 0.02), 4),
        camera_yaw_deg=round(uniform(-180, 180), 1),
        camera_mirrored=uniform() < 0.5,
        focal_px=round(uniform(80, 200), 1),
    )
    return scenario, RockingMotion(
        rate_rad_s=(uniform(0.4, 0.9), uniform(0.4, 0.9), uniform(0.1, 0.3)),
        hz=uniform(1.2, 2.0),
        camera_frd_m=(uniform(-0.1, 0.1), uniform(-0.1, 0.1), uniform(0.0, 0.1)),
        unsteadiness=uniform(0.5, 1.5),
        link_delay_s=uniform(0.0, 0.01),
    )


class Rocking:
    """Simulates the events and the gyro of a rocked vehicle.

    Args:
        scenario: Provides the seed, floor, height, camera calibration and gyro bias.
        hand: The rocking motion.
        duration_s: The length of the recording.
    """

    def __init__(self, scenario: Scenario, hand: RockingMotion, duration_s: float) -> None:
        floor_rng, hand_rng, gyro_rng, self._camera_rng = (
            np.random.default_rng([scenario.seed, 2, stream_index]) for stream_index in range(4)
        )
        self.lever_arm_ratio = hand.camera_frd_m[2] / scenario.height_m
        self._edges_us = np.arange(round(duration_s * 1e6 / WINDOW_US) + 1) * WINDOW_US
        sample_count = len(self._edges_us)
        angles_rad = _sample_oscillations(hand_rng, sample_count, hand.hz) * hand.rate_rad_s
        angles_rad += hand_rng.uniform((-0.05, -0.05, -np.pi), (0.05, 0.05, np.pi))
        rotations = Rotation.from_euler("xyz", angles_rad)
        pivot_m = sum(
            rms_m * sample_random_trajectory(hand_rng, sample_count, 3, hz)
            for rms_m, hz in PIVOT_MOTION_M_HZ
        )
        positions_m = hand.unsteadiness * pivot_m + rotations.apply(np.array(hand.camera_frd_m))
        positions_m[:, 2] -= scenario.height_m + positions_m[:, 2].mean()
        calibration = scenario.camera_yaw_deg, scenario.camera_mirrored, scenario.focal_px
        self._views = [
            create_camera_view(position_m, (w, x, y, z), *calibration)
            for position_m, (x, y, z, w) in zip(
                positions_m, rotations.as_quat().tolist(), strict=True
            )
        ]
        blur_m = BLUR_PX * scenario.height_m / scenario.focal_px
        self._scene = Scene(make_floor(scenario.resolve_floor_name(), floor_rng), blur_m)
        self.imu = self._simulate_gyro(
            angles_rad, scenario.gyro_bias_rad_s, hand.link_delay_s, gyro_rng
        )

    def iter_spans(self) -> Iterator[tuple[Events, int, int]]:
        """Yield each window as (events, since_us, until_us)."""
        camera = EventCamera(self._scene, PixelParameters(), self._views[0], self._camera_rng)
        for until_us, view in zip(self._edges_us[1:].tolist(), self._views[1:], strict=True):
            yield camera.step(until_us, view), until_us - WINDOW_US, until_us

    def compute_exact_flows(self) -> list[MeanFlow]:
        """Return the ground-truth mean flow of each window."""
        flows = []
        for index, views in enumerate(pairwise(self._views)):
            u, v = self._scene.compute_motion_px(*views, 16).mean(axis=(1, 2)) * (1e6 / WINDOW_US)
            flows.append(MeanFlow((index + 1) * WINDOW_US, index, u, v, 0.0, 0.0, 1.0))
        return flows

    def _simulate_gyro(
        self, angles_rad: np.ndarray, bias_rad_s: float, delay_s: float, rng: np.random.Generator
    ) -> Imu:
        first_us = GYRO_SPAN_US + rng.integers(GYRO_PERIOD_US)
        t_us = np.arange(first_us, self._edges_us[-1], GYRO_PERIOD_US)
        angles = CubicSpline(self._edges_us, angles_rad)
        before, after = (Rotation.from_euler("xyz", angles(t)) for t in (t_us - GYRO_SPAN_US, t_us))
        rate_rad_s = (before.inv() * after).as_rotvec() * (1e6 / GYRO_SPAN_US)
        rate_rad_s += bias_rad_s * rng.choice([-1, 1], 3)
        rate_rad_s += rng.normal(0, GYRO_NOISE_RAD_S, rate_rad_s.shape)
        return Imu(t_us + round(delay_s * 1e6), rate_rad_s.astype(np.float32))


def _sample_oscillations(rng: np.random.Generator, sample_count: int, hz: float) -> np.ndarray:
    """Sample three angles with unit rms rates, modulated in frequency and amplitude."""
    step_s = WINDOW_US * 1e-6
    instantaneous_hz = hz * np.exp(0.25 * sample_random_trajectory(rng, sample_count, 3, 0.15))
    phase_rad = rng.uniform(0, 2 * np.pi, 3) + 2 * np.pi * step_s * instantaneous_hz.cumsum(axis=0)
    oscillations = np.exp(0.3 * sample_random_trajectory(rng, sample_count, 3, 0.15)) * np.sin(
        phase_rad
    )
    return oscillations / (np.diff(oscillations, axis=0).std(axis=0) / step_s)
