"""The benchmarks, and their report. See docs/results.md."""

import platform
from collections import deque
from typing import Any

import torch
from tqdm import tqdm

from speck_flow.bench.firenet import FRAME_COUNT, make_default_step_functions
from speck_flow.bench.host import make_host_workload, make_paper_workload
from speck_flow.bench.inputs import Span, render_spans, resample_event_rate
from speck_flow.bench.timing import Workload, measure_seconds_per_unit
from speck_flow.chip.encoder import Encoder
from speck_flow.chip.windows import EmulatedReader
from speck_flow.errors import UserError
from speck_flow.evaluation.tables import format_markdown_table
from speck_flow.flow.model import Model
from speck_flow.flow.onnx_graph import measure_run_time_s, open_available_graphs
from speck_flow.learn.models.paper.network import VARIANTS, PaperOptions
from speck_flow.parameters import override_parameters, read_parameters
from speck_flow.sim.clips import WINDOW_S
from speck_flow.sim.closed_loop import fly
from speck_flow.sim.monte_carlo import build_flight_config, build_scenario

EVENTS_PER_S = 200_000
HOVER_S = 10.0
PAPER = PaperOptions().variant
# The (baseline, subject) cost of each ratio. The cost of "real_time" is 1 s per second.
RATIOS = {
    "host_vs_paper_head": (PAPER, "host"),
    "host_vs_paper_ann": (f"{PAPER}_ann", "host"),
    "emulator_vs_real_time": ("real_time", "emulator"),
    "sim_vs_real_time": ("real_time", "sim"),
    "firenet_vs_snntorch": ("snntorch", "firenet"),
}


def run_benchmarks(model: Model, seed: int, budget_s: float) -> dict[str, Any]:
    """Time all workloads on one thread and return the JSON report.

    Args:
        model: The model to time.
        seed: Seed of the simulated events and of the simulated flight.
        budget_s: Time to spend measuring, excluding set-up and the minimum number of rounds.
    """
    torch.set_num_threads(1)
    spans = render_spans(seed)
    groups = (
        lambda: _make_host_workloads(model, spans),
        lambda: {
            "emulator": _make_emulator_workload(model, spans),
            "sim": _make_hover_workload(model, seed),
        },
        _make_firenet_workloads,
    )
    costs_s = {"real_time": 1.0}
    for group in tqdm(groups, "timing", leave=False, disable=None):
        costs_s |= measure_seconds_per_unit(group(), budget_s / len(groups))
    graphs = open_available_graphs(model.head_onnx) if model.head_onnx else []
    return {
        "ratios": {
            name: costs_s[baseline] / costs_s[subject]
            for name, (baseline, subject) in RATIOS.items()
        },
        "costs_s": costs_s,
        "rates_hz": {name: 1 / costs_s[name] for name in ("host", *VARIANTS, f"{PAPER}_ann")},
        "providers_s": {graph.provider: measure_run_time_s(graph) for graph in graphs},
        "machine": platform.machine(),
    }


def format_report(report: dict[str, Any]) -> str:
    """Format the `report` of `run_benchmarks` as Markdown tables."""
    costs_ms = {name: f"{1e3 * cost_s:.3f}" for name, cost_s in report["costs_s"].items()}
    ratios = [
        (name, costs_ms[baseline], costs_ms[subject], f"{report['ratios'][name]:.1f}")
        for name, (baseline, subject) in RATIOS.items()
    ]
    rates = [(name, f"{rate_hz:.0f}") for name, rate_hz in report["rates_hz"].items()]
    providers = [(name, f"{1e3 * cost_s:.3f}") for name, cost_s in report["providers_s"].items()]
    return "\n\n".join(
        [
            format_markdown_table(("Comparison", "Baseline, ms", "Ours, ms", "Ratio"), ratios),
            format_markdown_table(
                ("On the host: ours, then the paper's", "Windows a second"), rates
            ),
            format_markdown_table(("Provider", "The model's ONNX graph, ms"), providers),
        ]
    )


def _make_host_workloads(model: Model, spans: list[Span]) -> dict[str, Workload]:
    return {
        "host": make_host_workload(model, spans),
        f"{PAPER}_ann": make_paper_workload(PAPER, True, spans),
        **{variant: make_paper_workload(variant, False, spans) for variant in VARIANTS},
    }


def _make_emulator_workload(model: Model, spans: list[Span]) -> Workload:
    """Time the emulator from events to windows of spike counts."""
    uniform_spans, encoder = (
        resample_event_rate(spans, EVENTS_PER_S),
        Encoder.from_records(model.encoder),
    )
    return Workload(
        [lambda: deque(EmulatedReader(encoder, model.window_us).read(uniform_spans), maxlen=0)],
        len(uniform_spans) * WINDOW_S,
    )


def _make_hover_workload(model: Model, seed: int) -> Workload:
    parameters = read_parameters(None)
    override_parameters(parameters, "simulator", seed=seed)
    override_parameters(parameters, "controller", duration_s=HOVER_S)

    def run() -> None:
        summary = fly(model, build_flight_config(parameters), build_scenario(parameters))
        if summary.outcome != "completed":  # an aborted flight would inflate the ratio
            raise UserError(f"the model does not hover ({summary})", "give one that flies")

    return Workload([run], HOVER_S)


def _make_firenet_workloads() -> dict[str, Workload]:
    steps = make_default_step_functions()
    return {
        name: Workload([steps[key]] * FRAME_COUNT, FRAME_COUNT)
        for name, key in (("firenet", "ours"), ("snntorch", "snntorch"))
    }
