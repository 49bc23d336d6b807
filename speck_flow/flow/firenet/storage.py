"""Serialisation of a FireNet to the model file: a manifest record and named arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from speck_flow.flow.firenet.description import (
    FireNet,
    FloatFireNet,
    FloatLayer,
    IntegerFireNet,
    IntegerLayer,
    ReadoutSettings,
    enumerate_layers,
)
from speck_flow.flow.model_format import (
    ArchiveEntry,
    FireNetKey,
    FireNetLayerKey,
    FireNetNumberFormat,
    ReadoutKey,
    reject_unknown_keys,
)


def serialize_firenet(net: FireNet) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the manifest record of `net`, and its arrays by archive entry name."""
    arrays = {}

    def extract_arrays(record: dict[str, Any], template: str, index: int = 0) -> dict[str, Any]:
        entries = {
            key: template.format(index=index, key=key)
            for key, value in record.items()
            if isinstance(value, np.ndarray)
        }
        arrays.update({entry: record[key] for key, entry in entries.items()})
        return record | entries

    record: dict[str, Any] = {
        FireNetKey.LAYERS: [
            extract_arrays(_serialize_layer(layer), ArchiveEntry.FIRENET_LAYER_ARRAY, index)
            for index, layer in enumerate_layers(net)
        ],
        FireNetKey.HEAD_WEIGHT: net.head_weight,
        FireNetKey.HEAD_BIAS: net.head_bias,
        FireNetKey.FLOW_SCALE_PX: net.flow_scale_px,
        FireNetKey.RESOLUTION: net.resolution,
        FireNetKey.POOL_PX: net.pool_px,
        FireNetKey.READOUT: {
            ReadoutKey.BLUR_CELLS: net.readout.blur_cells,
            ReadoutKey.MEMORY_WINDOWS: net.readout.memory_windows,
            ReadoutKey.HALF_CONFIDENCE_EVENTS: net.readout.half_sure_events,
        },
        FireNetKey.NUMBER_FORMAT: FireNetNumberFormat.FLOAT,
    }
    if isinstance(net, IntegerFireNet):
        record[FireNetKey.NUMBER_FORMAT] = FireNetNumberFormat.INTEGER
        record[FireNetKey.HEAD_STEP] = net.head_step
    return extract_arrays(record, ArchiveEntry.FIRENET_ARRAY), arrays


def deserialize_firenet(record: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> FireNet:
    """Rebuild a network from its manifest `record` and the archive's `arrays`.

    Raises:
        KeyError, TypeError, ValueError: The record is malformed.
        UserError: A shape, type or value of the network is invalid.
    """

    def resolve_array(entry: Any) -> Any:
        return arrays[entry] if isinstance(entry, str) else entry

    def resolve_layer(layer: Mapping[str, Any], keys: tuple[str, ...]) -> list[Any]:
        reject_unknown_keys(layer, FireNetLayerKey)
        return [resolve_array(layer[key]) for key in keys]

    reject_unknown_keys(record, FireNetKey)
    layers = record[FireNetKey.LAYERS]
    layer_keys = (
        FireNetLayerKey.WEIGHT,
        FireNetLayerKey.RECURRENT,
        FireNetLayerKey.LEAK,
        FireNetLayerKey.THRESHOLD,
    )
    head_weight = resolve_array(record[FireNetKey.HEAD_WEIGHT])
    head_bias = resolve_array(record[FireNetKey.HEAD_BIAS])
    common_fields = (
        record[FireNetKey.FLOW_SCALE_PX],
        record[FireNetKey.RESOLUTION],
        record.get(FireNetKey.POOL_PX, 1),
        _deserialize_readout(record[FireNetKey.READOUT]),
    )
    number_format = record[FireNetKey.NUMBER_FORMAT]
    if number_format == FireNetNumberFormat.FLOAT:
        float_layers = tuple(FloatLayer(*resolve_layer(layer, layer_keys)) for layer in layers)
        return FloatFireNet(float_layers, head_weight, head_bias, *common_fields)
    if number_format == FireNetNumberFormat.INTEGER:
        integer_keys = (*layer_keys, FireNetLayerKey.GAIN)
        integer_layers = tuple(
            IntegerLayer(*resolve_layer(layer, integer_keys)) for layer in layers
        )
        head_step = record[FireNetKey.HEAD_STEP]
        return IntegerFireNet(integer_layers, head_weight, head_bias, head_step, *common_fields)
    raise ValueError(f"unknown FireNet {FireNetKey.NUMBER_FORMAT} {number_format!r}")


def _serialize_layer(layer: FloatLayer | IntegerLayer) -> dict[str, Any]:
    record = {
        FireNetLayerKey.WEIGHT: layer.weight,
        FireNetLayerKey.RECURRENT: layer.recurrent,
        FireNetLayerKey.LEAK: layer.leak,
        FireNetLayerKey.THRESHOLD: layer.threshold,
    }
    if isinstance(layer, IntegerLayer):
        record[FireNetLayerKey.GAIN] = layer.gain
    return record


def _deserialize_readout(record: Mapping[str, Any]) -> ReadoutSettings:
    reject_unknown_keys(record, ReadoutKey)
    record, defaults = dict(record), ReadoutSettings()
    return ReadoutSettings(
        record.get(ReadoutKey.BLUR_CELLS, defaults.blur_cells),
        record.get(ReadoutKey.MEMORY_WINDOWS, defaults.memory_windows),
        record.get(ReadoutKey.HALF_CONFIDENCE_EVENTS, defaults.half_sure_events),
    )
