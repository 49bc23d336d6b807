import os
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import ExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rosbags.interfaces import QosReliability
from rosbags.rosbag2 import Reader, StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from speck_flow.analysis.series_sources import read_flight_series
from speck_flow.flight_log import bag_writer
from speck_flow.flight_log.bag import CORRUPT_REGION_NOTE, TRUNCATION_NOTE, open_bag
from speck_flow.flight_log.bag_storage import find_bag_files, open_storage_file
from speck_flow.flight_log.bag_writer import PAGE_BYTES, BagWriter, Topic
from speck_flow.flight_log.wire_format import FORMAT_VERSION
from support.log_files import (
    ROOT,
    add_to_manifest,
    drop_topics,
    execute_sql,
    run_failing_command,
    run_json_command,
)
from support.waiting import wait_until

TOPIC = Topic("/numbers", "std_msgs/msg/String", "string data", reliable=False)
WRITER_COMMAND = [sys.executable, "-m", "support.endless_bag_writer"]
WRITER_ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "test")])}


def make_payload(index):
    return b"%08d" % index * 500


def count_intact_messages(path):
    """Assert that the bag at `path` holds an intact prefix of the messages; return its length."""
    with ExitStack() as stack:
        rows = list(open_storage_file(find_bag_files(path)[0], stack).read_rows([TOPIC.name]))
    assert rows == [(TOPIC.name, index, make_payload(index)) for index in range(len(rows))]
    return len(rows)


def write_bag(path, count):
    writer = BagWriter(path)
    for index in range(count):
        writer.write(TOPIC, index, make_payload(index))
    writer.close()
    assert not writer.error_message
    return path


def test_writer_uses_humble_compatible_version_storage_and_qos(tmp_path):
    path = write_bag(tmp_path / "a ?b#c%20" / "bag", 3)
    assert count_intact_messages(path) == 3
    path = path.parent.rename(tmp_path / "plain") / "bag"
    assert "version: 8" in (path / "metadata.yaml").read_text()
    with Reader(path) as reader:
        assert reader.message_count == 3
        assert reader.connections[0].ext.offered_qos_profiles[0].reliability == (
            QosReliability.BEST_EFFORT
        )


@pytest.fixture(scope="module")
def database_bytes(tmp_path_factory):
    return (write_bag(tmp_path_factory.mktemp("complete") / "bag", 1000) / "bag.db3").read_bytes()


@given(fraction=st.floats(0.2, 0.999))
def test_reader_returns_rows_before_any_truncation(database_bytes, tmp_path_factory, fraction):
    path = tmp_path_factory.getbasetemp() / "truncated.db3"
    path.write_bytes(kept := database_bytes[: int(fraction * len(database_bytes))])
    lost_bytes = len(database_bytes) - len(kept) + 2 * PAGE_BYTES
    assert count_intact_messages(path) >= 1000 - lost_bytes / len(make_payload(0))
    assert path.read_bytes() == kept


def test_writer_keeps_committed_messages_when_killed(tmp_path):
    file = tmp_path / "bag/bag.db3"
    command = [*WRITER_COMMAND, file.parent, str(10**9)]
    with subprocess.Popen(command, env=WRITER_ENVIRONMENT) as process:
        try:
            wait_until(
                lambda: (
                    process.poll() is not None or (file.exists() and file.stat().st_size > 1.5e6)
                ),
                timeout_s=120,
                description="the bag exceeds 1.5 MB",
            )
        finally:
            process.send_signal(signal.SIGKILL)
    assert count_intact_messages(file.parent) > 100


