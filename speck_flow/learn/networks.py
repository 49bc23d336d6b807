"""Resolves network names: a built-in name, or `module:Class` for a user's own network.

Only a recipe can cause an import. A model file is data, so the name in its card resolves only to
a built-in network or to a class that is already imported.
"""

import re
import sys
from collections.abc import Mapping
from importlib import import_module
from pkgutil import resolve_name
from typing import Any

from speck_flow.core.settings import build_settings
from speck_flow.errors import UserError
from speck_flow.flow.model import Model
from speck_flow.learn.network import Network

NETWORKS = {
    "trace": "speck_flow.learn.models.trace.network:TraceNet",
    "paper": "speck_flow.learn.models.paper.network:PaperNet",
    "firenet": "speck_flow.learn.models.firenet.network:FireNet",
}
TRAINING_ONLY_OPTIONS = ("bfloat16", "search")  # configure a training run, not the network
CLASS_PATH_PATTERN = re.compile(r"(?P<module>\w+(\.\w+)*):(?P<class_name>\w+)")


def drop_training_only_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return `options` without `TRAINING_ONLY_OPTIONS`."""
    return {name: value for name, value in options.items() if name not in TRAINING_ONLY_OPTIONS}


def import_recipe_network(settings: Mapping[str, Any], start_model: Model | None) -> None:
    """Import the module that a recipe's `network: module:Class` names. Ignore any other value.

    Args:
        settings: The recipe.
        start_model: The model that training starts from, if any.

    Raises:
        UserError: The import fails, or `start_model` is a built-in network. Quantization-aware
            training repeats the recipe stored in such a model, which must not cause an import.
    """
    name = settings.get("network")
    if not (match := _match_class_path(name)):
        return
    if start_model and (start_name := str(start_model.card.get("network"))) in NETWORKS:
        raise UserError(
            f"network {name} cannot start from a model of the built-in network {start_name}",
            f"set network to {start_name}, or train without start_from",
        )
    try:
        import_module(match["module"])
    except ImportError as error:
        raise UserError(
            f"cannot import network {name} ({error})",
            "install its module, or add the module's directory to PYTHONPATH",
        ) from None


def get_network_class(name: object) -> type[Network]:
    """Return the class of the network `name`. Never imports a module that `name` specifies."""
    if isinstance(name, str) and name in NETWORKS:
        return resolve_name(NETWORKS[name])
    if not (match := _match_class_path(name)):
        raise UserError(
            f"there is no network {name!r}",
            f"give module:Class or one of: {', '.join(NETWORKS)}",
        )
    if (module := sys.modules.get(match["module"])) is None:
        raise UserError(
            f"network {name} is not imported, and a model file cannot import it",
            f"if you trust that module, train with --set network={name}, or import it in Python",
        )
    # Not `getattr`: a module's `__getattr__` may import other modules.
    network_class = vars(module).get(match["class_name"])
    if not (
        isinstance(network_class, type)
        and issubclass(network_class, Network)
        and hasattr(network_class, "Options")
    ):
        raise UserError(
            f"network {name} is not a subclass of speck_flow.learn.network.Network with Options",
            "see examples/custom_network.py",
        )
    return network_class


def load_network(model: Model, **overrides: Any) -> Network:
    """Build the torch network of `model` and load its weights. `overrides` replace its options."""
    network_class = get_network_class(model.card.get("network"))
    options = drop_training_only_options(model.card.get("options", {})) | overrides
    net = network_class(build_settings(network_class.Options, options))
    net.start_from(model)
    return net


def _match_class_path(name: object) -> re.Match[str] | None:
    return CLASS_PATH_PATTERN.fullmatch(name) if isinstance(name, str) else None
