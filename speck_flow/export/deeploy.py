"""Compiles the LIF graph with Deeploy, which needs a separate Python environment."""

import json
import tempfile
from pathlib import Path

import onnx

from speck_flow.errors import UserError
from speck_flow.export.c_source import render_template, write_interface
from speck_flow.export.onnx_graph import build_lif_graph
from speck_flow.export.toolchains import run_command
from speck_flow.flow.firenet.description import FireNet, IntegerFireNet, count_channels

REQUIREMENT = "deeploy-pulp==0.2.1"
SCRIPT = Path(__file__).with_name("deeploy_generate.py")


def find_deeploy(environment: Path | None) -> Path:
    """Return the Python executable of the virtual `environment`, which must contain Deeploy."""
    remedy = f"install {REQUIREMENT} in a virtual environment of its own, and give it as --deeploy"
    if environment is None:
        raise UserError("the Deeploy targets need Deeploy", remedy)
    python = environment.expanduser().absolute() / "bin/python"
    if not python.is_file():
        raise UserError(f"{environment} is not a virtual environment", remedy)
    run_command([python, "-I", "-c", "import Deeploy"], remedy=remedy)
    return python


def write_deeploy(net: FireNet, window_us: int, directory: Path, target: str, python: Path) -> int:
    """Generate C for `net` with Deeploy, and return its peak heap use in bytes.

    Args:
        net: The network.
        window_us: The duration of one step.
        directory: The output directory.
        target: "generic" or "siracusa".
        python: The executable that `find_deeploy` returned.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = Path(temporary_directory)
        onnx.save(build_lif_graph(net), work_directory / "graph.onnx")
        run_command([python, "-I", SCRIPT, "graph.onnx", target, "fragments.json"], work_directory)
        fragments = json.loads((work_directory / "fragments.json").read_text())
    write_interface(net, window_us, directory)
    integer = isinstance(net, IntegerFireNet)
    render_template(
        "kernels.h", directory, target=target, integer=integer, channels=count_channels(net)
    )
    render_template("network.c", directory, target=target, **fragments)
    return fragments["heap_bytes"]
