"""Converts an encoder to samna's configuration, with no rescaling."""

from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from speck_flow.chip.encoder import Encoder, Layer, Shape
from speck_flow.chip.limits import CORE_NEURONS, assign_cores
from speck_flow.chip.options import ChipOptions
from speck_flow.core.signals import SENSOR_PX
from speck_flow.errors import UserError

SENSOR_LAYER = 13  # published: the layer number on spikes from the sensor's pre-processor
FIRST_UNBUFFERED_CORE = 2  # published: cores 0 and 1 may withhold their last spike
SLOW_CLOCK_HZ = 1000  # so that the noise filter counts milliseconds
FILTER_SIZE = 3  # published: the datasheet's example

# A spare core echoes each probe spike from the host. The spike's position encodes the probe ID.
ECHO_SIDE = 64
ECHO_LAYER = Layer(np.full((1, 1, 1, 1), 2), 1, 0, 1, -1, reset_to_zero=True)


def get_output_layer_id(encoder: Encoder | None) -> int:
    """Return the layer number on `encoder`'s output spikes, or the sensor's if it is None."""
    return assign_cores(encoder)[-1] if encoder else SENSOR_LAYER


def select_echo_core(encoder: Encoder | None) -> int:
    """Return the core that echoes probes: the highest that `encoder` does not use."""
    used_cores = assign_cores(encoder) if encoder else ()
    spare_cores = set(range(FIRST_UNBUFFERED_CORE, len(CORE_NEURONS))) - set(used_cores)
    if not spare_cores:
        raise UserError(
            "the encoder leaves no core for the probe that detects a stalled chip",
            "use an encoder with fewer layers",
        )
    return max(spare_cores)


def build_config(samna: ModuleType, encoder: Encoder | None, options: ChipOptions) -> Any:
    """Return samna's `SpeckConfiguration`.

    Args:
        samna: The module from `load_samna`.
        encoder: The encoder to run, or None to output the sensor's own events.
        options: The chip's options.
    """
    config = samna.speck2f.configuration.SpeckConfiguration()
    echo = config.cnn_layers[select_echo_core(encoder)]
    _write_layer(echo, ECHO_LAYER, (1, ECHO_SIDE, ECHO_SIDE), ECHO_LAYER.weight)
    echo.monitor_enable = True
    if encoder:
        _write_encoder(config, encoder, options)
    else:
        config.dvs_layer.monitor_enable = True
    config.dvs_layer.pass_sensor_events = True
    config.factory_config.monitor_dual_channel = options.dual_channel
    if options.noise_filter != "off":
        noise_filter, is_flicker = config.dvs_filter, options.noise_filter == "flicker"
        noise_filter.enable = True
        noise_filter.hot_pixel_filter_enable = options.noise_filter == "hot_pixel"
        noise_filter.low_pass_mode_enable = is_flicker
        noise_filter.filter_size.x = noise_filter.filter_size.y = 0 if is_flicker else FILTER_SIZE
        noise_filter.threshold = options.noise_filter_ms
    return config


def read_hot_pixels(file: str) -> list[tuple[int, int]]:
    """Return the (x, y) on each line of `file`, if given. `#` starts a comment."""
    if not file:
        return []
    try:
        lines = Path(file).expanduser().read_text(errors="replace").splitlines()
    except OSError as error:
        raise UserError(
            f"cannot read the hot-pixel file {file} ({error.strerror})", "check its path"
        ) from None
    pixels = []
    for line_number, line in enumerate(lines, 1):
        tokens = line.partition("#")[0].replace(",", " ").split()
        if not tokens:
            continue
        if len(tokens) != 2 or not all(
            token.isdecimal() and int(token) < SENSOR_PX for token in tokens
        ):
            raise UserError(
                f"line {line_number} of {file} is not a pixel",
                f"write one `x y` per line, each from 0 to {SENSOR_PX - 1}",
            )
        pixels.append((int(tokens[0]), int(tokens[1])))
    return pixels


def _write_encoder(config: Any, encoder: Encoder, options: ChipOptions) -> None:
    source = config.dvs_layer
    for index, core in enumerate(assign_cores(encoder)):
        source.destinations[0].layer = core
        source.destinations[0].enable = True
        layer, source = encoder.layers[index], config.cnn_layers[core]
        weight = layer.weight[:, ::-1] if index == 0 and options.swap_polarity else layer.weight
        _write_layer(source, layer, encoder.shapes[index], weight)
        # Later cores get spikes in bursts, and would drop some even at low rates.
        source.input_congestion_balancer_enable = index == 0 and options.drop_when_busy
    source.monitor_enable = True


def _write_layer(core: Any, layer: Layer, input_shape: Shape, weight: np.ndarray) -> None:
    output_shape = layer.compute_output_shape(input_shape)
    dimensions = core.dimensions
    for shape_config, shape in (
        (dimensions.input_shape, input_shape),
        (dimensions.output_shape, output_shape),
    ):
        shape_config.feature_count, shape_config.size.y, shape_config.size.x = map(int, shape)
    dimensions.kernel_size = weight.shape[2]
    dimensions.stride.x = dimensions.stride.y = int(layer.stride)
    dimensions.padding.x = dimensions.padding.y = int(layer.padding)
    core.weights = weight.transpose(0, 1, 3, 2).tolist()  # samna's order is [out][in][x][y]
    core.biases = [0] * output_shape[0]
    core.neurons_initial_value = np.zeros(output_shape, int).tolist()
    core.threshold_high = int(layer.threshold_high)
    core.threshold_low = int(layer.threshold_low)
    core.return_to_zero = bool(layer.reset_to_zero)
