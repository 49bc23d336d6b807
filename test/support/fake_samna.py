"""A fake of samna and one dev kit on a simulated clock, following samna's 0.48.5 manual.

It implements only documented calls, and its cores are our emulator.
"""

import copy
from collections import deque
from types import ModuleType, SimpleNamespace

import numpy as np

from speck_flow.chip.emulator import Emulator
from speck_flow.chip.encoder import Encoder, Layer
from speck_flow.core.signals import Events
from support import fake_samna_types
from support.fake_samna_graph import Graph, Node, Sink, Source
from support.fake_samna_types import DvsEvent, KillSensorPixel, Spike, Struct


class FakeDevKit:
    """One open session of the board. `api` is the object that samna returns."""

    def __init__(self, fake_samna):
        self.fake_samna = fake_samna
        self.connected = True
        self.config = self.emulator = None
        self.disabled_pixels = set()
        self.slow_clock = {}
        self.power_hz = 0.0
        self.started_us = None
        self.ready_us = 0
        self.input_queue, self.output_queue = deque(), deque()
        self.output, self.power = Node(), Node()
        self.api = Struct(
            get_model=lambda: Struct(apply_configuration=self.apply),
            get_model_source_node=lambda: self.output,
            get_model_sink_node=lambda: self,
            get_stop_watch=lambda: Struct(start=self.start_stopwatch),
            get_io_module=lambda: Struct(
                set_slow_clk_rate=lambda hz: self.slow_clock.update(hz=hz),
                set_slow_clk=lambda on: self.slow_clock.update(on=on),
            ),
            get_power_monitor=lambda: Struct(
                get_source_node=lambda: self.power,
                start_auto_power_measurement=lambda hz: setattr(self, "power_hz", hz),
                stop_auto_power_measurement=lambda: setattr(self, "power_hz", 0.0),
            ),
        )

    def apply(self, config):
        valid, reason = fake_samna_types.validate_configuration(config)
        if not valid:
            raise RuntimeError(reason)
        self.config = copy.copy(config)
        self.ready_us = self.fake_samna.now_us + self.fake_samna.startup_delay_us
        layers, route = [], config.dvs_layer.destinations[0]
        while route.enable:
            self.last_core = route.layer
            core = config.cnn_layers[route.layer]
            weight = np.array(core.weights)
            if not self.fake_samna.swaps_kernel:
                weight = weight.transpose(0, 1, 3, 2)
            geometry = core.dimensions.stride.x, core.dimensions.padding.x
            neuron = core.threshold_high, core.threshold_low, core.return_to_zero
            layers.append(Layer(weight, *geometry, *neuron))
            route = core.destinations[0]
        if layers:
            encoder = self.fake_samna.transform_encoder(Encoder(tuple(layers)))
            self.shape = encoder.shapes[-1]
            self.emulator = Emulator(encoder, self.fake_samna.fires_at_threshold)

    def start_stopwatch(self, reset=True):
        self.started_us = self.fake_samna.now_us

    def to_stopwatch_us(self, host_us):
        if self.started_us is None:
            return 0 * host_us
        elapsed_us = np.round((host_us - self.started_us) * (1 + self.fake_samna.drift))
        return (elapsed_us.astype(np.int64) + self.fake_samna.stopwatch_start_us) % 2**32

    def _push(self, events):
        if not self.connected and self.fake_samna.raises_when_unplugged:
            raise RuntimeError("USB transfer\nfailed")
        self.input_queue += [
            (self.fake_samna.now_us + self.fake_samna.input_latency_us, event) for event in events
        ]

    def run(self, start_us, end_us):
        fake_samna = self.fake_samna
        if not self.connected or self.config is None:
            return
        if not fake_samna.stalled:
            outputs = self.process_input(start_us, end_us)
            if fake_samna.scene and self.config.dvs_layer.pass_sensor_events:
                events = fake_samna.scene(start_us, end_us)
                pixels = zip(events.x.tolist(), events.y.tolist(), strict=True)
                enabled = np.array([pixel not in self.disabled_pixels for pixel in pixels], bool)
                outputs += self.encode_events(events[enabled])
            outputs.sort(key=lambda pair: pair[0])
            stamps = self.to_stopwatch_us(np.array([t_us for t_us, _ in outputs])).tolist()
            for (t_us, spike), stamp in zip(outputs, stamps, strict=True):
                spike.timestamp = stamp
                self.output_queue.append((t_us + fake_samna.output_latency_us, spike))
        due = []
        while self.output_queue and self.output_queue[0][0] <= end_us:
            due.append(self.output_queue.popleft()[1])
        self.output._push(due)
        if int(end_us * self.power_hz / 1e6) > int(start_us * self.power_hz / 1e6):
            self.power._push([Struct(channel=n, value=(n + 1) * 1e-4) for n in range(5)])

    def process_input(self, start_us, end_us):
        """Process the input queue in order. An event with a future timestamp blocks it."""
        outputs, external = [], []
        t_us, stopwatch_us = start_us, self.to_stopwatch_us(np.array(end_us))
        while self.input_queue and self.input_queue[0][0] < end_us:
            arrival_us, event = self.input_queue[0]
            stamp = getattr(event, "timestamp", 0)
            if stamp > stopwatch_us:
                break
            self.input_queue.popleft()
            t_us = max(t_us, arrival_us)
            if isinstance(event, KillSensorPixel):
                self.disabled_pixels.add((event.x, event.y))
            elif t_us < self.ready_us or self.fake_samna.drops_input:
                continue
            elif isinstance(event, DvsEvent):
                external.append((t_us, event.x, event.y, event.p))
            else:
                outputs += [(t_us, spike) for spike in self.inject(event)]
        return (self.encode_events(Events(*np.array(external).T)) if external else []) + outputs

    def inject(self, spike):
        """Inject `spike` into a core. Only a 1x1 kernel that always fires is modeled."""
        core = self.config.cnn_layers[spike.layer]
        size = core.dimensions.input_shape.size
        assert spike.layer >= 2, "cores 0 and 1 may withhold their last spike"
        assert spike.x < size.x and spike.y < size.y and np.size(core.weights) == 1
        if core.monitor_enable and core.weights[0][0][0][0] > core.threshold_high:
            yield Spike(layer=spike.layer, y=spike.y, x=spike.x)

    def encode_events(self, events):
        dvs = self.config.dvs_layer
        if not dvs.off_channel:  # a single polarity is renumbered 0
            events = events[events.polarity == self.fake_samna.on_polarity]
            events = Events(events.t_us, events.x, events.y, 0 * events.polarity)
        outputs = []
        if dvs.monitor_enable:
            outputs += _make_spikes(13, events.t_us, events.polarity, events.y, events.x)
        if self.emulator and self.config.cnn_layers[self.last_core].monitor_enable:
            spikes = self.emulator.step(events)
            outputs += _make_spikes(
                self.last_core, spikes.t_us, *np.unravel_index(spikes.neuron, self.shape)
            )
        return outputs


