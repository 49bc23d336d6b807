"""Builds a `FlightSeries` from a bag or from an in-process simulation."""

from collections import deque
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.ndimage import median_filter
from tqdm import tqdm

from speck_flow.analysis.flight_series import FlightSeries
from speck_flow.analysis.motion_capture import read_motion_capture
from speck_flow.core.telemetry import Attitude
from speck_flow.errors import UserError
from speck_flow.flight_log.bag import Bag, open_bag
from speck_flow.flight_log.controller_inputs import decode_inputs
from speck_flow.flight_log.manifest import Manifest, encode_manifest_part
from speck_flow.interfaces import px4, topics
from speck_flow.interfaces.body_flow import BodyFlow, convert_integrated_flow
from speck_flow.interfaces.payloads import to_flow_field, to_mean_flow
from speck_flow.parameters import Parameters

if TYPE_CHECKING:
    from speck_flow.sim.flight_evaluator import Summary

# The stages' output topics in order, for measuring latency
PIPELINE_TOPICS = (topics.EVENTS, topics.SPIKES, topics.FLOW, topics.MEAN_FLOW, topics.STATUS)
HEADER_FIELDS = ("header", "sequence", "sent_ns", "__msgtype__")
MAX_TIME_JUMP_US = 60_000_000  # an isolated larger jump is a corrupt timestamp
OFFSET_FILTER_LENGTH = 101  # messages; removes the jitter of their recording times


def read_flight_series(
    path: Path, flows_only: bool = False, mocap_topic: str | None = None
) -> FlightSeries:
    """Read all of a flight log as one series. `FlightSeries.split_flights` separates takeovers.

    Args:
        path: The flight log.
        flows_only: Whether to skip events, spikes, flow fields, attitudes and truth.
        mocap_topic: The motion capture's topic. Defaults to the only candidate, if there is one.
    """
    with open_bag(path) as bag:
        series = FlightSeries(bag.manifest)
        all_topics = (*PIPELINE_TOPICS, topics.TRUTH, topics.STEPS)
        clock_pairs_us = _read_streams(
            series, bag, PIPELINE_TOPICS[3:] if flows_only else all_topics
        )
        if not (series.has_stream("flow") or series.has_stream("status")):
            raise UserError(f"{path} ends before its first flow message", "record for longer")
        try:
            series.motion_capture = read_motion_capture(
                bag, mocap_topic, partial(_convert_to_host_us, clock_pairs_us)
            )
        except UserError as error:
            if mocap_topic is not None:
                raise
            series.notes.append(f"No motion capture is used: {error}.")
        series.notes.extend(bag.notes)
    return series


