"""Sample flight logs, functions that modify them, and wrappers for the command line."""

import json
import lzma
import sqlite3
import struct
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path

import pytest

from speck_flow.cli.main import main
from speck_flow.ros.support.isolation import create_isolated_environment

ROOT = Path(__file__).parents[2]
SAMPLE_DIRECTORY = ROOT / "test/samples"

# Stored logs in format version 1, which every release must read. Never record them again.
# A short simulated square. It has no events, few flow fields, and only PX4's flow sensor topic.
SQUARE_SAMPLE = "log_version_1.db3.xz"
# A 1 s simulated hover recorded by commit ea606ea, reduced likewise but with all spikes.
HOVER_SAMPLE = "log_ea606ea.db3.xz"

needs_launch = pytest.mark.skipif(not find_spec("launch_ros"), reason="needs ROS 2's launch tools")


@contextmanager
def isolate_ros(monkeypatch, directory, **parameters):
    """Initialize rclpy on loopback with the node `parameters`, logging to `directory`."""
    import rclpy

    for name, value in (create_isolated_environment() | {"ROS_LOG_DIR": str(directory)}).items():
        monkeypatch.setenv(name, value)
    arguments = [
        argument for name, value in parameters.items() for argument in ("-p", f"{name}:={value}")
    ]
    rclpy.init(args=["--ros-args", *arguments])
    try:
        yield
    finally:
        rclpy.shutdown()


def extract_sample_bag(directory, sample=SQUARE_SAMPLE):
    """Decompress `sample` into `directory`/bag and return that path."""
    (bag := directory / "bag").mkdir(parents=True)
    (bag / "bag.db3").write_bytes(lzma.decompress((SAMPLE_DIRECTORY / sample).read_bytes()))
    (bag / "metadata.yaml").touch()
    return bag


def execute_sql(bag, script):
    with closing(sqlite3.connect(bag / "bag.db3")) as database:
        database.executescript(script)


def drop_topics(bag, *names):
    for name in names:
        execute_sql(bag, f"DELETE FROM topics WHERE name = '{name}'")


def add_to_manifest(bag, **part):
    text = json.dumps({"format": "speck_flow.log", "version": 1, **part}).encode() + b"\0"
    raw = b"\0\1\0\0" + struct.pack("<I", len(text)) + text
    execute_sql(
        bag,
        "INSERT INTO messages (topic_id, timestamp, data) "
        f"SELECT id, 0, x'{raw.hex()}' FROM topics WHERE name = '/speck/manifest'",
    )


def run_json_command(capsys, *arguments):
    """Run a command with --json, assert that it succeeds, and return its parsed output."""
    capsys.readouterr()
    assert main([*map(str, arguments), "--json"]) == 0, capsys.readouterr().err
    return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)


def run_failing_command(capsys, *arguments):
    """Run a command, assert that it fails with one line on stderr, and return that line."""
    capsys.readouterr()
    assert main(list(map(str, arguments))) == 1
    output = capsys.readouterr()
    assert not output.out
    assert output.err.count("\n") == 1
    return output.err


def write_ulog(path, samples, topic="vehicle_optical_flow"):
    def pack_record(record_type, body):
        return struct.pack("<Hc", len(body), record_type) + body

    layout = (
        f"{topic}:uint64_t timestamp;uint64_t timestamp_sample;uint32_t integration_timespan_us;"
        "float[2] pixel_flow;uint8_t quality;float distance_m;"
    )
    rows = (struct.pack("<HQQIffBf", 0, r.t_us, *vars(r).values()) for r in samples)
    path.write_bytes(
        b"ULog\x01\x12\x35\x01"
        + bytes(8)
        + pack_record(b"F", layout.encode())
        + pack_record(b"A", bytes(3) + topic.encode())
        + b"".join(pack_record(b"D", row) for row in rows)
    )
    return path