def test_writer_stops_without_raising_on_full_disk(tmp_path):
    command = [*WRITER_COMMAND, tmp_path / "bag", str(10**6)]
    result = subprocess.run(
        command, env=WRITER_ENVIRONMENT, capture_output=True, text=True, timeout=300
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert "stopped" in result.stdout
    assert count_intact_messages(tmp_path / "bag") > 0


def test_writer_does_not_block_on_stalled_disk(tmp_path, monkeypatch):
    disk_ready, original_open = threading.Event(), Writer.open
    monkeypatch.setattr(Writer, "open", lambda self: disk_ready.wait() and original_open(self))
    monkeypatch.setattr(bag_writer, "MAX_QUEUE_LENGTH", 50)
    writer = BagWriter(tmp_path / "bag")
    for index in range(200):
        writer.write(TOPIC, index, make_payload(index))
    assert "too slow" in writer.error_message
    disk_ready.set()
    writer.close()
    assert count_intact_messages(tmp_path / "bag") == 50


def test_truncated_log_is_reported(bag, capsys):
    complete = run_json_command(capsys, "replay", bag, "--controller-only")
    os.truncate(bag / "bag.db3", (bag / "bag.db3").stat().st_size * 3 // 4)
    (bag / "metadata.yaml").unlink()
    truncated = run_json_command(capsys, "replay", bag, "--controller-only")
    assert 0 < truncated["steps"] < complete["steps"]
    assert TRUNCATION_NOTE in truncated["notes"]
    assert TRUNCATION_NOTE not in complete["notes"]
    assert TRUNCATION_NOTE in read_flight_series(bag).notes


@pytest.mark.parametrize("fraction", [0.7, 0.9, 0.99])
def test_truncated_log_keeps_manifest_and_reference_flow(bag, capsys, fraction):
    complete = run_json_command(capsys, "compare", bag)
    os.truncate(bag / "bag.db3", int((bag / "bag.db3").stat().st_size * fraction))
    truncated = run_json_command(capsys, "compare", bag)
    # The time in control fills about half of the file, at its end. A partial page is lost too.
    assert 2 * fraction - 1.1 < truncated["samples"] / complete["samples"] <= 1
    assert TRUNCATION_NOTE in truncated["notes"]
    assert CORRUPT_REGION_NOTE not in truncated["notes"]


@pytest.mark.parametrize(
    "data", ["x''", "x'00010000ffffffff'", "substr(data, 1, 30)", "'text'", "7"]
)
def test_reader_skips_and_counts_undecodable_messages(bag, data):
    row_count = len(read_flight_series(bag).get_column("flow", "t_s"))
    execute_sql(bag, f"UPDATE messages SET data = {data} WHERE id IN (2, 13)")
    flight = read_flight_series(bag)
    assert len(flight.get_column("flow", "t_s")) == row_count - 1
    assert flight.notes == [
        "Skipped 1 undecodable message on speck/manifest.",
        "Skipped 1 undecodable message on speck/mean_flow.",
    ]


def test_reader_skips_message_with_corrupt_timestamp(bag):
    expected_span_s = read_flight_series(bag).recording_span_s
    with open_bag(bag) as opened:
        t_ns = [t_ns for _, t_ns, _ in opened.read_messages("speck/status")][300]
    corrupt_data = "CAST(substr(data, 1, 7) || x'70' || substr(data, 9) AS BLOB)"  # stamp.sec
    execute_sql(
        bag, f"UPDATE messages SET data = {corrupt_data} WHERE topic_id = 8 AND timestamp = {t_ns}"
    )
    flight = read_flight_series(bag)
    assert flight.recording_span_s == expected_span_s
    assert flight.notes == ["Skipped 1 undecodable message on speck/status."]


def test_reader_continues_after_corrupt_page(bag):
    def read_status_times_ns():
        with open_bag(bag) as opened:
            return [t_ns for _, t_ns, _ in opened.read_messages("speck/status")], opened.notes

    complete_ns, _ = read_status_times_ns()
    with (bag / "bag.db3").open("r+b") as file:
        file.seek(12 * PAGE_BYTES)
        file.write(bytes(PAGE_BYTES))
    remaining_ns, notes = read_status_times_ns()
    assert 0.9 * len(complete_ns) < len(remaining_ns) < len(complete_ns)
    assert remaining_ns[-1] == complete_ns[-1]
    assert notes == [CORRUPT_REGION_NOTE]


def test_reader_ignores_namespace_and_topic_version(bag, capsys):
    plain = run_json_command(capsys, "compare", bag)
    execute_sql(bag, "UPDATE topics SET name = '/a/b' || replace(name, 'cal_flow', 'cal_flow_v2')")
    for path in (bag, bag.parent, bag / "bag.db3"):
        assert run_json_command(capsys, "compare", path) == plain


def test_mcap_matches_sqlite_and_truncation_names_remedy(bag, tmp_path, capsys):
    database, types = sqlite3.connect(bag / "bag.db3"), get_typestore(Stores.ROS2_JAZZY)
    with Writer(tmp_path / "mcap", version=9, storage_plugin=StoragePlugin.MCAP) as writer:
        unused = {"msgdef": "string data", "rihs01": types.hash_rihs01("std_msgs/msg/String")}
        topics = database.execute("SELECT id, name, type FROM topics").fetchall()
        connections = {
            n: writer.add_connection(name, message_type, **unused)
            for n, name, message_type in topics
        }
        for index, t_ns, raw in database.execute("SELECT topic_id, timestamp, data FROM messages"):
            writer.write(connections[index], t_ns, raw)
    database.close()
    assert run_json_command(capsys, "compare", tmp_path / "mcap") == run_json_command(
        capsys, "compare", bag
    )
    mcap_path = find_bag_files(tmp_path / "mcap")[0]
    os.truncate(mcap_path, mcap_path.stat().st_size * 9 // 10)
    truncated = run_json_command(capsys, "compare", mcap_path)
    assert truncated["samples"] > 100
    assert TRUNCATION_NOTE in truncated["notes"]
    os.truncate(mcap_path, 5000)
    assert "mcap recover" in run_failing_command(capsys, "compare", tmp_path / "mcap")


@pytest.mark.parametrize("command", ["report", "compare", "replay"])
def test_commands_reject_invalid_log_in_one_line(bag, tmp_path, capsys, command):
    assert "there is no" in run_failing_command(capsys, command, tmp_path / "absent")
    run_failing_command(capsys, command, tmp_path)
    assert "end its name" in run_failing_command(capsys, command, bag, "--out", bag / "bag.db3")
    add_to_manifest(bag, version=FORMAT_VERSION + 1, node="controller")
    assert "upgrade speck_flow" in run_failing_command(capsys, command, bag)
    drop_topics(bag, "/speck/manifest")
    run_failing_command(capsys, command, bag)
    for size in (5000, 0):
        os.truncate(bag / "bag.db3", size)
        assert "copy it again" in run_failing_command(capsys, command, bag)
    assert not list(tmp_path.rglob("*.html"))
