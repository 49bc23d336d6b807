"""Fake configuration and event types, with the names and defaults of samna 0.48.5."""

import copy

import numpy as np

from speck_flow.chip.limits import CORE_NEURONS, CORE_WEIGHTS


class Struct:
    """Like a bound C++ struct: fixed fields of fixed types. A dict may be assigned to a struct."""

    def __init__(self, **fields):
        vars(self).update(fields)

    def __setattr__(self, name, value):
        old = getattr(self, name)
        if isinstance(old, Struct):
            for key, item in value.items():
                setattr(old, key, item)
        elif isinstance(old, bool) and type(value).__name__ == "Tensor":  # as sinabs passes
            vars(self)[name] = bool(value)
        elif type(value) is type(old):
            vars(self)[name] = copy.deepcopy(value)
        else:
            raise TypeError(f"{name} takes {type(old).__name__}, not {type(value).__name__}")

    def __eq__(self, other):
        return vars(self) == vars(other)


def _make_xy(value):
    return Struct(x=value, y=value)


def _make_cnn_layer():
    return Struct(
        dimensions=Struct(
            input_shape=Struct(size=_make_xy(1), feature_count=1),
            output_shape=Struct(size=_make_xy(1), feature_count=1),
            padding=_make_xy(0),
            stride=_make_xy(1),
            kernel_size=1,
        ),
        destinations=[Struct(enable=False, layer=0, pooling=1, feature_shift=0) for _ in range(2)],
        weights=[[[[0]]]],
        biases=[0],
        neurons_initial_value=[[[0]]],
        threshold_high=0,
        threshold_low=-1,
        return_to_zero=False,
        leak_enable=False,
        monitor_enable=False,
        input_congestion_balancer_enable=False,
    )


class DvsLayerConfig(Struct):
    def __setattr__(self, name, value):
        super().__setattr__(name, value)
        if name == "monitor_enable" and value:
            self.pass_sensor_events = True


def SpeckConfiguration():
    return Struct(
        cnn_layers=[_make_cnn_layer() for _ in CORE_NEURONS],
        dvs_layer=DvsLayerConfig(
            destinations=[Struct(enable=False, layer=0) for _ in range(2)],
            monitor_enable=False,
            pass_sensor_events=False,
            on_channel=True,
            off_channel=True,
        ),
        dvs_filter=Struct(
            enable=False,
            filter_size=_make_xy(3),
            hot_pixel_filter_enable=True,
            low_pass_mode_enable=False,
            threshold=5,
        ),
        factory_config=Struct(monitor_dual_channel=False),
    )


def validate_configuration(config):
    error_messages = [
        f"layer {core_index}: bad {field_name}"
        for core_index, core in enumerate(config.cnn_layers)
        for field_name in _find_invalid_fields(core_index, core)
    ]
    noise = config.dvs_filter
    if noise.enable and noise.hot_pixel_filter_enable and noise.low_pass_mode_enable:
        error_messages.append("the filter's two modes exclude each other")
    return not error_messages, "\n".join(error_messages)


def _find_invalid_fields(core_index, core):
    size = core.dimensions
    input_config, output_config, kernel = size.input_shape, size.output_shape, size.kernel_size
    weights = np.array(core.weights)
    side = (input_config.size.x + 2 * size.padding.x - kernel) // size.stride.x + 1
    checks = {
        "weight shape": weights.shape
        == (output_config.feature_count, input_config.feature_count, kernel, kernel),
        "weights": weights.dtype.kind == "i" and -128 <= weights.min() <= weights.max() <= 127,
        "output size": output_config.size.x == output_config.size.y == side <= 64,
        "biases": len(core.biases) == output_config.feature_count,
        "states": np.shape(core.neurons_initial_value) == (output_config.feature_count, side, side),
        "thresholds": -(2**15) <= core.threshold_low < 0 <= core.threshold_high < 2**15,
        "weight memory": weights.size <= CORE_WEIGHTS[core_index],
        "neuron memory": output_config.feature_count * side**2 <= CORE_NEURONS[core_index],
    }
    return [name for name, passed in checks.items() if not passed]


class Spike:
    __slots__ = ("feature", "layer", "timestamp", "x", "y")

    def __init__(self, *, layer=0, feature=0, y=0, x=0, timestamp=0):
        self.layer, self.feature, self.y, self.x, self.timestamp = layer, feature, y, x, timestamp


class DvsEvent:
    __slots__ = ("p", "timestamp", "x", "y")

    def __init__(self):
        self.p = self.y = self.x = self.timestamp = 0


class KillSensorPixel:
    __slots__ = ("x", "y")

    def __init__(self):
        self.y = self.x = 0
