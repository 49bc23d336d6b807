import json

import pytest

from speck_flow.cli.main import main
from speck_flow.control.settings import MissionSettings
from speck_flow.core.telemetry import Command, Mode, Setpoint
from speck_flow.flow.model import load_model
from speck_flow.parameters import read_parameters
from speck_flow.sim.closed_loop import fly
from speck_flow.sim.flight_evaluator import FlightEvaluator, compute_distance_to_path_m
from speck_flow.sim.monte_carlo import build_flight_config, build_scenario, fly_one
from speck_flow.sim.scenario import Scenario
from speck_flow.sim.world import World

PAPER_GAINS = {"plain_kp_rad": 0.025, "plain_ki_rad_s": 0.01}


def make_parameters(controller, **scenario):
    parameters = read_parameters(None)
    return parameters | {"controller": parameters["controller"] | controller, "simulator": scenario}


def simulate_flight(controller, **scenario):
    return fly_one(make_parameters(controller, **scenario))


@pytest.mark.parametrize("seed", range(4))
def test_hover_holds_position_on_each_floor(seed):
    summary = simulate_flight({"duration_s": 10}, seed=seed)
    assert summary.outcome == "completed"
    assert summary.max_excursion_m < 0.1
    assert summary.height_rms_m < 0.05


def test_velocity_law_has_under_half_the_excursion_of_plain_law():
    velocity, plain = (
        simulate_flight({"duration_s": 12, "law": law} | PAPER_GAINS)
        for law in ("velocity", "plain")
    )
    assert velocity.max_excursion_m < plain.max_excursion_m / 2


@pytest.mark.parametrize("speed_m_s", [0.5, 2.0])
def test_forward_mission_holds_speed(speed_m_s):
    summary = simulate_flight(
        {"mission": "forward", "speed_m_s": speed_m_s, "duration_s": 12}, seed=1
    )
    assert summary.outcome == "completed"
    assert summary.mean_speed_m_s == pytest.approx(speed_m_s, rel=0.05)


def test_square_mission_visits_corners_clockwise_and_returns():
    statuses = []
    parameters = make_parameters({"mission": "square", "duration_s": 21}, seed=2)
    summary = fly_one(parameters, watch=lambda truth, flow, status: statuses.append(status))
    positions_m = [complex(s.forward_m, s.right_m) for s in statuses if s.state == "flying"]
    corners_m = 0.5 + 0.5j, -0.5 + 0.5j, -0.5 - 0.5j, 0.5 - 0.5j
    visits = [next(i for i, p in enumerate(positions_m) if abs(p - c) < 0.15) for c in corners_m]
    assert visits == sorted(visits)
    assert summary.max_excursion_m < 0.2 and abs(positions_m[-1]) < 0.15


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("yaw_deg", [0, 90, 180, 270, 37])
def test_forward_mission_completes_with_any_mounting(yaw_deg, mirrored):
    mission = {"mission": "forward", "duration_s": 3}
    summary = simulate_flight(mission, camera_yaw_deg=yaw_deg, camera_mirrored=mirrored)
    assert summary.outcome == "completed"
    assert summary.max_excursion_m < 0.15
    assert summary.mean_speed_m_s == pytest.approx(0.5, rel=0.3)


@pytest.mark.parametrize(
    "truth", [{"camera_yaw_deg": 180}, {"camera_yaw_deg": 90}, {"camera_mirrored": True}], ids=str
)
def test_incorrect_calibration_is_named_before_takeover(truth):
    summary = fly(
        load_model(),
        build_flight_config(make_parameters({})),
        build_scenario(make_parameters({}, **truth)),
    )
    assert (summary.outcome, summary.reason) == (
        "never_started",
        "never_ready: flow_contradicts_gyro",
    )


def test_late_window_after_stall_does_not_cancel_hand_back():
    summary = simulate_flight({}, fault="chip-stall", fault_s=2.0, delay_s=0.1)
    assert (summary.outcome, summary.reason) == ("handed_back", "flow_stale")
    assert summary.duration_s > 2.6  # the first burst comes after 0.6 s


@pytest.mark.parametrize("firmware", ["stock", "custom"])
def test_flight_completes_without_range(firmware):
    summary = simulate_flight({"duration_s": 6}, fault="range-lost", fault_s=2.0, firmware=firmware)
    assert summary.outcome == "completed"
    assert summary.max_height_error_m < 0.2


def test_divergence_height_source_holds_height():
    summary = simulate_flight(
        {"duration_s": 15, "height_source": "divergence", "start_height_m": 1.3}
    )
    assert summary.outcome == "completed"
    assert summary.max_height_error_m < 0.15


