import h5py
import numpy as np
import pytest

from speck_flow.cli.main import main
from support.flow_recordings import save_event_rows, simulate_event_rows


@pytest.fixture
def recording(tmp_path):
    """A floor that crosses the centre of a 240x180 sensor at (50, -25) px/s, then a gap."""
    rows = simulate_event_rows("tiles", (50, -25), 100)
    rows = np.vstack([rows + np.array([7_000_000, 0, 0, 0]), [8_100_000, 0, 0, 1]])
    return str(save_event_rows(tmp_path / "floor.npz", rows))


def test_estimate_writes_every_window_on_the_recording_clock(recording, tmp_path):
    for name in ("flow.csv", "flow.h5"):
        assert main(["estimate", recording, "--out", str(tmp_path / name)]) == 0
    table = np.genfromtxt(tmp_path / "flow.csv", delimiter=",", names=True)
    assert table.dtype.names == ("t_us", "u_px_s", "v_px_s", "confidence")
    assert table["t_us"].tolist() == list(range(7_010_000, 8_110_001, 10_000))
    with h5py.File(tmp_path / "flow.h5") as file:
        assert file["t_us"][:].tolist() == table["t_us"].tolist()
        assert file["flow_px_s"].shape == (111, 2, 128, 128)
        assert file["mean_px_s"][:, 0] == pytest.approx(table["u_px_s"], abs=1e-3)
        assert file["confidence"][:] == pytest.approx(table["confidence"], abs=1e-3)
        assert file["flow_px_s"][40:95].mean(axis=(0, 2, 3)) == pytest.approx([50, -25], abs=3)


@pytest.mark.parametrize(
    ("out", "extra", "cause"),
    [
        ("flow.txt", [], "end its name in"),
        ("nowhere/flow.csv", [], "does not exist"),
        ("old.csv", ["--model", "nothing"], "no model nothing"),
    ],
)
def test_estimate_rejects_invalid_arguments_without_modifying_files(
    recording, tmp_path, capsys, out, extra, cause
):
    (tmp_path / "old.csv").write_text("earlier")
    assert main(["estimate", recording, "--out", str(tmp_path / out), *extra]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert sorted(path.name for path in tmp_path.iterdir()) == ["floor.npz", "old.csv"]
    assert (tmp_path / "old.csv").read_text() == "earlier"


def test_estimate_never_overwrites_the_recording(tmp_path, capsys):
    path = tmp_path / "events.csv"
    path.write_text("t_us,x,y,p\n1,2,3,1\n")
    assert main(["estimate", str(path), "--out", str(path)]) == 1
    assert "overwrite the recording" in capsys.readouterr().err
