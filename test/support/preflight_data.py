"""Ground truth for calibration tests, and writers of recordings, PX4 exports and PX4 logs."""

import struct
from dataclasses import replace
from functools import cache

import h5py
import numpy as np
from scipy.optimize import brentq

from speck_flow.core.signals import WINDOW_US, Events
from speck_flow.estimation.camera import CameraCalibration, predict_rotation_flow_rad_s
from speck_flow.flow.model import load_model
from speck_flow.flow.pipeline import FlowPipeline
from speck_flow.sim.rocking import Rocking, RockingMotion
from speck_flow.sim.scenario import Scenario

TOLERANCES = (2.0, 0.03, 0.003)  # yaw in degrees, relative focal length, delay in seconds
DRONE = Scenario(seed=2, floor="tiles", camera_yaw_deg=-120.0, camera_mirrored=True, focal_px=110.0)
HAND = RockingMotion()
SAFE_PX4_PARAMETERS = {
    "COM_OF_LOSS_T": float(np.float32(0.3)),
    "COM_RC_OVERRIDE": 3,
    "COM_OBL_RC_ACT": 0,
    "COM_RCL_EXCEPT": 0,
    "COM_RC_IN_MODE": 3,
    "RC_MAP_OFFB_SW": 6,
    "RC_MAP_KILL_SW": 7,
}


def make_lens_calibration(scenario, hand):
    """Return the calibration for exact flow. A delayed gyro gives a negative flow delay."""
    mounting = scenario.camera_yaw_deg, scenario.camera_mirrored, scenario.focal_px
    return CameraCalibration(*mounting, -hand.link_delay_s)


def fit_network_response(exact, flows):
    """Return the gain and lag in seconds of `flows` relative to `exact`, without using the gyro."""
    true, measured = (
        np.array([(f.u_px_s, f.v_px_s) for f in series[50:]]) for series in (exact, flows)
    )
    slope = np.gradient(true, WINDOW_US * 1e-6, axis=0)
    (gain, lead), *_ = np.linalg.lstsq(
        np.c_[true.ravel(), slope.ravel()], measured.ravel(), rcond=None
    )
    return gain, -lead / gain


def compute_effective_calibration(lens, gain, lag_s):
    """Return the calibration that cancels rotation for a network with `gain` and `lag_s`."""

    def compute_px_per_rad(focal_px):
        return focal_px * abs(predict_rotation_flow_rad_s((1, 0, 0), focal_px))

    focal_px = brentq(
        lambda f: compute_px_per_rad(f) - gain * compute_px_per_rad(lens.focal_px), 40, 600
    )
    return replace(lens, focal_px=focal_px, flow_delay_s=lens.flow_delay_s + lag_s)


def compute_calibration_errors(fitted, truth):
    assert fitted.camera_mirrored == truth.camera_mirrored
    return (
        (fitted.camera_yaw_deg - truth.camera_yaw_deg + 180) % 360 - 180,
        fitted.focal_px / truth.focal_px - 1,
        fitted.flow_delay_s - truth.flow_delay_s,
    )


def assert_within_tolerance(fitted, truth):
    np.testing.assert_array_less(np.abs(compute_calibration_errors(fitted, truth)), TOLERANCES)


def compute_network_flows(spans, model="default"):
    return [flow for _, flow in FlowPipeline(load_model(model)).read(spans)]


@cache
def simulate_rocking(floor="tiles", duration_s=8.0):
    """Return a rocking of `DRONE`, its events, and the default network's expected calibration."""
    rocking = Rocking(replace(DRONE, floor=floor), HAND, duration_s)
    spans = list(rocking.iter_spans())
    columns = zip(*(vars(events).values() for events, _, _ in spans), strict=True)
    truth = make_lens_calibration(DRONE, HAND)
    if floor != "blank":
        response = fit_network_response(rocking.compute_exact_flows(), compute_network_flows(spans))
        truth = compute_effective_calibration(truth, *response)
    return rocking, Events(*map(np.concatenate, columns)), truth


def write_recording(path, events, imu):
    """Write `events` and `imu` to `path` in the layout of `speck-flow record`."""
    with h5py.File(path, "w") as file:
        file.attrs["sensor_size"] = (128, 128)
        for name, column in zip("txyp", vars(events).values(), strict=True):
            file[f"events/{name}"] = column
        if imu:
            file["imu/t"], file["imu/gyro_rad_s"] = imu.t_us, imu.gyro_rad_s
    return path


def write_export(path, values):
    """Write `values` to `path` in the format of QGroundControl's developer guide."""
    rows = [
        f"1\t1\t{name}\t{value:.18f}\t9"
        if isinstance(value, float)
        else f"1\t1\t{name}\t{value}\t6"
        for name, value in values.items()
    ]
    header = [
        "# Onboard parameters for Vehicle 1",
        "#",
        "# Vehicle-Id Component-Id Name Value Type",
    ]
    path.write_text("\n".join([*header, *rows, ""]))
    return path


def write_log(
    path, parameters=SAFE_PX4_PARAMETERS, estimates=(), changed=None, topics=None, release=None
):
    """Write a ULog to `path`, per PX4's specification.

    `estimates` are (thrust, valid) pairs. `topics` maps "name:fields" to rows of floats at 10 Hz.
    `release` is the value of `ver_sw_release`.
    """
    formats = {key.partition(":")[::2]: rows for key, rows in (topics or {}).items()}

    def encode_record(type_name, body):
        return struct.pack("<HB", len(body), ord(type_name)) + body

    def encode_parameter(name, value):
        type_name, code = ("float", "<f") if isinstance(value, float) else ("int32_t", "<i")
        key = f"{type_name} {name}".encode()
        return encode_record("P", bytes([len(key)]) + key + struct.pack(code, value))

    parts = [
        b"ULog\x01\x12\x35\x01" + bytes(8),
        encode_record("B", bytes(40)),
        encode_record(
            "F", b"hover_thrust_estimate:uint64_t timestamp;float hover_thrust;bool valid;"
        ),
        *(
            encode_record("F", f"{name}:uint64_t timestamp;{fields};".encode())
            for name, fields in formats
        ),
        encode_record("I", b"\x17uint32_t ver_sw_release" + struct.pack("<I", release))
        if release
        else b"",
        *(encode_parameter(*item) for item in parameters.items()),
        encode_record("A", bytes(3) + b"hover_thrust_estimate"),
        *(
            encode_record("D", struct.pack("<HQf?", 0, 100_000 * index, *estimate))
            for index, estimate in enumerate(estimates, 1)
        ),
        *(encode_parameter(*item) for item in (changed or {}).items()),
    ]
    for topic_id, ((name, _), rows) in enumerate(formats.items(), 1):
        parts.append(encode_record("A", struct.pack("<BH", 0, topic_id) + name.encode()))
        for index, row in enumerate(rows, 1):
            body = struct.pack(f"<HQ{len(row)}f", topic_id, 100_000 * index, *row)
            parts.append(encode_record("D", body))
    path.write_bytes(b"".join(parts))
    return path
