"""A FireNet in the model file."""

import json
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speck_flow.errors import UserError
from speck_flow.flow.model import load_model
from support.firenet_networks import (
    RECURRENCES,
    make_float_firenet,
    make_integer_firenet,
    save_firenet,
)


@given(
    st.sampled_from([make_float_firenet, make_integer_firenet]),
    st.integers(0, 9),
    st.integers(1, 32),
    RECURRENCES,
)
def test_firenet_survives_a_round_trip(tmp_path_factory, make_network, seed, channels, recurrent):
    net = make_network(seed, channels, 32, recurrent)
    loaded = load_model(save_firenet(net, tmp_path_factory.getbasetemp() / "round.npz")).firenet
    assert type(loaded) is type(net)
    np.testing.assert_equal(asdict(loaded), asdict(net))


def patch_model_file(path, arrays=None, **overrides):
    content = dict(np.load(path))
    manifest = json.loads(content["manifest"].tobytes())
    manifest["firenet"] |= overrides
    content |= {"manifest": np.frombuffer(json.dumps(manifest).encode(), np.uint8)} | (arrays or {})
    np.savez(path, **{name: value for name, value in content.items() if value is not None})
    return path


@pytest.mark.parametrize(
    ("corruption", "cause"),
    [
        ({"kind": "analogue"}, "not a valid speck_flow model"),
        ({"unknown_key": 1}, "unknown_key"),
        ({"layers": []}, "layers are missing"),
        ({"layers": 3}, "not a valid speck_flow model"),
        ({"resolution": 10**6}, "resolution"),
        ({"resolution": 12.5}, "resolution"),
        ({"pool_px": 3}, "pool_px"),
        ({"head_step": 0}, "head_step"),
        ({"head_step": 1e-320}, "head_step"),
        ({"head_weight": None}, "head_weight"),
        ({"head_weight": 3}, "head_weight"),
        ({"flow_scale_px": float("nan")}, "flow_scale_px"),
        ({"readout": {"blur_cells": -1}}, "readout"),
        ({"arrays": {"firenet/1/recurrent": None}}, "not a valid speck_flow model"),
        ({"arrays": {"firenet/1/weight": np.zeros((6, 5, 3, 3), np.int8)}}, "weight is not int8"),
        ({"arrays": {"firenet/0/leak": np.zeros(6, np.float32)}}, "leak is not uint8"),
        ({"arrays": {"firenet/2/threshold": np.zeros(6, np.int8)}}, "threshold is out of range"),
        ({"arrays": {"firenet/head_weight": np.zeros((), np.int8)}}, "head_weight"),
    ],
)
def test_load_model_names_the_corrupt_firenet_field(tmp_path, corruption, cause):
    with pytest.raises(UserError, match=cause):
        load_model(
            patch_model_file(
                save_firenet(make_integer_firenet(), tmp_path / "net.npz"), **corruption
            )
        )


def test_load_model_rejects_nan_weights(tmp_path):
    weight = np.full((6, 2, 3, 3), np.nan, np.float32)
    path = patch_model_file(
        save_firenet(make_float_firenet(), tmp_path / "net.npz"), {"firenet/0/weight": weight}
    )
    with pytest.raises(UserError, match="weight is out of range"):
        load_model(path)


@given(st.floats(0, 0.999))
def test_load_model_rejects_a_truncated_firenet(tmp_path_factory, fraction):
    path = save_firenet(make_integer_firenet(), tmp_path_factory.mktemp("model") / "cut.npz")
    content = path.read_bytes()
    path.write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(UserError, match="not a valid speck_flow model"):
        load_model(path)
