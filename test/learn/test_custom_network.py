"""A user's own network: the example, and the rule that only a recipe imports a module."""

import re
import runpy
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from speck_flow.cli.main import main
from speck_flow.errors import UserError
from speck_flow.flow.model import load_model, save_model
from speck_flow.flow.pipeline import FlowPipeline
from speck_flow.learn.networks import get_network_class, import_recipe_network, load_network

EXAMPLE_PATH = Path(__file__).parents[2] / "examples/custom_network.py"
MODULE_NAME = "custom_network"
NETWORK_NAME = f"{MODULE_NAME}:TinyFlowNet"
SHORT_RECIPE = "{clips: 4, windows: 30, batch: 2, unroll: 5, steps: 2}"


@pytest.fixture(autouse=True)
def importable_example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE_PATH.parent)
    yield
    sys.modules.pop(MODULE_NAME, None)


@pytest.fixture
def custom_model_path(tmp_path):
    """An untrained model file whose card names the example's module, which is not imported."""
    example = runpy.run_path(str(EXAMPLE_PATH))
    net = example["TinyFlowNet"](example["TinyOptions"]())
    save_model(net.to_model({"network": NETWORK_NAME}), tmp_path / "custom.npz")
    return tmp_path / "custom.npz"


def run_train(directory, recipe, *arguments):
    (directory / "recipe.yaml").write_text(recipe)
    paths = directory / "recipe.yaml", "--out", directory / "out.npz", "--work", directory
    return main(["train", *map(str, (*paths, *arguments))])


def test_example_trains_saves_and_estimates_flow(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE_PATH), str(tmp_path)])
    runpy.run_path(str(EXAMPLE_PATH), run_name="__main__")
    assert len(re.findall(r"u = -?\d+\.\d px/s", capsys.readouterr().out)) == 10
    assert load_model(tmp_path / "tiny.npz").weights["head.layers.0.weight"].shape == (8, 64, 3, 3)


def test_model_file_never_imports_its_network(custom_model_path, tmp_path, capsys):
    model = load_model(custom_model_path)
    FlowPipeline(model)
    with pytest.raises(UserError, match="is not imported"):
        load_network(model)
    assert run_train(tmp_path, SHORT_RECIPE, "--from", custom_model_path) == 1
    assert f"--set network={NETWORK_NAME}" in capsys.readouterr().err
    assert MODULE_NAME not in sys.modules


def test_recipe_stored_in_builtin_model_never_imports():
    shipped = load_model("firenet")
    card = shipped.card | {"recipe": shipped.card["recipe"] | {"network": NETWORK_NAME}}
    with pytest.raises(UserError, match="cannot start from"):
        import_recipe_network(card["recipe"], replace(shipped, card=card))
    assert MODULE_NAME not in sys.modules


def test_imported_network_loads_from_model_file(custom_model_path):
    model = load_model(custom_model_path)
    import_recipe_network({"network": NETWORK_NAME}, model)
    assert type(load_network(model)) is sys.modules[MODULE_NAME].TinyFlowNet


def test_train_fine_tunes_network_named_in_recipe(custom_model_path, tmp_path):
    arguments = "--from", custom_model_path, "--set", f"network={NETWORK_NAME}"
    assert run_train(tmp_path, SHORT_RECIPE, *arguments) == 0
    assert load_model(tmp_path / "out.npz").card["network"] == NETWORK_NAME


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent_module:Net", "cannot import"),
        (f"{MODULE_NAME}:Absent", "not a subclass"),
        (f"{MODULE_NAME}:TinyHead", "not a subclass"),
        (f"{MODULE_NAME}:Network", "not a subclass"),
        ("examples/custom_network.py:TinyFlowNet", "no network"),
        (["trace"], "no network"),
    ],
)
def test_invalid_network_name_raises_user_error(name, cause):
    with pytest.raises(UserError, match=cause):
        import_recipe_network({"network": name}, None)
        get_network_class(name)