def _make_spikes(layer, *columns):
    rows = np.column_stack(columns).tolist()
    return [(t_us, Spike(layer=layer, feature=f, y=y, x=x)) for t_us, f, y, x in rows]


class FakeSamna:
    """The host's clock, the scene, the USB link, and injectable faults of the chip."""

    def __init__(self):
        self.now_us = 7_000_000_000
        self.scene = None  # (start_us, end_us) -> Events on the host's clock, in chip polarity
        self.plugged, self.busy, self.stalled, self.drops_input = True, False, False, False
        self.raises_when_unplugged = False
        self.open_error = ""
        self.startup_delay_us = 0
        self.input_latency_us, self.output_latency_us = 200, 400
        self.drift = 0.0
        self.stopwatch_start_us = 0
        self.fires_at_threshold, self.swaps_kernel, self.on_polarity = True, False, 1
        self.transform_encoder = lambda encoder: encoder
        self.read_event_count = 0
        self.kit = self.last_kit = None

    def advance(self, duration_us):
        self.now_us += duration_us
        if self.kit:
            self.kit.run(self.now_us - duration_us, self.now_us)

    def unplug(self):
        self.plugged = False
        if self.kit:
            self.kit.connected = False

    def build_modules(self):
        """Return the entries for `sys.modules`."""
        samna = ModuleType("samna")
        samna.__version__ = "0.48.5"
        samna.BasicSinkNode_speck2f_event_output_event = lambda: Sink(self)
        samna.graph = SimpleNamespace(
            EventFilterGraph=Graph, sink_from=self._create_sink, source_to=self._create_source
        )
        samna.device = SimpleNamespace(
            DeviceInfo=Struct,
            get_all_devices=self._list_devices,
            get_unopened_devices=lambda: [] if self.busy or self.kit else self._list_devices(),
            open_device=self._open,
            close_device=self._close,
        )
        configuration = SimpleNamespace(SpeckConfiguration=fake_samna_types.SpeckConfiguration)
        samna.speck2f = SimpleNamespace(
            configuration=configuration,
            validate_configuration=fake_samna_types.validate_configuration,
            event=SimpleNamespace(Spike=Spike, DvsEvent=DvsEvent, KillSensorPixel=KillSensorPixel),
        )
        return {
            "samna": samna,
            "samna.speck2f": samna.speck2f,
            "samna.speck2f.configuration": configuration,
        }

    def _list_devices(self):
        names = ["DVXplorer", "Speck2fDevKit"] if self.plugged else ["DVXplorer"]
        return [Struct(device_type_name=name) for name in names]

    def _open(self, info):
        assert info.device_type_name == "Speck2fDevKit" and self.kit is None
        if self.open_error:
            raise RuntimeError(self.open_error)
        self.kit = self.last_kit = FakeDevKit(self)
        return self.kit.api

    def _close(self, api):
        kit, self.kit = self.kit, None
        assert api is kit.api
        assert not any(graph._running for graph, _ in kit.output._targets), "stop the graph first"
        if not kit.connected and self.raises_when_unplugged:
            raise RuntimeError("no such device")

    def _create_sink(self, node):
        node._targets.append((None, Sink(self)))
        return node._targets[-1][1]

    def _create_source(self, node):
        source = Source()
        source._targets.append((None, node))
        return source
