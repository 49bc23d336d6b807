"""Motion capture, several flights in one bag, and exports."""

import csv
import json
import math
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

from speck_flow.analysis.comparison.trajectory_alignment import (
    ROTATION_BY_UP_AXIS,
    align_trajectory,
    fit_yaw_and_translation,
)
from speck_flow.analysis.comparison.trajectory_error import compare_trajectory, measure_errors
from speck_flow.analysis.flight_series import FlightSeries
from speck_flow.analysis.motion_capture import POSE_FIELDS, PX4_ODOMETRY_TYPE
from speck_flow.analysis.report.assessment import assess_flight
from speck_flow.analysis.series_sources import read_flight_series
from speck_flow.analysis.trajectory import Trajectory
from speck_flow.analysis.workflows import save_flight_outputs
from speck_flow.cli.main import main
from speck_flow.errors import UserError
from speck_flow.flight_log.bag import FALLBACK_DEFINITIONS, open_bag
from speck_flow.flight_log.manifest import Manifest
from support.log_files import drop_topics, run_failing_command, run_json_command

POSE_TYPE = "geometry_msgs/msg/PoseStamped"
TYPESTORE = get_typestore(Stores.ROS2_JAZZY)
TYPESTORE.register(get_types_from_msg(FALLBACK_DEFINITIONS[PX4_ODOMETRY_TYPE], PX4_ODOMETRY_TYPE))


def generate_trajectory(seed, t_s):
    rng = np.random.default_rng(seed)
    phases_rad = t_s[:, None] * rng.uniform(0.3, 4, 12) + rng.uniform(0, 7, 12)
    position_m = np.sin(phases_rad) @ rng.normal(0, [0.2, 0.2, 0.02], (12, 3))
    return Trajectory(t_s, position_m, np.full((len(t_s), 4), np.nan))


def create_zero_message(message_type):
    fields = {}
    for name, (node_type, detail) in TYPESTORE.fielddefs[message_type][1]:
        if node_type == Nodetype.NAME:
            fields[name] = create_zero_message(detail)
        elif node_type == Nodetype.ARRAY:
            (_, (element_type, _)), length = detail
            fields[name] = np.zeros(length, element_type)
        else:
            fields[name] = "" if detail[0] == "string" else 0
    return TYPESTORE.types[message_type](**fields)


def serialize_pose(message_type, stamp_us, position_m):
    message = create_zero_message(message_type)
    if message_type == PX4_ODOMETRY_TYPE:
        message.timestamp_sample, message.position = stamp_us, np.float32(position_m)
    else:
        message.header.stamp.sec, message.header.stamp.nanosec = divmod(stamp_us * 1000, 10**9)
        position = message
        for name in POSE_FIELDS[message_type][0].split("."):
            position = getattr(position, name)
        position.x, position.y, position.z = position_m
    return bytes(TYPESTORE.serialize_cdr(message, message_type))


