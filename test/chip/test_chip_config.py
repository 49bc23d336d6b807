import dataclasses
import importlib
import importlib.util
import subprocess
import sys
from unittest.mock import MagicMock

import numpy as np
import pytest

from speck_flow.chip.config import build_config, select_echo_core
from speck_flow.chip.encoder import Encoder, Layer, build_pooling_encoder
from speck_flow.chip.limits import assign_cores
from speck_flow.chip.options import ChipOptions
from speck_flow.core.signals import Events
from speck_flow.errors import UserError
from support.chip_harness import (
    ReaderHarness,
    collect_spike_totals,
    generate_periodic_events,
    make_random_encoder,
)


def make_wide_encoder():
    """Its second layer needs a large core, so its cores are not in layer order."""
    weights = [np.ones(shape, np.int8) for shape in [(16, 2, 4, 4), (64, 16, 8, 8), (4, 64, 1, 1)]]
    return Encoder(tuple(Layer(w, s, 0, 9, -9) for w, s in zip(weights, (4, 2, 1), strict=True)))


@pytest.mark.parametrize(
    "make_encoder", [make_random_encoder, build_pooling_encoder, make_wide_encoder]
)
def test_build_config_matches_sinabs(fake_samna, monkeypatch, make_encoder):
    if importlib.util.find_spec("sinabs") is None:
        pytest.skip("sinabs, which this test compares with, is not installed")
    for name in ("samnagui", "samna.speck2e", "samna.speck2e.configuration"):
        monkeypatch.setitem(sys.modules, name, MagicMock())
    torch, sinabs = importlib.import_module("torch"), importlib.import_module("sinabs")
    backend = importlib.import_module("sinabs.backend.dynapcnn")
    builder = importlib.import_module("sinabs.backend.dynapcnn.chips.speck2f").Speck2FConfigBuilder

    encoder, layers = make_encoder(), {}
    for index, layer in enumerate(encoder.layers):
        out_channels, in_channels, kernel, _ = layer.weight.shape
        conv = torch.nn.Conv2d(
            in_channels, out_channels, kernel, layer.stride, layer.padding, bias=False
        )
        conv.weight.data = torch.tensor(layer.weight, dtype=torch.float32)
        reset_count = sinabs.activation
        neurons = sinabs.layers.IAFSqueeze(
            batch_size=1,
            spike_threshold=torch.tensor(float(layer.threshold_high)),
            min_v_mem=torch.tensor(float(layer.threshold_low)),
            reset_fn=reset_count.MembraneReset()
            if layer.reset_to_zero
            else reset_count.MembraneSubtract(),
        )
        shape = encoder.shapes[index]
        layers[index] = backend.DynapcnnLayer(conv, neurons, shape, [(1, 1)], discretize=False)
    cores = assign_cores(encoder)
    routes = {index: [index + 1 if index + 1 in layers else -1] for index in layers}
    sinabs_config = builder.build_config(layers, dict(enumerate(cores)), routes)
    builder.monitor_layers(sinabs_config, [cores[-1]])

    config = build_config(sys.modules["samna"], encoder, ChipOptions(drop_when_busy=False))
    for core in set(range(9)) - {select_echo_core(encoder)}:
        assert config.cnn_layers[core] == sinabs_config.cnn_layers[core]


def test_build_config_monitors_only_output_and_echo_cores(fake_samna):
    ReaderHarness(fake_samna, make_wide_encoder())
    config = fake_samna.kit.config
    assert assign_cores(make_wide_encoder()) == (0, 5, 1)
    assert [n for n, core in enumerate(config.cnn_layers) if core.monitor_enable] == [1, 8]
    assert config.dvs_layer.pass_sensor_events and not config.dvs_layer.monitor_enable
    balanced = [core.input_congestion_balancer_enable for core in config.cnn_layers]
    assert balanced == [True] + [False] * 8
    assert not config.dvs_filter.enable and not fake_samna.kit.slow_clock


def test_build_config_transposes_weights_without_rescaling(fake_samna):
    weight = np.zeros((1, 2, 2, 2), np.int8)
    weight[0, 1] = [[-128, 3], [0, 127]]
    ReaderHarness(fake_samna, Encoder((Layer(weight, 2, 0, 32767, -32768),)))
    core = fake_samna.kit.config.cnn_layers[0]
    assert core.weights == [[[[0, 0], [0, 0]], [[-128, 0], [3, 127]]]]
    assert (core.threshold_high, core.threshold_low) == (32767, -32768)


@pytest.mark.parametrize(
    ("name", "hot_pixel", "low_pass", "size"),
    [("neighbour", False, False, 3), ("hot_pixel", True, False, 3), ("flicker", False, True, 0)],
)
def test_board_sets_noise_filter_mode_and_slow_clock(fake_samna, name, hot_pixel, low_pass, size):
    ReaderHarness(fake_samna, noise_filter=name, noise_filter_ms=25)
    filter_config = fake_samna.kit.config.dvs_filter
    assert (filter_config.hot_pixel_filter_enable, filter_config.low_pass_mode_enable) == (
        hot_pixel,
        low_pass,
    )
    assert (
        filter_config.enable
        and filter_config.threshold == 25
        and filter_config.filter_size.y == size
    )
    assert fake_samna.kit.slow_clock == {"hz": 1000, "on": True}


def test_board_disables_hot_pixels(fake_samna, tmp_path):
    def generate_hot_pixel_events(start_us, end_us):
        t_us = generate_periodic_events(start_us, end_us).t_us
        return Events(t_us, 0 * t_us + 3, 0 * t_us + 99, 0 * t_us)

    (tmp_path / "mask.txt").write_text("# x y\n\n3 99\n127, 0  # corner\n")
    fake_samna.scene = generate_hot_pixel_events
    assert collect_spike_totals(
        ReaderHarness(fake_samna, hot_pixel_file=str(tmp_path / "mask.txt")).poll_for(50)
    ) == {0}
    assert fake_samna.kit.disabled_pixels == {(3, 99), (127, 0)}


@pytest.mark.parametrize("text", [b"1 128", b"-1 2", b"1", b"1 2 3", b"1.5 2", b"\x93NUMPY", None])
def test_board_rejects_invalid_hot_pixel_file_before_opening(fake_samna, tmp_path, text):
    if text:
        (tmp_path / "mask.txt").write_bytes(text)
    with pytest.raises(UserError, match=r"mask\.txt.*; "):
        ReaderHarness(fake_samna, hot_pixel_file=str(tmp_path / "mask.txt"))
    assert fake_samna.last_kit is None


def test_board_rejects_encoder_without_spare_core(fake_samna):
    layer = Layer(np.ones((2, 2, 1, 1), np.int8), 1, 0, 1, -1)
    with pytest.raises(UserError, match="fewer layers"):
        ReaderHarness(fake_samna, Encoder((dataclasses.replace(layer, stride=8), *[layer] * 8)))


@pytest.mark.parametrize(
    "invalid_options",
    [{"noise_filter": "on"}, {"noise_filter_ms": 0}, {"max_lag_ms": float("nan")}],
)
def test_chip_options_name_invalid_field(invalid_options):
    with pytest.raises(UserError, match=next(iter(invalid_options))):
        ChipOptions(**invalid_options)


def test_chip_options_have_ros_parameter_types():
    assert {type(value) for value in dataclasses.astuple(ChipOptions())} <= {bool, int, float, str}


def test_reader_imports_no_torch_samna_or_ros():
    code = (
        "import sys, speck_flow.chip.reader; print(*{'torch', 'samna', 'rclpy'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""
