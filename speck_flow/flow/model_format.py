"""The wire names of the model file; see docs/formats.md.

Every string here is part of the released format and must not change. No other module defines these
names, so Python classes and fields can be renamed freely. The names of the arrays under `weights/`
belong to each network in `speck_flow.learn`.
"""

from collections.abc import Iterable

FORMAT_NAME = "speck_flow.model"
FORMAT_VERSION = 2  # version 1, which is only read, has no `firenet` and no `traces`


class ArchiveEntry:
    """The names of the arrays in the numpy archive, some as templates for `str.format`."""

    MANIFEST = "manifest"
    HEAD_ONNX = "head_onnx"
    ENCODER_WEIGHT = "encoder/{index}"
    TRAINING_WEIGHT = "weights/{name}"
    FIRENET_ARRAY = "firenet/{key}"
    FIRENET_LAYER_ARRAY = "firenet/{index}/{key}"


class ManifestKey:
    """The top-level keys of the JSON manifest."""

    FORMAT = "format"
    VERSION = "version"
    WINDOW_US = "window_us"
    ENCODER = "encoder"
    TRAINING_WEIGHTS = "weights"
    CARD = "card"
    UNSHUFFLE_FACTOR = "fold"
    TRACES = "traces"
    FIRENET = "firenet"


class EncoderLayerKey:
    """The keys of each item of `ManifestKey.ENCODER`."""

    STRIDE = "stride"
    PADDING = "padding"
    THRESHOLD_HIGH = "threshold_high"
    THRESHOLD_LOW = "threshold_low"
    RESET_TO_ZERO = "reset_to_zero"


class TraceKey:
    """The keys of `ManifestKey.TRACES`."""

    FILTERS = "filters"
    BAND_CONSTANTS = "bands"


class FireNetKey:
    """The keys of `ManifestKey.FIRENET`. An array is stored as the name of its archive entry."""

    NUMBER_FORMAT = "kind"
    LAYERS = "layers"
    HEAD_WEIGHT = "head_weight"
    HEAD_BIAS = "head_bias"
    HEAD_STEP = "head_step"  # integer networks only
    FLOW_SCALE_PX = "flow_scale_px"
    RESOLUTION = "resolution"
    POOL_PX = "pool_px"
    READOUT = "readout"


class FireNetNumberFormat:
    """The values of `FireNetKey.NUMBER_FORMAT`."""

    FLOAT = "float"
    INTEGER = "integer"


class FireNetLayerKey:
    """The keys of each item of `FireNetKey.LAYERS`."""

    WEIGHT = "weight"
    RECURRENT = "recurrent"
    LEAK = "leak"
    THRESHOLD = "threshold"
    GAIN = "gain"  # integer networks only


class ReadoutKey:
    """The keys of `FireNetKey.READOUT`."""

    BLUR_CELLS = "blur_cells"
    MEMORY_WINDOWS = "memory_windows"
    HALF_CONFIDENCE_EVENTS = "half_sure_events"


def reject_unknown_keys(keys: Iterable[str], key_table: type) -> None:
    """Raise `ValueError` if `keys` has one that `key_table`, a class of this module, lacks."""
    known_keys = {value for name, value in vars(key_table).items() if name.isupper()}
    if unknown_keys := set(keys) - known_keys:
        raise ValueError(f"unknown keys {sorted(unknown_keys)}")
