"""Seeded FireNets, and a dense reference implementation of description.py."""

import numpy as np
from hypothesis import strategies as st

from speck_flow.flow.firenet.description import (
    FloatFireNet,
    FloatLayer,
    IntegerFireNet,
    IntegerLayer,
    concatenate_kernels,
)
from speck_flow.flow.model import save_model
from speck_flow.flow.pipeline import build_firenet_model

RECURRENCES = st.lists(st.booleans(), min_size=1, max_size=4)


def make_float_firenet(
    seed=0, channels=6, resolution=12, recurrent=(False, True, False), pool_px=1
):
    rng = np.random.default_rng(seed)

    def sample_kernel(input_channels, leak):
        weight = rng.normal(0.02, 0.5 / input_channels**0.5, (channels, input_channels, 3, 3))
        return np.float32(weight / np.sqrt(1 - leak).reshape(-1, 1, 1, 1))

    layers = []
    for index, is_recurrent in enumerate(recurrent):
        leak = np.float32(rng.choice([0.02, 0.5, 0.8, 0.95], channels))
        recurrent_weight = sample_kernel(channels, leak) / 2 if is_recurrent else None
        threshold = np.float32(rng.uniform(0.4, 1, channels))
        layers.append(
            FloatLayer(
                sample_kernel(channels if index else 2, leak), recurrent_weight, leak, threshold
            )
        )
    head = np.float32(rng.normal(0, 0.3, (2, channels)))
    bias = np.float32(rng.normal(0, 0.1, 2)) if seed % 2 else None
    return FloatFireNet(tuple(layers), head, bias, 4.0, resolution, pool_px)


def make_integer_firenet(
    seed=0, channels=6, resolution=12, recurrent=(False, True, False), min_weight=-128
):
    """Sample the types' full ranges. A high minimum weight makes every neuron spike."""
    rng = np.random.default_rng(seed)

    def sample_weights(*shape):
        return rng.integers(min_weight, 128, shape).astype(np.int8)

    layers = tuple(
        IntegerLayer(
            sample_weights(channels, channels if index else 2, 3, 3),
            sample_weights(channels, channels, 3, 3) if is_recurrent else None,
            rng.choice([0, 5, 128, 243, 255], channels).astype(np.uint8),
            rng.choice([1, 30, 126], channels).astype(np.int8),
            rng.choice([1, 20, 255], channels).astype(np.uint8),
        )
        for index, is_recurrent in enumerate(recurrent)
    )
    bias = rng.integers(-300, 300, 2).astype(np.int16) if seed % 2 else None
    step = float(rng.choice([1e-5, 2e-3, 0.05]))
    return IntegerFireNet(layers, sample_weights(2, channels), bias, step, 4.0, resolution)


def save_firenet(net, path):
    save_model(build_firenet_model(net, {}, {}), path)
    return path


def make_random_counts(seed, resolution, steps=12, hot_pixel_count=255):
    """Return empty, sparse and dense windows, some with a hot pixel."""
    rng = np.random.default_rng(seed)
    rates = rng.choice([0, 0, 0.01, 0.1, 1.5], (steps, 1, 1, 1))
    rates[0] = 0.5
    counts = rng.poisson(rates, (steps, 2, resolution, resolution))
    counts[::5, 1, -1, 0] = hot_pixel_count
    return counts.astype(np.uint8)


def simulate_dense_steps(net, counts):
    """Yield each step's voltages (layer, channel, row, column) and flow."""
    is_integer = isinstance(net, IntegerFireNet)
    shape = (len(net.layers), net.head_weight.shape[1], *counts.shape[-2:])
    v, z = np.zeros(shape), np.zeros(shape)
    for step, x in enumerate(np.minimum(counts, 127) if is_integer else counts):
        for i, layer in enumerate(net.layers):
            x = x if layer.recurrent is None else np.concatenate([x, z[i]])
            padded_input = np.pad(x.astype(float), ((0, 0), (1, 1), (1, 1)))
            patches = np.lib.stride_tricks.sliding_window_view(padded_input, (3, 3), (1, 2))
            current = np.einsum("oikl,iyxkl->oyx", concatenate_kernels(layer), patches)
            leak, threshold = layer.leak[:, None, None], layer.threshold[:, None, None]
            if is_integer:
                u = leak * v[i] * (1 - z[i]) + layer.gain[:, None, None] * current
                z[i] = u > 256.0 * threshold
                v[i] = np.where(z[i], 127, np.maximum((u + step * 159 % 256) // 256, -128))
            else:
                v[i] = leak * v[i] * (1 - z[i]) + (1 - leak) * current
                z[i] = v[i] > threshold
            x = z[i]
        sums = np.einsum("oi,iyx->oyx", net.head_weight, x)
        sums += 0 if net.head_bias is None else net.head_bias[:, None, None]
        yield v.copy(), net.flow_scale_px * np.tanh(sums * (net.head_step if is_integer else 1))