def _read_streams(
    series: FlightSeries, bag: Bag, topic_names: tuple[str, ...]
) -> list[tuple[int, int]]:
    """Add `topic_names` and the reference flow in `bag` to `series`.

    Returns:
        Pairs of a recording time and the offset from it to the host's clock, in µs.
    """
    reference_topic = (
        topics.REFERENCE_FLOW if bag.has_topic(topics.REFERENCE_FLOW) else px4.SENSOR_FLOW[1]
    )
    clock_pairs_us: list[tuple[int, int]] = []
    recent_us: deque[int] = deque(maxlen=2)
    messages = bag.read_messages(*topic_names, reference_topic)
    for topic, t_ns, message in tqdm(messages, "reading", unit="message", delay=2, disable=None):
        try:
            if topic == px4.SENSOR_FLOW[1]:
                if clock_pairs_us:
                    flow = convert_integrated_flow(px4.to_integrated_flow(message))
                    series.add_reference(t_ns // 1000 + clock_pairs_us[-1][1], flow)
                continue
            # Outside a simulation, ROS stamps use the wall clock, which can jump.
            stamp_ns = message.header.stamp.sec * 10**9 + message.header.stamp.nanosec
            now_us = (stamp_ns if bag.manifest.sim_time else message.sent_ns) // 1000
            jump_us = min((abs(now_us - t_us) for t_us in recent_us), default=0)
            recent_us.append(now_us)
            if jump_us > MAX_TIME_JUMP_US:
                raise ValueError(f"the time on {topic} jumps by {jump_us} µs")
            _add_message(series, topic, now_us, message)
        except (KeyError, TypeError, ValueError):  # valid CDR with invalid contents
            bag.count_skipped_message(topic, t_ns, message)
            continue
        if topic in (topics.MEAN_FLOW, topics.STATUS):
            clock_pairs_us.append((t_ns // 1000, now_us - t_ns // 1000))
    return clock_pairs_us


def _add_message(series: FlightSeries, topic: str, now_us: int, message: Any) -> None:
    if topic in PIPELINE_TOPICS:
        series.sent_ns[topic].setdefault(message.t_us, message.sent_ns)
    if topic == topics.FLOW:
        series.add_flow_field(now_us, to_flow_field(message))
    elif topic == topics.MEAN_FLOW:
        series.add_flow(now_us, to_mean_flow(message))
    elif topic == topics.STATUS:
        series.add_row("status", now_us, _extract_payload(message))
    elif topic == topics.TRUTH:
        series.add_sensor_row("truth", now_us, _extract_payload(message))
    elif topic == topics.REFERENCE_FLOW:
        series.add_reference(now_us, BodyFlow(**_extract_payload(message)))
    elif topic == topics.STEPS:
        inputs = decode_inputs(message.calls)[0]
        if attitudes := [entry[-1] for entry in inputs if isinstance(entry[-1], Attitude)]:
            series.add_row("attitude", now_us, {"q": attitudes[-1].q})


def _convert_to_host_us(
    clock_pairs_us: list[tuple[int, int]], recording_us: np.ndarray
) -> np.ndarray:
    """Convert the times `recording_us` using `clock_pairs_us` from `_read_streams`."""
    times_us, offsets_us = np.array(sorted(clock_pairs_us), float).T
    offsets_us = median_filter(offsets_us, min(OFFSET_FILTER_LENGTH, len(offsets_us)))
    return recording_us + np.interp(recording_us, times_us, offsets_us)


def _extract_payload(message: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(message).items() if name not in HEADER_FIELDS}


def simulate_flight_series(parameters: Parameters) -> tuple["Summary", FlightSeries]:
    """Simulate one flight with `parameters`, without ROS. Return its summary and time series."""
    from speck_flow.flow.model import find_model
    from speck_flow.sim.monte_carlo import (
        build_flight_config,
        build_model_settings,
        build_scenario,
        fly_one,
    )
    from speck_flow.sim.mtf01p import Mtf01p

    model_settings = build_model_settings(parameters)
    stack, scenario = build_flight_config(parameters), build_scenario(parameters)
    controller = asdict(stack.control) | asdict(stack.calibration) | asdict(stack.mission)
    nodes = {"mean_flow": asdict(stack.reducer), "simulator": asdict(scenario)}
    manifest = Manifest(nodes | {"controller": controller}, sim_time=True)
    model_file, reader_parameters = (
        find_model(model_settings.model).read_bytes(),
        {"source": "sim", **asdict(model_settings)},
    )
    manifest.merge_part(
        encode_manifest_part("speck_reader", model_file, parameters=reader_parameters)
    )
    series, sensor = FlightSeries(manifest), Mtf01p(scenario)

    def record_step(truth: Any, flow: Any, status: Any) -> None:
        series.add_row("truth", truth.t_us, vars(truth))
        if flow:
            series.add_flow(truth.t_us, flow)
        if status:
            series.add_row("status", truth.t_us, vars(status))
        if angles := sensor.step(truth):
            series.add_reference(truth.t_us, convert_integrated_flow(angles))

    summary = fly_one(parameters, True, record_step, series.add_flow_field)
    manifest.summary = asdict(summary)
    return summary, series
