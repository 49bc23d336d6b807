import numpy as np
import pytest
import torch

from speck_flow.flow.model import load_model, save_model
from speck_flow.learn.models.firenet.network import FireNet, FireNetOptions
from speck_flow.learn.models.paper.network import VARIANTS, PaperNet, PaperOptions
from speck_flow.learn.models.trace.network import TraceNet, TraceOptions
from speck_flow.learn.network import Network
from speck_flow.learn.networks import load_network
from speck_flow.learn.weight_names import INDEX_PATTERN, WEIGHT_NAMES


@pytest.mark.parametrize("model_name", ["default", "paper", "firenet"])
def test_shipped_weights_survive_load_and_save(model_name, tmp_path):
    shipped = load_model(model_name)
    net = load_network(shipped)
    save_model(net.to_model(shipped.card), tmp_path / "saved.npz")
    saved_weights = load_model(tmp_path / "saved.npz").weights
    assert list(saved_weights) == list(shipped.weights)
    for name, expected in shipped.weights.items():
        np.testing.assert_array_equal(saved_weights[name], expected, strict=True)


def test_table_lists_exactly_the_attributes_of_builtin_networks():
    networks = {
        "trace": [TraceNet(TraceOptions())],
        "paper": [PaperNet(PaperOptions(variant)) for variant in VARIANTS],
        "firenet": [FireNet(FireNetOptions())],
    }
    for name, table in WEIGHT_NAMES.items():
        stored = [key for net in networks[name] for key in net.weights()]
        paths = [path for net in networks[name] for path, _ in net.named_parameters()]
        assert {INDEX_PATTERN.sub("{}", key) for key in stored} == set(table.values())
        assert {INDEX_PATTERN.sub("{}", path) for path in paths} <= set(table)
        assert len(set(table.values())) == len(table)


def test_checkpoint_state_uses_wire_names():
    source, target = (PaperNet(PaperOptions("resnet_gru64")) for _ in range(2))
    state = source.state_dict()
    assert {"encoder.2.first.weight", "encoder.3.second.bias", "head.out.weight"} <= set(state)
    target.load_state_dict(state)
    assert torch.equal(target.encoder[2].conv1.weight, state["encoder.2.first.weight"])


def test_network_without_table_stores_attribute_names():
    net = Network(None)
    net.output_conv = torch.nn.Linear(1, 1)
    assert list(net.weights()) == ["output_conv.weight", "output_conv.bias"]
