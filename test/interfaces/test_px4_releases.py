import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from speck_flow.core import telemetry
from speck_flow.core.settings import read_yaml
from speck_flow.core.telemetry import Command, Mode, Setpoint
from speck_flow.interfaces import px4

LAYOUTS = read_yaml(Path(__file__).with_name("px4_layouts.yaml"))
RELEASES = ["1.14", "1.15", "1.16", "1.17", "1.18"]


def create_message_class(layout):
    """Return a fake message class with exactly the fields of `layout`."""
    sizes = dict(field.rstrip("]").partition("[")[::2] for field in layout["fields"].split())

    class Message:
        __slots__ = tuple(sizes)
        MESSAGE_VERSION = layout["version"]

        def __init__(self, **fields):
            zeros = {name: [0] * int(size) if size else 0 for name, size in sizes.items()}
            for name, value in (zeros | fields).items():
                setattr(self, name, np.reshape(value, int(sizes[name])) if sizes[name] else value)

    return Message


def create_px4_msgs(release):
    return SimpleNamespace(
        **{
            name: create_message_class(layout)
            for name, layouts in LAYOUTS.items()
            for layout in layouts
            if release in layout["releases"]
        }
    )


@pytest.mark.parametrize(
    ("release", "suffixed"),
    [
        ("1.14", []),
        ("1.15", []),
        ("1.16", ["status_v1"]),
        ("1.17", ["local_position_v1", "status_v1", "attitude_setpoint_v1"]),
        ("1.18", ["local_position_v1", "status_v4", "attitude_setpoint_v1"]),
    ],
)
def test_topics_have_version_suffix_of_release(release, suffixed):
    entries = [*px4.TELEMETRY.values(), *px4.COMMANDS.values()]
    topics = [
        px4.resolve_versioned_endpoint(create_px4_msgs(release), entry)[1] for entry in entries
    ]
    assert [t.partition("vehicle_")[2] for t in topics if t[-1].isdigit()] == suffixed


@pytest.mark.parametrize("release", RELEASES)
def test_telemetry_round_trips_in_every_release(release):
    for sample in (
        telemetry.Attitude(5, (0.6, 0.0, 0.0, 0.8), 3, (0.8, 0.0, 0.0, 0.6)),
        telemetry.Gyro(5, (0.1, 0.2, 0.3), (0.5, -0.25, -9.75)),
        telemetry.LocalPosition(-1.0, 0.2, 1.1, 3 + 4j, t_us=5),
        telemetry.Status(True, Mode.OFFBOARD, failsafe=True),
        telemetry.ControlMode(True),
        telemetry.Range(1.5, 5),
        telemetry.HoverThrust(0.4),
    ):
        message_class, _ = px4.resolve_versioned_endpoint(
            create_px4_msgs(release), px4.TELEMETRY[type(sample)]
        )
        assert (
            px4.to_telemetry(type(sample), message_class(**px4.encode_telemetry(sample, 5)))
            == sample
        )


@pytest.mark.parametrize("release", RELEASES)
def test_invalid_fields_decode_as_nan(release):
    local = create_px4_msgs(release).VehicleLocalPosition(z=1.0, vz=1.0, dist_bottom=1.0, x=1.0)
    values = list(vars(px4.to_telemetry(telemetry.LocalPosition, local)).values())[:4]
    assert all(math.isnan(abs(value)) for value in values)
    forward = create_px4_msgs(release).DistanceSensor(current_distance=1.0, max_distance=9.0)
    assert px4.to_telemetry(telemetry.Range, forward) is None


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize(
    ("mode", "numbers"),
    [(Mode.POSITION, (1, 3, 0)), (Mode.ALTITUDE, (1, 2, 0)), (Mode.LAND, (1, 4, 6))],
)
def test_commands_match_px4_interface(release, mode, numbers):
    command = Command(True, Setpoint((0.6, 0.0, 0.0, 0.8), 0.4), mode)
    sent = {
        key: px4.resolve_versioned_endpoint(create_px4_msgs(release), px4.COMMANDS[key])[0](
            **fields
        )
        for key, fields in px4.encode_command(command, system_id=7).items()
    }
    assert [message.timestamp for message in sent.values()] == [0, 0, 0]
    assert sent["setpoint"].q_d.tolist() == [0.6, 0, 0, 0.8]
    assert sent["setpoint"].thrust_body.tolist() == [0, 0, -0.4]
    heartbeat, request = sent["heartbeat"], sent["mode_request"]
    assert heartbeat.attitude and not (
        heartbeat.position or heartbeat.velocity or heartbeat.acceleration
    )
    assert (request.command, request.target_system) == (176, 7)
    assert (request.param1, request.param2, request.param3) == numbers


def test_fake_px4_msgs_matches_1_17_and_is_ignored_by_colcon():
    directory = Path(__file__).parents[2] / "tools/minimal_px4_msgs"
    assert (directory / "COLCON_IGNORE").exists()
    for name, message_class in vars(create_px4_msgs("1.17")).items():
        lines = (directory / f"msg/{name}.msg").read_text().splitlines()
        assert (
            tuple(line.split()[1] for line in lines if line and "=" not in line)
            == message_class.__slots__
        )


@pytest.mark.parametrize("message_type", px4.FIELD_DEFAULTS)
def test_field_defaults_match_message_layouts(message_type):
    message = getattr(create_px4_msgs("1.17"), message_type)()
    for name, default in px4.FIELD_DEFAULTS[message_type].items():
        assert np.array_equal(getattr(message, name), default), name
