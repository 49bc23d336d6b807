"""Receives PX4's gyro samples in a program that is not a node."""

from contextlib import ExitStack
from typing import Any

from speck_flow.core.geometry import Vector
from speck_flow.core.telemetry import Gyro
from speck_flow.core.time_sync import ClockSync, read_monotonic_us
from speck_flow.interfaces import px4
from speck_flow.ros.support.listener_node import open_listener_node
from speck_flow.ros.support.px4_link import READ_QOS, resolve_endpoint


class GyroListener:
    """A context manager that subscribes to PX4's gyro in the ROS namespace `namespace`."""

    def __init__(self, namespace: str = "") -> None:
        self._namespace = namespace
        self._samples: list[tuple[int, Vector]] = []
        self._clock = ClockSync()

    def __enter__(self) -> "GyroListener":
        with ExitStack() as stack:
            node_context = open_listener_node("speck_gyro_listener", self._namespace)
            node, self._executor = stack.enter_context(node_context)
            node.create_subscription(
                *resolve_endpoint(px4.TELEMETRY[Gyro]), self._on_message, READ_QOS
            )
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def poll(self) -> list[tuple[int, Vector]]:
        """Return the new samples as (monotonic time in us, body FRD rates in rad/s)."""
        sample_count = -1
        while sample_count < len(self._samples):
            sample_count = len(self._samples)
            self._executor.spin_once(0)
        samples, self._samples = self._samples, []
        return samples

    def _on_message(self, message: Any) -> None:
        if isinstance(gyro := px4.to_telemetry(Gyro, message), Gyro):
            t_us = self._clock.to_local(gyro.t_us, read_monotonic_us())
            self._samples.append((t_us, gyro.rate_frd_rad_s))
