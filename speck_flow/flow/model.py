"""The model file: a numpy archive with a JSON manifest, and no pickle. See docs/formats.md."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from speck_flow.chip.encoder import INPUT_SHAPE, Encoder, Layer
from speck_flow.core.files import write_atomically
from speck_flow.core.signals import SENSOR_PX
from speck_flow.errors import UserError
from speck_flow.flow.firenet.description import FireNet
from speck_flow.flow.firenet.storage import deserialize_firenet, serialize_firenet
from speck_flow.flow.model_format import (
    FORMAT_NAME,
    FORMAT_VERSION,
    ArchiveEntry,
    EncoderLayerKey,
    ManifestKey,
    reject_unknown_keys,
)

SHIPPED_MODEL_DIRECTORY = Path(__file__).parent.parent / "models"
WINDOW_RANGE_US = (100, 1_000_000)  # assumed: any other window length is damage


@dataclass(frozen=True)
class Model:
    """A trained flow network: an encoder for the chip and a head for the host.

    Attributes:
        encoder: The chip's layers, as `Encoder.to_records` returns them.
        head_onnx: The serialised ONNX graph that the host runs on each window.
        weights: The training state by name, for fine-tuning.
        window_us: The window length.
        card: Provenance, as JSON values: the network, its options and its recipe.
        fold: The pixel-unshuffle factor: each cell's channels hold fold x fold finer cells.
        firenet: A FireNet that the host runs instead of `head_onnx`.
        traces: The record of `TraceConstants`. If set, `head_onnx` takes trace features.
    """

    encoder: list[dict[str, Any]]
    head_onnx: bytes
    weights: dict[str, np.ndarray]
    window_us: int
    card: dict[str, Any]
    fold: int = 1
    firenet: FireNet | None = None
    traces: dict[str, list] | None = None


def find_model(name_or_path: str | Path) -> Path:
    """Return the file of `name_or_path`, a shipped model's name or a path, or raise `UserError`."""
    shipped_paths = {path.stem: path for path in SHIPPED_MODEL_DIRECTORY.glob("*.npz")}
    path = shipped_paths.get(str(name_or_path), Path(name_or_path).expanduser())
    if not path.is_file():
        raise UserError(
            f"there is no model {name_or_path}",
            f"give a model file or one of: {', '.join(sorted(shipped_paths))}",
        )
    return path


def load_model(name_or_path: str | Path = "default") -> Model:
    """Load a model. No code in the file is executed.

    Args:
        name_or_path: A shipped model ("default", "paper" or "firenet"), or a model file's path.

    Raises:
        UserError: The file is missing, damaged, or of a later format version.
    """
    path = find_model(name_or_path)
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        manifest = json.loads(arrays[ArchiveEntry.MANIFEST].tobytes())
        format_name, version = manifest[ManifestKey.FORMAT], manifest[ManifestKey.VERSION]
        if format_name != FORMAT_NAME or version not in range(1, FORMAT_VERSION + 1):
            raise UserError(
                f"{path} is {format_name} version {version}, and this release reads "
                f"{FORMAT_NAME} up to version {FORMAT_VERSION}",
                "upgrade speck_flow",
            )
        model = _deserialize_model(manifest, arrays)
        _validate_model(model)
        return model
    except (UserError, PermissionError):
        raise
    except Exception as error:  # zipfile and numpy raise a dozen classes on damaged input
        raise UserError(
            f"{path} is not a valid speck_flow model ({error})",
            "give a file written by `speck-flow train`",
        ) from None


def save_model(model: Model, path: Path) -> None:
    """Write `model` to `path` atomically, in the current format version."""
    layers = Encoder.from_records(model.encoder).layers
    manifest = {
        ManifestKey.FORMAT: FORMAT_NAME,
        ManifestKey.VERSION: FORMAT_VERSION,
        ManifestKey.WINDOW_US: model.window_us,
        ManifestKey.ENCODER: [_serialize_encoder_layer(layer) for layer in layers],
        ManifestKey.TRAINING_WEIGHTS: list(model.weights),
        ManifestKey.CARD: model.card,
        ManifestKey.UNSHUFFLE_FACTOR: model.fold,
    }
    if model.traces:
        manifest[ManifestKey.TRACES] = model.traces
    arrays: dict[str, Any] = {}
    if model.firenet:
        manifest[ManifestKey.FIRENET], arrays = serialize_firenet(model.firenet)
    arrays[ArchiveEntry.MANIFEST] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    arrays[ArchiveEntry.HEAD_ONNX] = np.frombuffer(model.head_onnx, np.uint8)
    for index, layer in enumerate(layers):
        arrays[ArchiveEntry.ENCODER_WEIGHT.format(index=index)] = layer.weight
    for name, weight in model.weights.items():
        arrays[ArchiveEntry.TRAINING_WEIGHT.format(name=name)] = weight
    with write_atomically(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, **arrays)


