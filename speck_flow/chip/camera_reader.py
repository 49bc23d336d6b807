"""The reader stage for a conventional event camera: driver messages in, spike windows out.

Only messages advance time, so windows stop if the camera or its driver fails. They continue in a
static scene: EVT3 carries time without events, and noise events and empty messages advance it too.
"""

import struct
from typing import Any, NamedTuple

import numpy as np

from speck_flow.chip.emulator import Emulator
from speck_flow.chip.encoder import Encoder
from speck_flow.chip.windows import SpikeAccumulator, WindowSequencer
from speck_flow.core.signals import SENSOR_PX, Events, SpikeWindow
from speck_flow.errors import UserError
from speck_flow.events.camera_clock import LOST, SILENT, CameraClock
from speck_flow.events.formats import event_messages
from speck_flow.events.pixels import MAX_SENSOR_PX, to_speck_frame
from speck_flow.events.source import Block

NO_EVENTS = Block(*np.zeros((4, 0), np.int64))


class _DecodedMessage(NamedTuple):
    block: Block
    size: tuple[int, int]  # width, height
    until_us: int | None  # on the camera's clock, if the message has a time
    sequence: int  # always 0 from a driver that does not number its messages


class CameraReader:
    """Runs the emulator on a camera's messages, dropping windows affected by loss or delay.

    Window times start on the camera's clock, and stay continuous if that clock jumps. The estimator
    interpolates across dropped windows.

    Args:
        encoder: The encoder to emulate.
        window_us: The window length.
        scale: Whether to resize the sensor's central square to 128x128 instead of cropping.
        max_lag_ms: The latency above which messages are dropped.
    """

    def __init__(self, encoder: Encoder, window_us: int, scale: bool, max_lag_ms: int) -> None:
        self.last_fault = ""
        self._shape, self._window_us = encoder.shapes[-1], window_us
        self._scale, self._max_lag_us = scale, max_lag_ms * 1000
        self._emulator = Emulator(encoder)
        self._decoder = event_messages.PacketDecoder()
        for decode in self._decoder.decoder_by_encoding.values():  # compile before flight
            decode(np.zeros(0, np.uint8), 0)
        self._accumulator: SpikeAccumulator | None = None  # None after a discontinuity
        self._clock = CameraClock(self._max_lag_us)
        self._contiguous_since_us = 0
        self._sequencer = WindowSequencer(window_us)

    @property
    def dropped_windows(self) -> int:
        """The number of windows missing from the output so far."""
        return self._sequencer.dropped_count

    def step(self, message: Any, now_us: int) -> list[SpikeWindow]:
        """Process one message, and return the windows that it completes.

        Args:
            message: An EventPacket, or an EventArray as CDR bytes.
            now_us: Its receive time on the host's monotonic clock.
        """
        try:
            decoded = self._decode(message)
        except (ValueError, IndexError, struct.error):
            self._accumulator, self.last_fault = None, LOST
            return []
        if fault := self._clock.step(decoded.until_us, decoded.sequence, now_us):
            self._accumulator, self.last_fault = None, fault
        if self._accumulator is None:
            self._accumulator = SpikeAccumulator(self._shape, self._window_us)
            self._contiguous_since_us = self._clock.until_us
            return []
        spikes = self._emulator.step(self._convert_events(decoded))
        windows = self._accumulator.step(spikes, self._contiguous_since_us, self._clock.until_us)
        first_end_us = self._contiguous_since_us + self._window_us
        return self._sequencer.assign_sequences(
            window for window in windows if window.t_us >= first_end_us
        )

    def to_host_us(self, stream_us: int) -> int:
        """Return the monotonic host time of `stream_us`, the end of a window from `step`."""
        return self._clock.to_host_us(stream_us)

    def get_error_message(self, now_us: int) -> str:
        """Return why no windows are output at host time `now_us`, or "" if they are."""
        if self._clock.is_silent(now_us):
            return SILENT
        is_contiguous = self._accumulator and self._clock.until_us > self._contiguous_since_us
        return "" if is_contiguous else self.last_fault

    def _decode(self, message: Any) -> _DecodedMessage:
        if isinstance(message, bytes):
            size, sequence = event_messages.read_event_array_size(message, True), 0
            block = next(event_messages.iter_event_array_blocks([message], True), NO_EVENTS)
        else:
            size, sequence = (message.width, message.height), message.seq
            block = self._decoder.decode(message)
            if message.encoding == "evt3":
                return _DecodedMessage(block, size, self._decoder.evt3.time_us, sequence)
        return _DecodedMessage(block, size, int(block.t.max()) if len(block.t) else None, sequence)

    def _convert_events(self, message: _DecodedMessage) -> Events:
        t_us, x, y, on = message.block
        if len(t_us) and not 0 < min(message.size) <= max(message.size) <= MAX_SENSOR_PX:
            width, height = message.size
            raise UserError(f"the camera reports a size of {width}x{height}", "correct its driver")
        x, y = (axis.astype(np.uint16, copy=False) for axis in (x, y))
        events = Events(t_us + self._clock.offset_us, x, y, (on > 0).view(np.uint8))
        if len(events):
            events = to_speck_frame(events, *message.size, self._scale)
        inside = np.maximum(events.x, events.y) < SENSOR_PX
        return events[inside & (events.t_us >= self._contiguous_since_us)]
