"""An open, configured dev kit. samna reports its failures as RuntimeError."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from operator import attrgetter
from typing import Any

import numpy as np

from speck_flow.chip import config as chip_config
from speck_flow.chip.access import find_board, load_samna
from speck_flow.chip.config import ECHO_SIDE
from speck_flow.chip.encoder import INPUT_SHAPE, Encoder
from speck_flow.chip.options import ChipOptions
from speck_flow.core.signals import Events, Spikes
from speck_flow.errors import UserError

PROBE_ID_COUNT = ECHO_SIDE**2
POWER_RAILS = ("io", "ram", "logic", "pixel_digital", "pixel_analog")  # published order
POWER_HZ = 10.0
HANDSHAKE_ATTEMPTS = 10  # reported: the chip ignores input for some time after configuration
HANDSHAKE_TIMEOUT_MS = 500  # assumed


class Board:
    """An open dev kit. Raises `UserError` if it cannot be opened or configured.

    Args:
        encoder: The encoder to run. If None, the board outputs the sensor's own events.
        options: The chip's options.
        modify_config: Called with samna's configuration before it is applied.
    """

    def __init__(
        self,
        encoder: Encoder | None,
        options: ChipOptions,
        modify_config: Callable[[Any], None] | None = None,
    ) -> None:
        self.shape = encoder.shapes[-1] if encoder else INPUT_SHAPE
        self.invalid_spikes = 0
        self._echo_core = chip_config.select_echo_core(encoder)
        hot_pixels = chip_config.read_hot_pixels(options.hot_pixel_file)
        self._samna = samna = load_samna()
        self._event = samna.speck2f.event
        self._power_sink: Any = None
        config = chip_config.build_config(samna, encoder, options)
        if modify_config:
            modify_config(config)
        valid, reason = samna.speck2f.validate_configuration(config)
        if not valid:
            raise UserError(
                f"samna rejects the configuration ({_format_one_line(reason)})", "use another model"
            )
        try:
            with ExitStack() as cleanup:
                self._cleanup = cleanup
                self._kit = samna.device.open_device(find_board(samna))
                self._register_cleanup(samna.device.close_device, self._kit)
                self._connect(chip_config.get_output_layer_id(encoder))
                self._kit.get_model().apply_configuration(config)
                self._start(options, hot_pixels)
                self._wait_for_handshake()
                self._cleanup = cleanup.pop_all()
        except RuntimeError as error:
            raise UserError(
                f"the Speck failed to start ({_format_one_line(error)})",
                "replug it, and if samna names the firmware, update that as its manual describes",
            ) from None

    def close(self) -> None:
        """Stop samna's graph and release the device."""
        self._cleanup.close()

    def send_probe(self, probe_id: int) -> None:
        """Send a probe spike to the echo core. `probe_id` is below `PROBE_ID_COUNT`."""
        y, x = divmod(probe_id, ECHO_SIDE)
        # The board delays an event until its timestamp, so 0 means immediately.
        self._input.write([self._make_event("Spike", layer=self._echo_core, x=x, y=y, timestamp=0)])

    def drain_echoes(self) -> list[tuple[int, int]]:
        """Remove and return the probe ID and raw timestamp of each received echo."""
        return [(e.y * ECHO_SIDE + e.x, e.timestamp) for e in self._echo_sink.get_events()]

    def drain_spikes(self, limit: int) -> Spikes | None:
        """Remove and return buffered spikes, with raw timestamps; None if they exceed `limit`."""
        spikes = self._spike_sink.get_events()
        return self._to_arrays(spikes) if len(spikes) <= limit else None

    def wait_for_spikes(self, timeout_ms: int) -> Spikes:
        """Block for up to `timeout_ms`, and return the buffered spikes with raw timestamps."""
        return self._to_arrays(self._spike_sink.get_events_blocking(timeout_ms))

    def discard_spikes(self) -> None:
        """Clear the spike buffer without converting it."""
        self._spike_sink.clear_events()

    def read_power_mw(self) -> dict[str, float]:
        """Return each rail's mean power since the last call."""
        samples = self._power_sink.get_events() if self._power_sink else []
        return {
            rail: 1e3 * float(np.mean(watts))
            for channel, rail in enumerate(POWER_RAILS)
            if (watts := [sample.value for sample in samples if sample.channel == channel])
        }

    def inject_events(self, events: Events) -> bool:
        """Inject `events` as sensor input at their timestamps; return False on a timeout."""
        columns = (events.t_us, events.x, events.y, events.polarity)
        batch = [
            self._make_event("DvsEvent", timestamp=t_us, x=x, y=y, p=p)
            for t_us, x, y, p in np.column_stack(columns).tolist()
        ]
        self._echo_sink.clear_events()
        self._kit.get_stop_watch().start(reset=True)
        self._input.write(batch)
        self.send_probe(0)  # queues behind the last event
        timeout_ms = int(events.t_us[-1]) // 1000 + HANDSHAKE_ATTEMPTS * HANDSHAKE_TIMEOUT_MS
        return bool(self._echo_sink.get_events_blocking(timeout_ms))

    def _connect(self, output_layer_id: int) -> None:
        samna = self._samna
        self._graph = graph = samna.graph.EventFilterGraph()
        _, spike_filter = graph.sequential(
            [self._kit.get_model_source_node(), "Speck2fOutputEventTypeFilter"]
        )
        spike_filter.set_desired_type("speck2f::event::Spike")
        sinks = []
        for layer in (output_layer_id, self._echo_core):
            sinks.append(samna.BasicSinkNode_speck2f_event_output_event())
            _, select, _ = graph.sequential([spike_filter, "Speck2fOutputMemberSelect", sinks[-1]])
            select.set_white_list([layer], "layer")
        self._spike_sink, self._echo_sink = sinks
        self._input = samna.graph.source_to(self._kit.get_model_sink_node())
        graph.start()
        self._register_cleanup(graph.stop)

    def _start(self, options: ChipOptions, hot_pixels: list[tuple[int, int]]) -> None:
        if hot_pixels:
            self._input.write(
                [self._make_event("KillSensorPixel", x=x, y=y) for x, y in hot_pixels]
            )
        if options.noise_filter != "off":
            self._kit.get_io_module().set_slow_clk_rate(chip_config.SLOW_CLOCK_HZ)
            self._kit.get_io_module().set_slow_clk(True)
        self._kit.get_stop_watch().start(reset=True)
        if options.power_monitor:
            monitor = self._kit.get_power_monitor()
            self._power_sink = self._samna.graph.sink_from(monitor.get_source_node())
            monitor.start_auto_power_measurement(POWER_HZ)
            self._register_cleanup(monitor.stop_auto_power_measurement)

    def _wait_for_handshake(self) -> None:
        for _ in range(HANDSHAKE_ATTEMPTS):
            self.discard_spikes()
            self.send_probe(PROBE_ID_COUNT - 1)  # far from a stream's first IDs
            if self._echo_sink.get_events_blocking(HANDSHAKE_TIMEOUT_MS):
                return
        raise UserError(
            "the Speck opened but does not answer", "press its reset button or replug it"
        )

    def _register_cleanup(self, callback: Callable[..., None], *arguments: Any) -> None:
        def run_cleanup() -> None:
            with suppress(RuntimeError):  # later callbacks must run even if unplugged
                callback(*arguments)

        self._cleanup.callback(run_cleanup)

    def _make_event(self, event_type: str, **fields: int) -> Any:
        # Fields are set by name, because the constructors' argument order is error-prone.
        event = getattr(self._event, event_type)()
        for name, value in fields.items():
            setattr(event, name, value)
        return event

    def _to_arrays(self, spikes: list[Any]) -> Spikes:
        stamp, channel, y, x = (
            np.fromiter(map(attrgetter(name), spikes), np.int64, len(spikes))
            for name in ("timestamp", "feature", "y", "x")
        )
        channels, rows, columns = self.shape
        valid = (channel < channels) & (y < rows) & (x < columns)
        self.invalid_spikes += len(spikes) - int(valid.sum())
        neuron = (channel * rows + y) * columns + x
        return Spikes(stamp[valid], neuron[valid].astype(np.int32))


def _format_one_line(text: object) -> str:
    return " ".join(str(text).split())
