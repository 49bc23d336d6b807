"""Runs a hybrid model under variations of chip behavior that are not verified on hardware."""

from itertools import islice

import numpy as np

from speck_flow.chip.emulator import Emulator
from speck_flow.chip.encoder import INPUT_SHAPE, Encoder
from speck_flow.evaluation.sequences import make_simulated_sequences
from speck_flow.flow.head_factory import open_head
from speck_flow.flow.reduction import fit_similarity_flow
from speck_flow.sim.trials import WARM_UP_WINDOWS

CHIP_VARIATIONS = {
    "as emulated": {},
    "fires above threshold": {"at_threshold": False},
    "reordered spikes": {"reordered": True},
    "swapped polarity": {"swapped": True},
    "all three": {"at_threshold": False, "reordered": True, "swapped": True},
}


def compute_mean_flow_error(model, windows, at_threshold=True, reordered=False, swapped=False):
    """Return the mean error of the image translation, divided by the mean true speed.

    Args:
        model: A model with chip layers.
        windows: Pairs of an event window and its true flow, in pixels per window.
        at_threshold: Whether a neuron fires at its threshold, or only above it.
        reordered: Whether to shuffle all spikes of a window before each layer.
        swapped: Whether to swap the ON and OFF polarities.
    """
    emulator = Emulator(Encoder.from_records(model.encoder), at_threshold)
    head, rng, pairs = open_head(model)[0], np.random.default_rng(0), []
    for (events, _, _), truth_px in windows:
        indices = events.polarity ^ swapped, events.y, events.x
        t_us, neuron = events.t_us, np.ravel_multi_index(indices, INPUT_SHAPE).astype(np.int32)
        for layer in emulator.layers:
            t_us, neuron = layer.run(t_us, rng.permutation(neuron) if reordered else neuron)
        counts = np.bincount(neuron, minlength=np.prod(head.counts_shape))
        flow_px, confidence, _ = head.run(counts.reshape(head.counts_shape))
        pairs.append([fit_similarity_flow(field, confidence)[0] for field in (flow_px, truth_px)])
    estimated_px, true_px = np.transpose(pairs[WARM_UP_WINDOWS:])
    return np.abs(estimated_px - true_px).mean() / np.abs(true_px).mean()


def simulate_windows(name, window_count=None):
    """Return the first `window_count` (window, true flow) pairs of simulated sequence `name`."""
    return list(islice(make_simulated_sequences()[name](), window_count))
