import base64
import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure

from speck_flow.analysis.flight_series import MAX_FLOW_FIELDS, FlightSeries
from speck_flow.analysis.report import panels
from speck_flow.analysis.report.assessment import assess_flight, compute_latencies_ms
from speck_flow.analysis.series_sources import read_flight_series
from speck_flow.cli import hover
from speck_flow.cli.main import main
from speck_flow.flight_log.manifest import Manifest
from speck_flow.interfaces import topics
from support.log_files import add_to_manifest, drop_topics


class ReportParser(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def get_attribute_values(self, *names):
        return [
            attributes[name] for _, attributes in self.tags for name in names if name in attributes
        ]


def test_report_of_version_1_log_is_complete_offline_and_escaped(bag):
    markup = "<script>alert(1)</script> {{ 7 * 7 }} $x^$"
    add_to_manifest(bag, node=markup, parameters={"recording": markup})
    directory = bag.parent.rename(bag.parent.with_name("<b>a&b"))
    assert main(["report", str(directory)]) == 0
    page = ReportParser(directory / "report.html")
    assert page.get_attribute_values("id") == ["flow", "control", "timeline", "pictures", "latency"]
    assert all(link.startswith("data:") for link in page.get_attribute_values("src", "href"))
    for image in page.get_attribute_values("src"):
        assert ElementTree.fromstring(base64.b64decode(image.partition(",")[2])).tag.endswith("svg")
    assert page.text.index("Completed the square mission") < page.text.index("Figure 1")
    assert read_flight_series(directory).manifest.model_sha256 in page.text
    assert markup in page.text
    assert "<b>a&b" in page.text
    assert [tag for tag, _ in page.tags].count("script") == 1


def test_report_renders_without_controller_or_reference_sensor(bag, tmp_path):
    drop_topics(bag, "/speck/status", "/sim/truth", "/fmu/out/vehicle_optical_flow")
    add_to_manifest(bag, node="simulator", summary=None)
    assert main(["report", str(bag), "--out", str(tmp_path / "page.html")]) == 0
    page = ReportParser(tmp_path / "page.html")
    assert "without taking control" in page.text
    assert "holds no MTF-01P flow" in page.text


def test_paths_integrate_flow_of_handheld_sensor(bag):
    true_m = panels.compute_paths_m(read_flight_series(bag))["truth"]
    drop_topics(bag, "/speck/status", "/sim/truth")
    paths_m = panels.compute_paths_m(read_flight_series(bag))
    assert set(paths_m) == {"Speck", "MTF-01P"}
    assert all(abs(path_m[-1] - true_m[-1]) < 0.3 * abs(true_m[-1]) for path_m in paths_m.values())


def test_hover_without_ros_reports_square_flight_within_agreement_target(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(hover, "find_spec", lambda _: None)
    monkeypatch.setattr(hover.signal, "signal", lambda *_: None)
    arguments = "--mission", "square", "--duration", "8", "--out", str(tmp_path), "--json"
    assert main(["hover", *arguments]) == 0
    assert json.loads(capsys.readouterr().out)["outcome"] == "completed"
    assert (tmp_path / "flight.png").exists()
    page = ReportParser(tmp_path / "report.html")
    assert page.get_attribute_values("id") == ["flow", "control", "timeline", "pictures"]
    for axis in ("Right (u)", "Forward (v)"):
        cells = page.text.partition(axis)[2].split()[0]  # r, then NRMSE in percent
        assert float(cells[:5]) >= 0.97
        assert float(cells[5:]) <= 5


@pytest.mark.parametrize(
    ("final_states", "outcome", "expected_text"),
    [
        ([], "unfinished", "ends in flight"),
        ([("handing_back", "mission_complete")], "completed", "own estimates"),
        ([("handed_back", "pilot_took_over")], "handed_back", "The pilot took over"),
        (
            [("handing_back", "flow_stale"), ("handed_back", "flow_stale")],
            "handed_back",
            "check the",
        ),
    ],
)
def test_assessment_uses_controller_status_without_truth(final_states, outcome, expected_text):
    flight = FlightSeries(Manifest())
    stationary = dict.fromkeys(
        ("forward_m", "right_m", "forward_m_s", "right_m_s", "height_m"), 0.0
    )
    for second, (state, reason) in enumerate([("ready", ""), *[("flying", "")] * 3, *final_states]):
        flight.add_row("status", second * 10**6, {"state": state, "reason": reason, **stationary})
    assessment = assess_flight(flight)
    assert assessment.outcome == outcome
    assert expected_text in assessment.headline + assessment.detail
    assert panels.find_status_intervals(flight, "state")["ready"] == [(-1, 1)]


def test_latencies_match_messages_by_window():
    flight = FlightSeries(Manifest())
    flight.sent_ns[topics.SPIKES] = {1: 0, 2: 10_000_000, 3: 20_000_000}
    flight.sent_ns[topics.FLOW] = {1: 2_000_000, 3: 25_000_000}
    assert {k: sorted(v) for k, v in compute_latencies_ms(flight).items()} == {
        "flow estimator": [2, 5]
    }


def test_decimation_preserves_peaks_gaps_and_even_spacing():
    t_s, values = np.arange(500_000) * 0.01, np.zeros(500_000)
    t_s[300_000:] += 100
    values[123_457] = 9
    axes = Figure().add_subplot(xlim=(0, t_s[-1]))
    panels.plot_trace(axes, t_s, values, "black")
    drawn = axes.lines[0].get_ydata()
    assert len(drawn) <= panels.MAX_POINTS
    assert np.nanmax(drawn) == 9
    assert np.isnan(drawn).any()

    flight = FlightSeries(Manifest())
    for now_us in range(5000):
        flight.add_flow_field(now_us * 10**6, None)
    times_s = [t_s for t_s, _ in flight.get_flow_fields()]
    assert MAX_FLOW_FIELDS / 2 <= len(times_s) < MAX_FLOW_FIELDS
    assert np.ptp(np.diff(times_s)) < 1e-6
