"""Reads a flow sensor's MAVLink or MicoLink from a serial port. Never writes to the port."""

import serial
from pymavlink.dialects.v20 import common as mavlink

from speck_flow.errors import UserError
from speck_flow.interfaces.body_flow import IntegratedFlow
from speck_flow.interfaces.micolink import MicoLinkParser

RECONNECT_INTERVAL_US = 1_000_000
READ_BYTES = 65_536


class MavlinkFlowReader:
    """A non-blocking reader of MAVLink's OPTICAL_FLOW_RAD and of MicoLink, whichever arrives.

    Args:
        device: The sensor's serial port, or a PX4 port that forwards its messages.
        baud: The port's baud rate.
    """

    def __init__(self, device: str, baud: int) -> None:
        try:
            self._port = serial.Serial(device, baud, timeout=0, exclusive=True)
        except (serial.SerialException, ValueError) as error:
            raise UserError(
                f"cannot open {device} ({error})",
                "check the cable, that no other program has the port open, and that you are in the "
                "group dialout",
            ) from None
        self._parser = mavlink.MAVLink(None)
        self._parser.robust_parsing = True
        self._micolink_parser = MicoLinkParser()
        self._received_types: set[str] = set()
        self._reconnect_at_us = 0

    def poll(self, now_us: int) -> list[IntegratedFlow]:
        """Return the samples received since the last call, reconnecting if necessary.

        Args:
            now_us: The host's time. It timestamps samples whose `time_usec` is 0.
        """
        data = self._read_bytes(now_us)
        if samples := self._micolink_parser.parse_bytes(data):
            self._received_types.clear()  # MAVLink's parser has seen partial frames
            return samples
        for message in self._parser.parse_buffer(data) or []:
            self._received_types.add(message.get_type())
            if isinstance(message, mavlink.MAVLink_optical_flow_rad_message):
                flow = (
                    message.integration_time_us,
                    message.integrated_x,
                    message.integrated_y,
                    message.quality,
                )
                samples.append(IntegratedFlow(message.time_usec or now_us, *flow, message.distance))
        return samples

    def describe_missing_flow(self) -> str:
        """Return why no flow arrives, and the remedy, from the data since the last call."""
        received_types, self._received_types, name = self._received_types, set(), self._port.port
        if not self._port.is_open:
            return f"{name} is disconnected; check the cable"
        if "OPTICAL_FLOW" in received_types:
            return f"{name} sends ArduPilot's flow message; set the sensor's protocol to Mav_px4"
        if received_types - {"BAD_DATA"}:
            return f"{name} sends MAVLink but no OPTICAL_FLOW_RAD; enable that stream"
        if received_types:
            return f"{name} sends data other than MAVLink or MicoLink; check baud and the protocol"
        return f"{name} sends no data; check the wiring and the sensor's power"

    def close(self) -> None:
        """Close the serial port."""
        self._port.close()

    def _read_bytes(self, now_us: int) -> bytes:
        if not self._port.is_open and now_us < self._reconnect_at_us:
            return b""
        try:
            if not self._port.is_open:
                self._port.open()
            return self._port.read(READ_BYTES)
        except OSError:
            self._port.close()
            self._reconnect_at_us = now_us + RECONNECT_INTERVAL_US
            return b""
