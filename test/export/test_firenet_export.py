"""Runs the ONNX, C and Deeploy exports and compares them with the engine."""

import json
import os
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from speck_flow.cli.main import main
from speck_flow.errors import UserError
from support.firenet_networks import (
    RECURRENCES,
    make_float_firenet,
    make_integer_firenet,
    make_random_counts,
    save_firenet,
    simulate_dense_steps,
)

onnx = pytest.importorskip("onnx", reason="needs the train extra")

from speck_flow.export import targets, toolchains  # noqa: E402
from speck_flow.export.c_source import write_c  # noqa: E402
from speck_flow.export.onnx_graph import build_lif_graph, build_standard_graph  # noqa: E402
from speck_flow.export.targets import ExportCheck, run_onnx  # noqa: E402

DEEPLOY = os.environ.get("SPECK_FLOW_DEEPLOY")
needs_cc, needs_rv32 = (
    pytest.mark.skipif(bool(error_message), reason=error_message)
    for error_message in (
        toolchains.find_missing_host_tools(),
        toolchains.find_missing_rv32_tools(),
    )
)
needs_deeploy = pytest.mark.skipif(
    not DEEPLOY, reason="set SPECK_FLOW_DEEPLOY to a virtual environment that has Deeploy"
)
SIZES = st.integers(0, 10**6), st.integers(1, 32), st.integers(1, 9), RECURRENCES


@pytest.fixture
def export(tmp_path, capsys):
    def run(model, *arguments):
        path = model if isinstance(model, str) else save_firenet(model, tmp_path / "net.npz")
        command = ["export", "--model", path, "--out", tmp_path / "my out", "--steps", 4]
        return main([*map(str, [*command, *arguments])]), *capsys.readouterr()

    return run


@settings(max_examples=12)
@given(*SIZES, st.sampled_from([build_standard_graph, build_lif_graph]))
def test_integer_onnx_is_bit_exact(tmp_path_factory, seed, channels, side, recurrent, graph):
    check = ExportCheck(
        make_integer_firenet(seed, channels, side, recurrent), make_random_counts(seed, side)
    )
    onnx.save(graph(check.net), path := tmp_path_factory.getbasetemp() / "integer.onnx")
    assert np.array_equal(run_onnx(path, check.inputs), check.expected)


@pytest.mark.parametrize("graph", [build_standard_graph, build_lif_graph])
@pytest.mark.parametrize("seed", [0, 1])
def test_float_onnx_matches_dense_reference(tmp_path, graph, seed):
    net, counts = (
        make_float_firenet(seed),
        make_random_counts(seed, 12, hot_pixel_count=9).astype(np.float32),
    )
    onnx.save(graph(net), tmp_path / "float.onnx")
    expected = [flow for _, flow in simulate_dense_steps(net, counts)]
    assert np.abs(run_onnx(tmp_path / "float.onnx", counts) - expected).max() < 1e-4


@pytest.mark.parametrize("make_net", [make_float_firenet, make_integer_firenet])
def test_standard_graph_has_no_custom_nodes_and_lif_graph_has_one_per_layer(make_net):
    standard, single = build_standard_graph(make_net()), build_lif_graph(make_net())
    assert {node.domain for node in standard.graph.node} == {""} and not standard.functions
    assert [node.op_type for node in single.graph.node].count("LIF") == 3
    for model in (standard, single):
        onnx.checker.check_model(model, full_check=True)
        states = [port.name for port in model.graph.input[1:]]
        assert {"voltage_0", "voltage_1", "spikes_1", "voltage_2"} <= set(states)
        assert [port.name for port in model.graph.output[1:]] == [f"next_{s}" for s in states]


def assert_bit_exact(net, directory, rv32, seed=0):
    check = ExportCheck(net, make_random_counts(seed, net.resolution))
    write_c(net, 10_000, directory)
    assert np.array_equal(toolchains.run_c(directory, check.inputs, rv32).flow, check.expected)


@needs_cc
@settings(max_examples=8)
@given(*SIZES)
def test_c_is_bit_exact_on_host(tmp_path_factory, seed, channels, side, recurrent):
    net = make_integer_firenet(seed, channels, side, recurrent)
    assert_bit_exact(net, tmp_path_factory.getbasetemp(), False, seed)


@needs_cc
def test_c_is_strict_c99_and_stays_in_bounds(tmp_path, monkeypatch):
    """Every neuron fires, which overflows the packed sums, and offsets need 32 bits."""
    strict_flags = "-std=c99 -pedantic -Wall -Wextra -Werror -fsanitize=undefined,bounds"
    monkeypatch.setattr(
        toolchains, "FLAGS", (*strict_flags.split(), "-fsanitize-undefined-trap-on-error")
    )
    assert_bit_exact(make_integer_firenet(1, 32, 33, (True, True), min_weight=100), tmp_path, False)


@needs_rv32
@pytest.mark.parametrize(("channels", "lowest"), [(3, -128), (30, -40)])
def test_c_is_bit_exact_on_rv32(tmp_path, channels, lowest):
    assert_bit_exact(make_integer_firenet(1, channels, min_weight=lowest), tmp_path, True)