def _deserialize_model(manifest: dict[str, Any], arrays: dict[str, np.ndarray]) -> Model:
    layers = tuple(
        _deserialize_encoder_layer(record, arrays[ArchiveEntry.ENCODER_WEIGHT.format(index=index)])
        for index, record in enumerate(manifest[ManifestKey.ENCODER])
    )
    if ArchiveEntry.ENCODER_WEIGHT.format(index=len(layers)) in arrays:
        raise ValueError(f"it has weights for more than the {len(layers)} listed encoder layers")
    has_firenet = ManifestKey.FIRENET in manifest
    return Model(
        encoder=Encoder(layers).to_records(),
        head_onnx=arrays[ArchiveEntry.HEAD_ONNX].tobytes(),
        weights={
            name: arrays[ArchiveEntry.TRAINING_WEIGHT.format(name=name)]
            for name in manifest[ManifestKey.TRAINING_WEIGHTS]
        },
        window_us=manifest[ManifestKey.WINDOW_US],
        card=manifest[ManifestKey.CARD],
        fold=manifest.get(ManifestKey.UNSHUFFLE_FACTOR, 1),
        firenet=deserialize_firenet(manifest[ManifestKey.FIRENET], arrays) if has_firenet else None,
        traces=manifest.get(ManifestKey.TRACES),
    )


def _validate_model(model: Model) -> None:
    """Raise `ValueError` for a field that no stage could use. The chip's limits are not checked."""
    _check_integer(ManifestKey.WINDOW_US, model.window_us, *WINDOW_RANGE_US)
    _check_integer(ManifestKey.UNSHUFFLE_FACTOR, model.fold, 1, SENSOR_PX)
    if not isinstance(model.card, dict) or not isinstance(model.traces, dict | None):
        raise ValueError(f"{ManifestKey.CARD} or {ManifestKey.TRACES} is not a mapping")
    if model.traces is not None:
        constants = (np.array(values, float) for values in model.traces.values())
        if not model.traces or not all(np.isfinite(array).all() for array in constants):
            raise ValueError(f"{ManifestKey.TRACES} is empty or not finite")
    layers, shape = Encoder.from_records(model.encoder).layers, INPUT_SHAPE
    for layer in layers:
        _check_integer(EncoderLayerKey.STRIDE, layer.stride, 1, SENSOR_PX)
        _check_integer(EncoderLayerKey.PADDING, layer.padding, 0, SENSOR_PX)
        _check_integer(EncoderLayerKey.THRESHOLD_HIGH, layer.threshold_high, 1, 2**31 - 1)
        _check_integer(EncoderLayerKey.THRESHOLD_LOW, layer.threshold_low, -(2**31), 0)
        weight = layer.weight
        if weight.ndim != 4 or weight.shape[1:3] != (shape[0], weight.shape[3]):
            raise ValueError(f"an encoder layer has weights of shape {weight.shape}")
        if weight.dtype.kind not in "iu" or not isinstance(layer.reset_to_zero, int):
            raise ValueError("an encoder layer's weights or reset have the wrong type")
        shape = layer.compute_output_shape(shape)
    if layers and (min(shape) < 1 or shape[0] % model.fold**2):
        raise ValueError(f"the encoder has {len(layers)} layers and an output of shape {shape}")


def _check_integer(name: str, value: object, minimum: int, maximum: int) -> None:
    if type(value) is not int or not minimum <= value <= maximum:
        raise ValueError(f"{name} is {value!r}, not an integer from {minimum} to {maximum}")


def _serialize_encoder_layer(layer: Layer) -> dict[str, Any]:
    return {
        EncoderLayerKey.STRIDE: layer.stride,
        EncoderLayerKey.PADDING: layer.padding,
        EncoderLayerKey.THRESHOLD_HIGH: layer.threshold_high,
        EncoderLayerKey.THRESHOLD_LOW: layer.threshold_low,
        EncoderLayerKey.RESET_TO_ZERO: layer.reset_to_zero,
    }


def _deserialize_encoder_layer(record: dict[str, Any], weight: np.ndarray) -> Layer:
    reject_unknown_keys(record, EncoderLayerKey)
    return Layer(
        weight=weight,
        stride=record[EncoderLayerKey.STRIDE],
        padding=record[EncoderLayerKey.PADDING],
        threshold_high=record[EncoderLayerKey.THRESHOLD_HIGH],
        threshold_low=record[EncoderLayerKey.THRESHOLD_LOW],
        reset_to_zero=record.get(EncoderLayerKey.RESET_TO_ZERO, False),
    )
