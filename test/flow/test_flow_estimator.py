import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from speck_flow.chip.encoder import Encoder
from speck_flow.chip.windows import EmulatedReader
from speck_flow.core.signals import SpikeWindow
from speck_flow.errors import UserError
from speck_flow.flow.estimator import FlowEstimator
from speck_flow.flow.model import load_model
from speck_flow.flow.reduction import FlowReducer, ReducerSettings
from speck_flow.sim.camera import PixelParameters
from speck_flow.sim.clips import Clip, build_camera_path, sample_random_trajectory
from speck_flow.sim.floor import make_floor
from speck_flow.sim.scene import Scene

MODEL = load_model()


def simulate_windows(flow_px_s, floor="carpet", sensor=None, **motion):
    rng = np.random.default_rng(5)
    views = build_camera_path(rng, flow_px_s, **motion)
    clip = Clip(Scene(make_floor(floor, rng), 0.006), sensor or PixelParameters(), views)
    reader = EmulatedReader(Encoder.from_records(MODEL.encoder))
    return [
        w
        for t_us, events, _ in clip.render_windows(rng)
        for w in reader.step(events, t_us - 10_000, t_us)
    ]


@cache
def simulate_steady_windows(u_px_s, v_px_s, floor="carpet", window_count=150):
    return simulate_windows(np.tile([u_px_s, v_px_s], (window_count, 1)), floor)


def estimate_mean_flows(windows):
    estimator, reducer = FlowEstimator(MODEL), FlowReducer(ReducerSettings())
    return [reducer.step(field) for window in windows if (field := estimator.step(window))]


def average_steady_state(flows, name):
    return np.mean([getattr(flow, name) for flow in flows[len(flows) // 3 :]])


def average_velocity(flows):
    return complex(average_steady_state(flows, "u_px_s"), average_steady_state(flows, "v_px_s"))


@pytest.mark.parametrize(
    ("floor", "u", "v"),
    [
        ("carpet", 30, 0),
        ("planks", 0, 100),
        ("tiles", -200, 150),
        ("stains", -40, -60),
        ("tiles", 480, -640),
    ],
)
def test_estimator_tracks_steady_motion_on_held_out_floors(floor, u, v):
    assert average_velocity(
        estimate_mean_flows(simulate_steady_windows(u, v, floor))
    ) == pytest.approx(complex(u, v), rel=0.15)


def test_estimator_tracks_roll_and_divergence():
    rolling = estimate_mean_flows(simulate_windows(np.zeros((100, 2)), roll_rad_s=1.0))
    descending = estimate_mean_flows(simulate_windows(np.zeros((60, 2)), climb_per_s=-0.4))
    assert average_steady_state(rolling, "roll_rad_s") == pytest.approx(1.0, rel=0.15)
    assert average_steady_state(descending, "divergence_per_s") == pytest.approx(0.76, rel=0.25)


@pytest.mark.parametrize("speed_px_s", [20, 150, 400])
@pytest.mark.parametrize("loss", [0.1, 0.3])
def test_estimator_is_unbiased_by_lost_windows(speed_px_s, loss):
    windows = simulate_steady_windows(speed_px_s, 0, window_count=400)
    received = np.random.default_rng(0).random(len(windows)) > loss
    lossy = estimate_mean_flows(
        [window for window, is_received in zip(windows, received, strict=True) if is_received]
    )
    assert average_velocity(lossy) == pytest.approx(
        average_velocity(estimate_mean_flows(windows)), rel=0.04
    )


def test_estimator_drops_late_and_repeated_windows():
    windows = simulate_steady_windows(30, 0)[:20]
    late = [*windows[:10], windows[11], windows[10], windows[11], *windows[12:]]
    assert estimate_mean_flows(late) == estimate_mean_flows(windows[:10] + windows[11:])


@pytest.mark.parametrize("shift_us", [60_000_000, -1_000_000])
def test_estimator_resets_after_a_long_gap_or_restart(shift_us):
    after = [
        replace(w, t_us=w.t_us + shift_us) for w in simulate_steady_windows(0, 100, "planks")[:30]
    ]
    resumed = estimate_mean_flows(simulate_steady_windows(30, 0)[:50] + after)[50:]
    assert [f.v_px_s for f in resumed] == [f.v_px_s for f in estimate_mean_flows(after)]


def test_estimator_outputs_zero_flow_and_confidence_without_events():
    empty = [SpikeWindow(i * 10_000, i, np.zeros((32, 16, 16), "u2")) for i in range(151, 400)]
    for flow in (
        estimate_mean_flows(empty)[0],
        estimate_mean_flows(simulate_steady_windows(30, 0) + empty)[-1],
    ):
        assert (flow.u_px_s, flow.v_px_s, flow.confidence) == (0, 0, 0)


def test_estimator_ignores_noise_hot_pixels_and_flicker():
    sensor = PixelParameters(noise_hz=1.0, hot_pixels=20, flicker=0.1)
    still = estimate_mean_flows(simulate_windows(np.zeros((200, 2)), sensor=sensor))
    assert abs(average_velocity(still)) < 0.5
    assert (
        average_steady_state(still, "confidence")
        < average_steady_state(estimate_mean_flows(simulate_steady_windows(30, 0)), "confidence")
        / 2
    )


def test_estimator_output_is_finite_for_saturated_counts():
    rng = np.random.default_rng(0)
    saturated = [
        SpikeWindow(i * 10_000, i, rng.integers(2**16, size=(32, 16, 16), dtype="u2"))
        for i in range(30)
    ]
    assert np.isfinite([list(vars(flow).values()) for flow in estimate_mean_flows(saturated)]).all()


@pytest.mark.parametrize("floor", ["planks", "stains"])
def test_drift_estimate_bounds_the_error_of_integrated_flow(floor):
    truth_px_s = 12 * sample_random_trajectory(np.random.default_rng(2), 1500, 2, 0.7) + [8, 0]
    flows = estimate_mean_flows(simulate_windows(truth_px_s, floor))
    travel_px = np.cumsum([(f.u_px_s, f.v_px_s) for f in flows] - truth_px_s, axis=0) / 100
    error_px = travel_px - [(f.drift_u_px, f.drift_v_px) for f in flows]
    assert np.linalg.norm(error_px[100:] - error_px[100], axis=1).max() < 3


def test_estimator_rejects_counts_of_another_encoder():
    with pytest.raises(UserError, match="same model"):
        FlowEstimator(MODEL).step(SpikeWindow(0, 0, np.zeros((8, 16, 16), "u2")))


def test_simulation_imports_neither_torch_nor_ros():
    program = (
        "import sys; from speck_flow.cli.main import main; main(['sim', '--duration', '0.2']);"
        "sys.exit(any(name in sys.modules for name in ('torch', 'rclpy', 'samna')))"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
