from dataclasses import replace

import pytest

from speck_flow.chip.encoder import Encoder, build_pooling_encoder
from speck_flow.cli.main import main
from speck_flow.core.signals import WINDOW_US
from speck_flow.flow.model import Model, save_model
from support.chip_harness import generate_periodic_events, make_random_encoder


@pytest.fixture
def run_selftest(fake_samna, tmp_path, capsys):
    fake_samna.scene = generate_periodic_events  # live events must not affect the result

    def run_selftest(*arguments, encoder=None):
        records = (encoder or build_pooling_encoder()).to_records()
        save_model(Model(records, b"", {}, WINDOW_US, {}), tmp_path / "model.npz")
        status = main(["selftest", "--model", str(tmp_path / "model.npz"), *arguments])
        stdout, stderr = capsys.readouterr()
        assert fake_samna.kit is None and stderr.count("\n") == status
        return status, stdout, stderr

    return run_selftest


@pytest.mark.parametrize("make_encoder", [build_pooling_encoder, make_random_encoder])
def test_selftest_passes_when_chip_matches_emulator(run_selftest, make_encoder):
    status, stdout, _ = run_selftest(encoder=make_encoder())
    assert status == 0 and stdout.count("ok  ") == 4
    assert "fire at their threshold" in stdout and stdout.count("agreement 100.0%") == 2


def test_selftest_detects_firing_only_above_threshold(run_selftest, fake_samna):
    fake_samna.fires_at_threshold = False
    status, stdout, _ = run_selftest()
    assert status == 0 and "only above their threshold" in stdout


def test_selftest_detects_swapped_polarity(run_selftest, fake_samna):
    fake_samna.on_polarity = 0
    status, _, stderr = run_selftest()
    assert status == 1 and "set swap_polarity to true" in stderr
    assert run_selftest("--swap-polarity")[0] == 0


def test_selftest_fails_on_transposed_kernel(run_selftest, fake_samna):
    fake_samna.swaps_kernel = True
    status, stdout, stderr = run_selftest()
    assert status == 1 and "x and y" in stderr and "FAIL  model" in stdout


def test_selftest_fails_on_unknown_neuron_rule(run_selftest, fake_samna):
    fake_samna.transform_encoder = lambda encoder: Encoder(
        tuple(replace(layer, threshold_high=2 * layer.threshold_high) for layer in encoder.layers)
    )
    status, _, stderr = run_selftest()
    assert status == 1 and "no known rule" in stderr


def test_selftest_fails_without_sensor_events(run_selftest, fake_samna):
    fake_samna.scene = None
    status, _, stderr = run_selftest()
    assert status == 1 and "lens" in stderr


def test_selftest_fails_when_model_gives_too_few_spikes(run_selftest):
    layer = build_pooling_encoder().layers[0]
    status, _, stderr = run_selftest(encoder=Encoder((replace(layer, weight=0 * layer.weight),)))
    assert status == 1 and "too few" in stderr


def test_selftest_reports_missing_chip_in_one_line(run_selftest, fake_samna):
    fake_samna.unplug()
    status, stdout, stderr = run_selftest()
    assert (status, stdout) == (1, "") and "USB 3" in stderr
