"""A fake of Humble's `ros2 bag record`, after its source: a write-ahead log, no definitions."""

import argparse
import re
import sqlite3
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import rclpy
import yaml
from rclpy import qos
from rclpy.executors import ExternalShutdownException

SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = OFF;
CREATE TABLE topics(id INTEGER PRIMARY KEY, name TEXT, type TEXT);
CREATE TABLE messages(id INTEGER PRIMARY KEY, topic_id INTEGER, timestamp INTEGER, data BLOB);
"""

parser = argparse.ArgumentParser()
parser.add_argument("--output", type=Path)
parser.add_argument("--storage", choices=["sqlite3"])
parser.add_argument("--storage-preset-profile", choices=["resilient"])
parser.add_argument("--qos-profile-overrides-path", type=Path)
parser.add_argument("--regex")
args = parser.parse_args()
overrides = yaml.safe_load(args.qos_profile_overrides_path.read_text())
args.output.mkdir(parents=True)
database = sqlite3.connect(args.output / f"{args.output.name}_0.db3", isolation_level=None)
database.executescript(SCHEMA)
rclpy.init(args=[])
node = rclpy.create_node("rosbag2_recorder")
recorded_topics = set()


def build_qos_profile(topic):
    if not (policies := overrides.get(topic)):
        return qos.qos_profile_sensor_data
    return qos.QoSProfile(
        history=qos.HistoryPolicy.get_from_short_key(policies["history"]),
        depth=policies["depth"],
        reliability=qos.ReliabilityPolicy.get_from_short_key(policies["reliability"]),
        durability=qos.DurabilityPolicy.get_from_short_key(policies["durability"]),
    )


def record_topic(topic, type_name):
    topic_id = database.execute(
        "INSERT INTO topics VALUES (NULL, ?, ?)", (topic, type_name)
    ).lastrowid

    def on_message(raw):
        row = topic_id, node.get_clock().now().nanoseconds, raw
        database.execute("INSERT INTO messages VALUES (NULL, ?, ?, ?)", row)

    package, _, class_name = type_name.split("/")
    message_type = getattr(import_module(f"{package}.msg"), class_name)
    node.create_subscription(message_type, topic, on_message, build_qos_profile(topic), raw=True)


def find_new_topics():
    for topic, (type_name, *_) in node.get_topic_names_and_types():
        if (
            topic not in recorded_topics
            and re.search(args.regex, topic)
            and node.count_publishers(topic)
        ):
            recorded_topics.add(topic)
            record_topic(topic, type_name)


node.create_timer(0.1, find_new_topics)
print("listening", flush=True)
with suppress(KeyboardInterrupt, ExternalShutdownException):
    rclpy.spin(node)