@pytest.mark.parametrize("error", [-0.1, 0.1])
@pytest.mark.parametrize("hover_thrust", [0.2, 0.7])
def test_takeover_holds_height_for_any_hover_thrust(hover_thrust, error):
    summary = simulate_flight(
        {"duration_s": 4}, hover_thrust=hover_thrust, stated_thrust_error=error
    )
    assert summary.outcome == "completed"
    assert summary.max_height_error_m < 0.2


def test_calm_air_raises_no_floor_blank_fault():
    assert simulate_flight({"duration_s": 10}, gust_m_s2=0.0, floor="stains").outcome == "completed"


def test_autopilot_requires_heartbeat_for_offboard():
    world = World(Scenario())
    for _ in range(250):
        world.step()
    assert world.autopilot.takeover_us is None  # refused without a heartbeat
    while world.autopilot.mode is not Mode.OFFBOARD:
        world.receive(Command(heartbeat=True))
        world.step()
    for _ in range(25):
        world.step()
    assert world.autopilot.mode is Mode.OFFBOARD
    for _ in range(10):
        world.step()
    assert world.autopilot.mode is Mode.ALTITUDE


def test_evaluator_reports_crash_from_persistent_setpoint():
    world, evaluator, summary = World(Scenario()), FlightEvaluator(MissionSettings()), None
    while not summary:
        tick = world.step()
        idle = Setpoint(tick.truth.q, 0.1) if tick.t_us == world.autopilot.takeover_us else None
        world.receive(Command(True, idle))
        summary = evaluator.evaluate_simulator_step(tick.truth, world, "")
    assert (summary.outcome, summary.reason) == ("crashed", "floor_contact")


def test_distance_to_path_uses_nearest_segment():
    corners = [0j, 2 + 0j, 2 + 0j, 2 + 2j]
    assert [compute_distance_to_path_m(p, corners) for p in (1 - 1j, -3, 2.5 + 1j)] == [1, 3, 0.5]


def test_sim_command_prints_json_and_is_deterministic_per_seed(capsys):
    def run_sim(seed):
        assert main(["sim", "--mission", "hover", "--duration", "1", "--seed", seed, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    first = run_sim("4")
    assert first == run_sim("4") != run_sim("8")
    expected_keys = "outcome reason max_excursion_m mean_drift_m_s height_rms_m mean_speed_m_s"
    assert set(expected_keys.split()) <= set(first)


def test_sim_command_randomizes_multiple_flights(capsys):
    assert main(["sim", "--flights", "2", "--duration", "1", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["completed"] == 2
    assert result["each"][0]["height_m"] != result["each"][1]["height_m"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--duration", "-1"], "duration_s is -1"),
        (["--duration", "nan"], "give a number"),
        (["--duration", "1e9"], "to 7200"),
        (["--mission", "loop"], "one of: hover"),
        (["--fault", "gremlins"], "chip-unplugged"),
        (["--seed", "-1"], "seed is -1"),
        (["--params", "absent.yaml"], "absent.yaml"),
    ],
)
def test_sim_command_reports_invalid_arguments_in_one_line(capsys, arguments, cause):
    assert main(["sim", *arguments, "--json"]) == 1
    captured = capsys.readouterr()
    assert captured.out == "" and len(captured.err.splitlines()) == 1 and cause in captured.err


def test_plain_law_hovers_with_its_default_gains():
    summary = simulate_flight({"duration_s": 10, "law": "plain"})
    assert summary.outcome == "completed" and summary.max_excursion_m < 0.3


@pytest.mark.parametrize(
    ("scenario", "max_excursion_m"),
    [
        ({"height_m": 0.3, "seed": 2}, 0.1),
        ({"wind_m_s": 4.0, "gust_m_s2": 0.6}, 0.25),
        ({"imu": "sih"}, 0.25),
        ({"imu": "no_accelerometer"}, 0.2),
        ({"tilt_lag_s": 0.08, "delay_s": 0.06}, 0.1),
        ({"tilt_lag_s": 0.3, "delay_s": 0.06, "height_m": 6.0}, 0.5),
    ],
    ids=str,
)
def test_hover_holds_position_in_hard_conditions(scenario, max_excursion_m):
    summary = simulate_flight({"duration_s": 6, "ceiling_m": 8}, **scenario)
    assert summary.outcome == "completed" and summary.max_excursion_m < max_excursion_m


def test_sim_command_applies_assignments_and_writes_outputs(tmp_path, capsys):
    arguments = ["--set", "duration_s=1", "--set", "wind_m_s=2", "--out", str(tmp_path / "out")]
    assert main(["sim", *arguments, "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert 1 <= summary["duration_s"] < 2
    assert json.loads((tmp_path / "out/summary.json").read_text()) == summary
    assert main(["sim", "--set", "breeze=2"]) == 1
    assert "wind_m_s" in capsys.readouterr().err
