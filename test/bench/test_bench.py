import json
from itertools import count

import numpy as np
import pytest

from speck_flow.bench import timing
from speck_flow.bench.inputs import render_spans, resample_event_rate
from speck_flow.cli.main import main

pytest.importorskip("snntorch", reason="the baselines need the train extra")


def test_bench_reports_ratios_of_baseline_to_subject_cost(capsys):
    from speck_flow.bench.suite import RATIOS, format_report

    assert main(["bench", "--seconds", "0", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert set(report["ratios"]) == {
        "host_vs_paper_head",
        "host_vs_paper_ann",
        "emulator_vs_real_time",
        "sim_vs_real_time",
        "firenet_vs_snntorch",
    }
    for name, (baseline, subject) in RATIOS.items():
        assert (
            report["ratios"][name] == report["costs_s"][baseline] / report["costs_s"][subject] > 0
        )
        assert name in format_report(report)
    assert len(report["rates_hz"]) == 8  # ours, six hybrids and the ANN
    assert report["providers_s"]["cpu"] > 0


def test_timing_excludes_warm_up_and_one_outlier(monkeypatch):
    now_s, calls = [0.0], count()

    def step():
        now_s[0] += 100 if next(calls) in (0, 1, 4) else 3

    monkeypatch.setattr(timing.time, "thread_time", lambda: now_s[0])
    assert timing.measure_seconds_per_unit({"work": timing.Workload([step, step], 4)}, 0) == {
        "work": 1.5
    }


def test_resample_event_rate_yields_requested_rate():
    spans = resample_event_rate(render_spans(1), 200_000)
    assert len(spans) > 100
    for events, since_us, until_us in spans:
        assert len(events) == 2000
        assert np.all((since_us <= events.t_us) & (events.t_us < until_us))


@pytest.mark.parametrize("option", [["--seconds", "nan"], ["--seconds", "1e9"], ["--seed", "-1"]])
def test_bench_rejects_invalid_options(option, capsys):
    assert main(["bench", *option]) == 1
    assert option[0] in capsys.readouterr().err