@needs_rv32
def test_c_links_without_library_and_cost_scales_with_spikes(tmp_path):
    write_c(make_integer_firenet(0, 8, 24, (False, False), min_weight=-60), 10_000, tmp_path)
    flags = *toolchains.RV32_FLAGS, *toolchains.FLAGS, "-nostdlib", "-e", "firenet_step"
    subprocess.run([toolchains.RV32_CC, *flags, "firenet.c"], cwd=tmp_path, check=True)
    counts = np.zeros((4, 2, 24, 24), np.uint8)
    counts[2, 0, 9, 9], counts[3] = 5, 5
    empty, empty_again, one_event, dense = toolchains.run_c(tmp_path, counts, True).instructions
    assert empty == empty_again < one_event < 1.5 * empty < dense / 3


def test_export_writes_default_targets_for_shipped_model(export, tmp_path):
    status, out, _ = export("firenet", "--json")
    report = json.loads(out)
    assert status == 0 and report == json.loads((tmp_path / "my out/report.json").read_text())
    assert len(list((tmp_path / "my out/onnx").glob("*.onnx"))) == len(report["onnx"]) == 4
    assert report["onnx"]["firenet_int8.onnx"] == "bit-exact"
    if not toolchains.find_missing_rv32_tools():
        assert report["c"]["rv32"] == "bit-exact"
        assert report["c"]["ram_bytes"] > report["network"]["state_bytes"]
        assert 0 < report["c"]["instructions_per_step"] <= report["c"]["most_instructions"]


def test_export_without_compilers_writes_c_and_reports_not_run(export, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    status, out, _ = export(make_integer_firenet(), "--target", "c")
    assert status == 0 and (tmp_path / "my out/c/firenet.c").exists()
    assert out.count("not run") == 2 and "apt-get install" in out and "bit-exact" not in out


def test_export_accepts_recording_as_input(export, tmp_path):
    t_us = np.arange(0, 20_000, 10)
    events = {"t": t_us, "x": 60 + t_us % 7, "y": 60 + t_us % 9, "p": t_us % 3 % 2}
    np.savez(tmp_path / "e.npz", **events, width=128, height=128)
    arguments = "--target", "onnx", "--recording", tmp_path / "e.npz", "--json"
    network = json.loads(export(make_integer_firenet(), *arguments)[1])["network"]
    assert network["steps_tried"] == 2 and network["spike_driven_operations"] > 0


@pytest.mark.parametrize(
    ("model", "arguments", "cause"),
    [
        ("default", [], "is not a FireNet"),
        ("absent", [], "there is no model"),
        (make_float_firenet(), ["--target", "c"], "run speck-flow quantize"),
        ("firenet", ["--steps", "0"], "give 1 to"),
        ("firenet", ["--recording", "absent.npz"], "no such file"),
        ("firenet", ["--target", "all"], "give it as --deeploy"),
        ("firenet", ["--target", "deeploy-generic", "--deeploy", "."], "not a virtual environment"),
    ],
)
def test_export_rejects_invalid_arguments_without_output(export, tmp_path, model, arguments, cause):
    status, out, err = export(model, *arguments)
    assert (status, out, err.count("\n")) == (1, "", 1) and cause in err
    assert not list(tmp_path.glob("*my out*"))


def test_export_preserves_nonempty_directory(export, tmp_path):
    (tmp_path / "my out").mkdir()
    (tmp_path / "my out/mine.c").write_text("mine")
    status, _, err = export("firenet")
    assert status == 1 and "exists already" in err
    assert [path.read_text() for path in (tmp_path / "my out").iterdir()] == ["mine"]


@pytest.mark.parametrize("make_net", [make_float_firenet, make_integer_firenet])
def test_export_discards_output_that_differs_from_engine(export, tmp_path, monkeypatch, make_net):
    def build_mirrored_graph(net):
        return build_lif_graph(replace(net, head_weight=net.head_weight[::-1].copy()))

    monkeypatch.setattr(targets, "build_lif_graph", build_mirrored_graph)
    status, _, err = export(make_net(), "--target", "onnx")
    assert status == 1 and "differs from speck_flow's own engine" in err
    assert not list(tmp_path.glob("*my out*"))


def test_run_command_reports_error_line_of_failed_tool():
    with pytest.raises(UserError, match=r"sh failed \(an error\)"):
        toolchains.run_command(["sh", "-c", "echo an error; echo a note; exit 1"])


@needs_deeploy
@needs_rv32
@pytest.mark.parametrize("make_net", [make_float_firenet, make_integer_firenet])
def test_deeploy_generic_runs_and_siracusa_is_only_generated(export, tmp_path, make_net):
    status, out, _ = export(make_net(1), "--target", "all", "--deeploy", DEEPLOY, "--json")
    generic, siracusa = (json.loads(out)[f"deeploy-{name}"] for name in ("generic", "siracusa"))
    expected = "bit-exact" if make_net is make_integer_firenet else "100.00% of the flow agrees"
    assert (status, generic["host"], generic["rv32"]) == (0, expected, expected)
    assert generic["instructions_per_step"] > 0
    assert "neither compiled nor simulated" in siracusa["status"]
    assert "pi_cl_team_fork" in (tmp_path / "my out/deeploy-siracusa/network.c").read_text()
