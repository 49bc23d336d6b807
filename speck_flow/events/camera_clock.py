"""Tracks a live camera's clock from its messages, and detects discontinuities in the stream."""

from speck_flow.core.time_sync import OffsetTracker

SILENCE_TIMEOUT_US = 1_000_000  # after a longer silence, the driver may have restarted
MAX_REORDER_US = 5000  # assumed: a longer step back in time is a reset of the camera's clock

SILENT = "the camera sends nothing; check its cable and its driver"
LATE = "the camera's messages come late; free some CPU time, or lower its event rate"
LOST = "messages of the camera were lost or corrupt; lower its event rate"
PAUSED = "the camera's messages are too far apart; have its driver send them every few ms"
RESET = "the camera's clock jumped; check that only one driver publishes the topic"


class CameraClock:
    """Monotonic stream time: the camera's time plus `offset_us`, which absorbs clock jumps.

    Args:
        max_lag_us: The latency, or gap between messages, above which `step` reports a fault.
    """

    def __init__(self, max_lag_us: int) -> None:
        self.until_us = 0  # the latest stream time received
        self.offset_us = 0
        self._max_lag_us = max_lag_us
        self._host_offset = OffsetTracker()  # host time minus stream time
        self._camera_us = self._sequence = 0

    def step(self, camera_us: int | None, sequence: int, now_us: int) -> str:
        """Process one message, and return the discontinuity before it, or "" if there is none.

        Args:
            camera_us: The message's latest camera time. If None, minimum latency is assumed.
            sequence: Its sequence number; always 0 if the driver does not number messages.
            now_us: Its receive time on the host's monotonic clock.
        """
        last_received_us = self._host_offset.updated_us
        if last_received_us is None:
            self.until_us = self._camera_us = camera_us or 0
            self._host_offset.update(now_us, now_us - self.until_us)
            self._sequence = sequence
            return ""
        silence_us, skipped_count = now_us - last_received_us, sequence - self._sequence - 1
        lost = skipped_count != 0 and (sequence or self._sequence) > 0
        self._sequence = sequence
        until_us = expected_us = now_us - round(self._host_offset.predict_offset_us(now_us))
        reset = False
        if camera_us is not None:
            reset = (
                camera_us < self._camera_us - MAX_REORDER_US
                or camera_us + self.offset_us > expected_us + self._max_lag_us
                or skipped_count < -1
                or (skipped_count != 0 and silence_us > SILENCE_TIMEOUT_US)
            )
            if reset:
                self.offset_us = expected_us - camera_us
            self._camera_us, until_us = camera_us, camera_us + self.offset_us
        self._host_offset.update(now_us, now_us - until_us)
        paused = until_us - self.until_us > self._max_lag_us
        self.until_us = max(self.until_us, until_us)
        faults = {RESET: reset, LATE: expected_us - until_us > self._max_lag_us, LOST: lost}
        faults[PAUSED] = paused
        return next((fault for fault, detected in faults.items() if detected), "")

    def to_host_us(self, stream_us: int) -> int:
        """Return the host time of `stream_us`. It is late by the driver's minimum latency."""
        return stream_us + round(self._host_offset.offset_us)

    def is_silent(self, now_us: int) -> bool:
        """Return whether no message arrived within `SILENCE_TIMEOUT_US` before `now_us`."""
        last_received_us = self._host_offset.updated_us
        return last_received_us is None or now_us - last_received_us > SILENCE_TIMEOUT_US
