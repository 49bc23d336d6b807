"""Writes each export target, runs it where tools are available, and compares it with the engine."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from speck_flow.errors import UserError
from speck_flow.export import toolchains
from speck_flow.export.c_source import write_c
from speck_flow.export.deeploy import write_deeploy
from speck_flow.export.onnx_graph import build_lif_graph, build_standard_graph
from speck_flow.flow.firenet import costs
from speck_flow.flow.firenet.description import FireNet, IntegerFireNet
from speck_flow.flow.firenet.engine import FireNetEngine
from speck_flow.flow.firenet.quantization import dequantize_firenet

# Targets sum floats in a different order, and one flipped spike soon changes others.
FLOAT_STEPS = 3
MIN_FLOAT_AGREEMENT = 0.5
NOT_SIMULATED = "generated, but neither compiled nor simulated: that takes the PULP SDK and GVSoC"

Report = dict[str, Any]


@dataclass(frozen=True)
class ExportCheck:
    """A network, test input `counts` (step, 2, row, column), and the engine's expected output."""

    net: FireNet
    counts: np.ndarray

    @property
    def precision(self) -> str:
        return "int8" if isinstance(self.net, IntegerFireNet) else "float"

    @cached_property
    def inputs(self) -> np.ndarray:
        if self.precision == "int8":
            return self.counts.clip(max=255).astype(np.uint8)
        return self.counts[:FLOAT_STEPS].astype(np.float32)

    @cached_property
    def expected(self) -> np.ndarray:
        engine = FireNetEngine(self.net)
        step = engine.step_in_integers if self.precision == "int8" else engine.step
        return np.array([step(counts) for counts in self.inputs])

    def verify_flow(self, flow: np.ndarray, description: str) -> str:
        """Return how well `flow` matches the engine. On a mismatch, raise naming `description`."""
        if self.precision == "int8":
            if np.array_equal(flow, self.expected):
                return "bit-exact"
        else:
            bias = np.zeros(2) if self.net.head_bias is None else self.net.head_bias
            flows = np.array([flow, self.expected]) / self.net.flow_scale_px
            # Exclude pixels without spikes, where even an incorrect network agrees.
            is_silent = np.isclose(flows, np.tanh(bias)[:, None, None], 0, 1e-6).all(axis=0)
            agrees = np.isclose(flows[0], flows[1], 0, 1e-4)[~is_silent]
            agreeing_fraction = agrees.mean() if agrees.size else 1.0
            if agreeing_fraction >= MIN_FLOAT_AGREEMENT:
                return f"{agreeing_fraction:.2%} of the flow agrees"
        raise UserError(
            f"{description} differs from speck_flow's own engine", "please report this bug"
        )


def write_targets(
    check: ExportCheck,
    window_us: int,
    targets: Collection[str],
    output_directory: Path,
    deeploy_python: Path | None,
) -> Report:
    """Write and verify each target, and return the report.

    Args:
        check: The network and its test input.
        window_us: The duration of one step.
        targets: Names from `TARGETS`.
        output_directory: Receives one subdirectory per target.
        deeploy_python: The Python executable with Deeploy, if a target needs it.
    """
    net = check.net
    report: Report = {
        "network": {
            "kind": check.precision,
            "steps_tried": len(check.inputs),
            "parameter_bytes": costs.count_parameter_bytes(net),
            "state_bytes": costs.count_state_bytes(net),
            "dense_operations": costs.count_dense_operations(net),
            "spike_driven_operations": round(
                costs.count_spike_driven_operations(net, [check.inputs])
            ),
        }
    }
    for target in targets:
        directory = output_directory / target
        directory.mkdir()
        if target == "onnx":
            report[target] = _write_onnx(check, directory)
        elif target == "c":
            assert isinstance(net, IntegerFireNet)
            write_c(net, window_us, directory)
            report[target] = _run_compiled(check, directory)
        else:
            assert deeploy_python
            name = target.removeprefix("deeploy-")
            heap_bytes = write_deeploy(net, window_us, directory, name, deeploy_python)
            run_report = (
                _run_compiled(check, directory) if name == "generic" else {"status": NOT_SIMULATED}
            )
            report[target] = run_report | {"heap_bytes": heap_bytes}
    builtin_count, deeploy_count = (
        report.get(name, {}).get("instructions_per_step") for name in ("c", "deeploy-generic")
    )
    if builtin_count and deeploy_count:
        report["deeploy-generic"]["times_our_instructions"] = round(
            deeploy_count / builtin_count, 1
        )
    return report


def run_onnx(path: Path, counts: np.ndarray) -> np.ndarray:
    """Return the flow (step, 2, row, column) of the graph at `path`, for `counts` of that shape."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    state = {
        port.name: np.zeros(port.shape, np.int8 if port.type == "tensor(int8)" else counts.dtype)
        for port in session.get_inputs()[1:]
    }
    flows = []
    for frame in counts:
        names = ["flow", *(f"next_{name}" for name in state)]
        flow, *next_state = session.run(names, {"counts": frame[None], **state})
        state = dict(zip(state, next_state, strict=True))
        flows.append(flow[0])
    return np.array(flows)


def _write_onnx(check: ExportCheck, directory: Path) -> Report:
    checks, report = [check], {}
    if isinstance(check.net, IntegerFireNet):
        checks.append(ExportCheck(dequantize_firenet(check.net), check.counts))
    for variant in checks:
        for suffix, build_graph in (("", build_standard_graph), ("_lif", build_lif_graph)):
            path = directory / f"firenet_{variant.precision}{suffix}.onnx"
            onnx.save(build_graph(variant.net), path)
            report[path.name] = variant.verify_flow(run_onnx(path, variant.inputs), path.name)
    return report


def _run_compiled(check: ExportCheck, directory: Path) -> Report:
    report: Report = {}
    missing = {
        "host": toolchains.find_missing_host_tools(),
        "rv32": toolchains.find_missing_rv32_tools(),
    }
    for machine, error_message in missing.items():
        if error_message:
            report[machine] = f"not run: {error_message}"
            continue
        run = toolchains.run_c(directory, check.inputs, machine == "rv32")
        report[machine] = check.verify_flow(run.flow, f"the {directory.name} code on {machine}")
        if machine == "rv32":
            report["instructions_per_step"] = round(run.instructions.mean())
            report["most_instructions"] = int(run.instructions.max())
            report |= toolchains.measure_rv32_bytes(directory)
    return report
