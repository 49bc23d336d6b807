"""Builds the `ros2 bag record` command, using only options common to Humble and Jazzy."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from speck_flow.errors import UserError
from speck_flow.interfaces import px4, topics
from speck_flow.ros.launch.plan import Graph
from speck_flow.ros.support.playback import is_command_topic
from speck_flow.ros.support.settings import ROS_NAME

# The dense flow and the flow image are omitted: a subscriber would make the estimator compute them.
LATCHED_TOPICS = (
    *(topics.MANIFEST, topics.SPIKES, topics.FLOW, topics.MEAN_FLOW, topics.STATUS, topics.STEPS),
    *(topics.EVENTS, topics.SPECK_BODY_FLOW, topics.REFERENCE_FLOW),
)
# Commands are omitted, so that `ros2 bag play` cannot send them again. `topics.STEPS` logs them.
VOLATILE_TOPICS = (topics.TRUTH, "fmu/out/.+")


def resolve_bag_path(bag_argument: str, namespace: str = "") -> Path:
    """Return the absolute path for a new bag: `bag_argument`, or one in flights/ by `namespace`."""
    name = f"{datetime.now():%Y%m%d-%H%M%S}{namespace.rstrip('/').replace('/', '-')}"
    default = Path("flights", name, "bag")
    path = (Path(bag_argument).expanduser() if bag_argument else default).resolve()
    if path.exists():
        raise UserError(f"{path} exists", "give bag:= a new directory")
    return path


def enable_recorder_wait(graph: Graph) -> Graph:
    """Return `graph` with a reader that publishes only after rosbag2 has subscribed."""
    reader = graph.nodes["speck_reader"] | {"await_recorder": True}
    return replace(graph, nodes=graph.nodes | {"speck_reader": reader})


def parse_extra_topics(text: str) -> list[str]:
    """Return the topic names in `text`, which are separated by commas or spaces."""
    names = text.replace(",", " ").split()
    for name in names:
        if not re.fullmatch(ROS_NAME, name, re.ASCII):
            raise UserError(f"record_topics has {name!r}", "give topic names, such as /mocap/pose")
        if is_command_topic(name):
            raise UserError(
                f"playing a bag with {name} could command a vehicle",
                f"remove it from record_topics; {topics.STEPS} logs the commands",
            )
    return names


def build_record_command(
    namespace: str, bag: Path, directory: Path, extra_topics: Sequence[str] = ()
) -> list[str]:
    """Return the command line that records one vehicle's topics.

    Args:
        namespace: The vehicle's ROS namespace.
        bag: The bag directory to create.
        directory: Where to write the file of QoS overrides.
        extra_topics: Further topics to record. A relative name is resolved in `namespace`.
    """
    prefix = namespace.rstrip("/") + "/"
    px4_topics = [name for name in px4.list_topic_names() if not is_command_topic(name)]
    # A reliable subscription does not match PX4's best-effort publishers, and rosbag2's default
    # depth of 10 buffers only 0.1 s.
    policies = {
        **dict.fromkeys(LATCHED_TOPICS, ("reliable", "transient_local")),
        **dict.fromkeys(px4_topics, ("best_effort", "volatile")),
    }
    history = {"history": "keep_last", "depth": topics.RECORDER_QUEUE_DEPTH}
    overrides = {
        prefix + topic: history | {"reliability": reliability, "durability": durability}
        for topic, (reliability, durability) in policies.items()
    }
    (overrides_path := directory / "qos_overrides.yaml").write_text(json.dumps(overrides, indent=1))
    topic_pattern = "|".join((*LATCHED_TOPICS, *VOLATILE_TOPICS))
    absolute_topics = "|".join(
        name if name.startswith("/") else prefix + name for name in ("/diagnostics", *extra_topics)
    )
    return [
        *("ros2", "bag", "record", "--output", str(bag)),
        *("--storage", "sqlite3", "--storage-preset-profile", "resilient"),  # a write-ahead log
        *("--qos-profile-overrides-path", str(overrides_path)),
        *("--regex", f"^({prefix}({topic_pattern})|{absolute_topics})$"),
    ]
