"""Generates the built-in C implementation. Only numbers are inserted, never user text."""

import shutil
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from speck_flow.flow.firenet.description import (
    DITHER_STEP,
    MAX_COUNT,
    SPIKE_VOLTAGE,
    FireNet,
    IntegerFireNet,
    concatenate_kernels,
    count_channels,
)
from speck_flow.flow.firenet.padding import pad_channels
from speck_flow.flow.firenet.tanh_table import build_tanh_table

SOURCE_DIRECTORY = Path(__file__).with_name("c")


def render_template(name: str, directory: Path, **values: Any) -> None:
    """Render the template c/`name`.jinja with `values` to the file `name` in `directory`."""
    template = jinja2.Template(
        (SOURCE_DIRECTORY / f"{name}.jinja").read_text(),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
    )
    constants = {"max_count": MAX_COUNT, "spiked": SPIKE_VOLTAGE, "dither_step": DITHER_STEP}
    (directory / name).write_text(template.render(constants | values))


def write_interface(net: FireNet, window_us: int, directory: Path) -> None:
    """Write firenet.h, the API of both C backends, for `net` and a step of `window_us`."""
    render_template(
        "firenet.h",
        directory,
        side=net.resolution,
        pool_px=net.pool_px,
        window_us=int(window_us),
        unit_px=build_tanh_table(net).unit_px if isinstance(net, IntegerFireNet) else 1.0,
        integer=isinstance(net, IntegerFireNet),
    )


def write_c(net: IntegerFireNet, window_us: int, directory: Path) -> None:
    """Write firenet.c and its headers to `directory`, for `net` and a step of `window_us`."""
    channels = -(-count_channels(net) // 4) * 4
    padded_net = pad_channels(net, channels)
    layers, planes = [], 0
    for index, layer in enumerate(padded_net.layers):
        kernel = concatenate_kernels(layer)[:, 0 if index else 2 :]
        biased = (kernel.transpose(2, 3, 1, 0).astype(np.int16) + 128).astype(np.uint8)
        planes += layer.recurrent is not None
        layers.append(
            {
                "index": index,
                "words": [f"{word:#010x}" for word in np.frombuffer(biased.tobytes(), "<u4")],
                "sources": kernel.shape[1],
                "plane": 0 if layer.recurrent is None else planes,
                "neurons": np.column_stack([layer.leak, layer.gain, layer.threshold]).tolist(),
            }
        )
    largest_offset = (net.resolution + 1) * channels * channels * (2 if planes else 1)
    render_template(
        "firenet_model.h",
        directory,
        layers=layers,
        planes=planes,
        channels=channels,
        mask_bits=max(1 << (channels - 1).bit_length(), 8),
        offset_bits=16 if largest_offset <= 1 << 16 else 32,
        input_weights=padded_net.layers[0].weight.transpose(2, 3, 1, 0).ravel(),
        head_weights=padded_net.head_weight.T.ravel(),
        head_bias=(0, 0) if net.head_bias is None else net.head_bias,
        table=build_tanh_table(net),
    )
    write_interface(net, window_us, directory)
    shutil.copyfile(SOURCE_DIRECTORY / "firenet.c", directory / "firenet.c")