def add_mocap_topic(bag, name, message_type=POSE_TYPE, up_axis="+z", lag_us=40_000, stamped=True):
    """Add the simulator's truth to `bag` in another frame, on another clock, with glitches."""
    with open_bag(bag) as opened:
        truth = [(t_ns, m.position_ned_m) for _, t_ns, m in opened.read_messages("sim/truth")]
    rotation = ROTATION_BY_UP_AXIS[up_axis].inv() * Rotation.from_euler("xz", [180, 70], True)
    with closing(sqlite3.connect(bag / "bag.db3")) as database, database:
        topic_id = database.execute(
            "INSERT INTO topics VALUES (NULL, ?, ?, 'cdr', '')", (name, message_type)
        ).lastrowid
        for index, (t_ns, position_ned_m) in enumerate(truth):
            position_m = rotation.apply(np.array(position_ned_m)) + np.array([3, -2, 0.5])
            if 400 <= index < 410:
                position_m = np.full(3, math.nan if index % 2 else 0.0)
            if index in (500, 501):
                position_m += 2
            stamp_us = (t_ns // 1000 + 1_700_000_000 * 10**6) * stamped
            raw = serialize_pose(message_type, stamp_us, position_m)
            database.execute(
                "INSERT INTO messages VALUES (NULL, ?, ?, ?)", (topic_id, t_ns + lag_us * 1000, raw)
            )


def interrupt_flight(bag):
    """Replace the state of 30 status messages in mid-flight, which leaves two takeovers."""
    with closing(sqlite3.connect(bag / "bag.db3")) as database, database:
        rows = database.execute(
            "SELECT messages.id, data FROM messages JOIN topics ON topics.id = topic_id "
            "WHERE name = '/speck/status' ORDER BY messages.id"
        ).fetchall()
        for row_id, raw in [row for row in rows if b"flying" in row[1]][200:230]:
            # Both strings take 8 bytes with their padding.
            raw = raw.replace(b"\7\0\0\0flying\0", b"\6\0\0\0ready\0\0")
            database.execute("UPDATE messages SET data = ? WHERE id = ?", (raw, row_id))


def read_csv_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@settings(max_examples=20)
@given(
    st.integers(0, 999),
    st.sampled_from(list(ROTATION_BY_UP_AXIS)),
    st.floats(-179, 179),
    st.floats(-1.5, 1.5) | st.floats(-1e4, 1e4),
    st.sampled_from([20, 120]),
)
def test_alignment_recovers_any_frame_yaw_and_lag(seed, up_axis, yaw_deg, lag_s, rate_hz):
    estimate = generate_trajectory(seed, np.arange(0, 12, 0.01))
    reference = generate_trajectory(seed, np.arange(-4, 15, 1 / rate_hz))
    noise_m = np.random.default_rng(seed).normal(0, 0.0005, reference.position_m.shape)
    rotation = ROTATION_BY_UP_AXIS[up_axis].inv() * Rotation.from_euler("z", -yaw_deg, True)
    reference = reference.transform(rotation, noise_m + 5).shift_time(lag_s)
    alignment = align_trajectory(estimate, reference, "+z")
    assert alignment.up_axis == up_axis
    assert alignment.yaw_deg == pytest.approx(yaw_deg, abs=0.3)
    assert alignment.lag_s == pytest.approx(lag_s, abs=0.003)
    assert alignment.error_m < 0.005


def test_errors_match_closed_form_for_scale_error():
    t_s = np.arange(1001) * 0.01
    reference = Trajectory(t_s, np.outer(t_s, [1, 0, 0]), np.full((1001, 4), np.nan))
    estimate = replace(reference, position_m=1.1 * reference.position_m)
    alignment = fit_yaw_and_translation(estimate, reference, "+z", 0.0)
    result = measure_errors("pose", estimate, alignment, []).to_dict()
    assert result["ate"]["rmse_m"] == pytest.approx(1 / math.sqrt(12), rel=0.002)
    assert result["ate"]["max_m"] == pytest.approx(0.5)
    assert result["ate_vertical"]["max_m"] == pytest.approx(0)
    assert result["rpe"]["rmse_m"] == pytest.approx(0.1)
    assert (result["final_drift_m"], result["path_length_m"]) == pytest.approx((1, 10))


def test_alignment_fits_no_lag_to_uncorrelated_motion_and_excludes_gaps():
    t_s = np.arange(0, 20, 0.01)
    estimate = generate_trajectory(0, t_s)
    stationary = replace(estimate, position_m=np.random.default_rng(0).normal(1, 1e-3, (2000, 3)))
    assert align_trajectory(estimate, stationary, "+z").lag_s is None
    with pytest.raises(UserError, match="does not overlap"):
        align_trajectory(estimate, stationary.shift_time(100), "+z")
    alignment = align_trajectory(estimate, estimate[abs(t_s - 10) > 2.5], "+z")
    result = measure_errors("pose", estimate, alignment, [])
    assert result.statistics["ate"].max_m < 0.002
    assert result.notes == ["pose covers only 75 % of the flight."]


@pytest.mark.parametrize(
    ("message_type", "up_axis", "lag_us", "stamped"),
    [
        (POSE_TYPE, "+z", 40_000, True),
        ("geometry_msgs/msg/PoseWithCovarianceStamped", "-z", 40_000, False),
        ("geometry_msgs/msg/TransformStamped", "+y", 3_600_000_000, True),
        ("nav_msgs/msg/Odometry", "+z", -2_500_000, True),
        (PX4_ODOMETRY_TYPE, "-z", 0, True),
    ],
)
def test_compare_scores_mocap_like_truth(bag, capsys, message_type, up_axis, lag_us, stamped):
    expected = compare_trajectory(read_flight_series(bag)).to_dict()
    add_mocap_topic(bag, "/mocap/pose", message_type, up_axis, lag_us, stamped)
    drop_topics(bag, "/sim/truth", "/fmu/out/vehicle_optical_flow")
    result = run_json_command(capsys, "compare", bag)["trajectory"]
    assert (result["topic"], result["up_axis"]) == ("mocap/pose", up_axis)
    assert result["lag_s"] == pytest.approx(lag_us * 1e-6, abs=0.03)
    assert "Outliers dropped from mocap/pose: 2." in result["notes"]
    for key in ("ate", "rpe"):
        assert result[key]["rmse_m"] == pytest.approx(expected[key]["rmse_m"], abs=0.005)


def test_compare_selects_mocap_topic_only_if_unambiguous(bag, capsys):
    add_mocap_topic(bag, "/fmu/out/vehicle_odometry", PX4_ODOMETRY_TYPE, "-z")
    add_mocap_topic(bag, "/speck/odom", "nav_msgs/msg/Odometry")
    assert run_json_command(capsys, "compare", bag)["trajectory"] is None
    for name in ("/a/pose", "/b/pose"):
        add_mocap_topic(bag, name)
    assert "(a/pose, b/pose)" in run_json_command(capsys, "compare", bag)["notes"][-1]
    for name in ("/b/pose", "fmu/out/vehicle_odometry"):
        result = run_json_command(capsys, "compare", bag, "--mocap", name)
        assert result["trajectory"]["topic"] == name.lstrip("/")
    assert "one of: a/pose" in run_failing_command(capsys, "compare", bag, "--mocap", "absent")


def test_each_takeover_is_compared_reported_and_exported(bag, tmp_path, capsys):
    add_mocap_topic(bag, "/mocap/pose")
    interrupt_flight(bag)
    flights = run_json_command(capsys, "compare", bag)["flights"]
    assert [flight["flight"] for flight in flights] == [1, 2]
    assert flights[0]["trajectory"]["samples"] == 200
    assert run_json_command(capsys, "compare", bag, "--flight", 2)["flights"] == flights[1:]
    assert "give 1 to 2" in run_failing_command(capsys, "report", bag, "--flight", 3)

    assert main(["report", str(bag), "--export", str(tmp_path / "data")]) == 0
    page = (bag.parent / "report-flight2.html").read_text()
    assert "flight 2 of 2" in page
    assert 'id="trajectory"' in page
    for directory, flight in zip(("data", "data/flight2"), flights, strict=True):
        metrics = json.loads((tmp_path / directory / "metrics.json").read_text())
        assert metrics["trajectory"] == flight["trajectory"]
        states = [row["state"] for row in read_csv_rows(tmp_path / directory / "status.csv")]
        assert states.count("flying") + states.count("handing_back") == len(
            np.loadtxt(tmp_path / directory / "estimate.tum")
        )


def test_flights_have_own_outcome_origin_and_faults():
    recording = FlightSeries(Manifest())
    stationary = dict.fromkeys(("forward_m", "right_m", "forward_m_s", "right_m_s", "height_m"), 0)
    rows = [
        *(("ready", "", ""), ("flying", "", ""), ("handed_back", "pilot_took_over", "")),
        *(("flying", "", "range_rejected"), ("handing_back", "mission_complete", "")),
        *(("flying", "", ""), ("flying", "", "")),
    ]
    for second, row in enumerate(rows):
        fields = dict(zip(("state", "reason", "fault"), row, strict=True))
        recording.add_row("status", second * 10**6, fields | stationary)
    flights = recording.split_flights()
    assessments = [assess_flight(flight) for flight in flights]
    assert [flight.origin_us for flight in flights] == [10**6, 3 * 10**6, 5 * 10**6]
    assert [a.outcome for a in assessments] == ["handed_back", "completed", "unfinished"]
    assert ["range_rejected" in a.detail for a in assessments] == [False, True, False]


def test_outputs_round_trip_and_never_replace_other_files(bag, tmp_path, capsys):
    flight, directory = read_flight_series(bag), tmp_path / "new/flight"
    status = {name: flight.get_column("status", name)[-1] for name in flight.list_columns("status")}
    flight.add_row("status", status.pop("now_us") + 1, status | {"height_source": "=1+1"})
    save_flight_outputs(flight, directory)
    assert json.loads((directory / "summary.json").read_text()) == flight.manifest.summary
    assert read_csv_rows(directory / "data/status.csv")[-1]["height_source"] == "'=1+1"
    exported_px_s = [
        float(row["u_px_s"]) for row in read_csv_rows(directory / "data/mean_flow.csv")
    ]
    np.testing.assert_array_equal(exported_px_s, flight.get_column("flow", "u_px_s"))

    estimate, reference = (
        np.loadtxt(directory / f"data/{n}.tum") for n in ("estimate", "reference")
    )
    reference = reference[np.searchsorted(reference[:, 0], estimate[:, 0] - 0.005)]
    assert abs(estimate[:, 1:4] - reference[:, 1:4]).max() < 0.1
    rotations = Rotation.from_quat(estimate[:, 4:]).inv() * Rotation.from_quat(reference[:, 4:])
    assert np.degrees(rotations.magnitude()).max() < 5

    with pytest.raises(UserError, match="already contains a flight"):
        save_flight_outputs(flight, directory)
    for option, name, target in (("--export", "status.csv", ""), ("--out", "a.html", "a.html")):
        (tmp_path / name).write_text("user data")
        assert name in run_failing_command(capsys, "report", bag, option, tmp_path / target)
        assert (tmp_path / name).read_text() == "user data"


def test_assessment_gives_remedy_for_flight_that_never_started():
    summary = {"outcome": "never_started", "reason": "too_low", "duration_s": 0.0}
    flight = FlightSeries(Manifest(summary=summary))
    flight.add_row("status", 0, {"state": "not_ready", "reason": "too_low"})
    assessment = assess_flight(flight)
    assert assessment.outcome == "never_started"
    assert "min_height_m" in assessment.detail
