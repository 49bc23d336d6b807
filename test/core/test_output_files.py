import os
import resource
import signal
from contextlib import contextmanager

import h5py
import numpy as np
import pytest

from speck_flow.cli.main import main
from speck_flow.core.files import check_writable, write_atomically
from speck_flow.errors import UserError
from speck_flow.flow import flow_files
from speck_flow.flow.model import load_model, save_model
from support.flow_recordings import make_block_pattern_rows, save_event_rows


def write_hdf5(path, *names):
    with h5py.File(path, "w") as file:
        for name in names:
            file[name] = np.arange(3)


FOREIGN_FILES = {
    "events.h5": lambda path: write_hdf5(path, "events/t", "events/x"),
    "truth.hdf5": lambda path: write_hdf5(path, "t_us", "flow_px_s"),
    "damaged.h5": lambda path: path.write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(99)),
    "events.csv": lambda path: path.write_text("t_us,x,y,p\n1,2,3,1\n"),
    "headerless.csv": lambda path: path.write_text("% geometry:640,480\n2,3,1,1\n"),
    "notes.csv": lambda path: path.write_text("flight,remark\n1,windy\n"),
    "phone.mp4": lambda path: path.write_bytes(b"\0\0\0\x18ftypmp42" + bytes(99)),
}


@pytest.fixture
def recording(tmp_path):
    return str(save_event_rows(tmp_path / "blocks.npz", make_block_pattern_rows()))


@contextmanager
def limit_file_size(max_bytes):
    """Make writes beyond `max_bytes` fail, as on a full disk."""
    previous = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, previous[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous)


def run_estimate(recording, path):
    return main(["estimate", recording, "--video" if path.suffix == ".mp4" else "--out", str(path)])


@pytest.mark.parametrize("name", FOREIGN_FILES)
def test_estimate_preserves_foreign_file(recording, tmp_path, capsys, name):
    FOREIGN_FILES[name](path := tmp_path / name)
    content = path.read_bytes()
    assert run_estimate(recording, path) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "would overwrite" in line and path.read_bytes() == content
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("name", ["flow.csv", "flow.h5", "flow.mp4"])
def test_estimate_replaces_empty_file_and_own_output(recording, tmp_path, name):
    (path := tmp_path / name).touch()
    assert [run_estimate(recording, path) for _ in range(2)] == [0, 0]


def test_save_model_replaces_only_a_model(recording, tmp_path):
    for _ in range(2):
        save_model(load_model(), tmp_path / "model.npz")
    with pytest.raises(UserError, match="overwrite the recording"):
        save_model(load_model(), tmp_path / "blocks.npz")
    with pytest.raises(UserError, match="overwrite the recording"):
        check_writable(tmp_path / "blocks.npz")


@pytest.mark.parametrize("suffix", [".png", ".svg", ".pdf"])
def test_figure_replaces_only_a_figure(tmp_path, suffix):
    from matplotlib.figure import Figure

    for _ in range(2):
        with write_atomically(path := tmp_path / f"figure{suffix}") as temporary_path:
            Figure((1, 1)).savefig(temporary_path)
    path.write_bytes(path.read_bytes().replace(b"Matplotlib", b"OtherTool!"))
    with pytest.raises(UserError, match="would overwrite"):
        check_writable(path)


def test_check_writable_rejects_named_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe.csv")
    with pytest.raises(UserError, match="not a regular file"):
        check_writable(tmp_path / "pipe.csv")


@pytest.mark.parametrize(
    ("name", "max_bytes"),
    [("flow.h5", 50), ("flow.h5", 1_000_000), ("flow.csv", 500), ("flow.mp4", 500)],
)
def test_full_disk_leaves_one_line_and_previous_output(
    recording, tmp_path, capsys, name, max_bytes
):
    path = tmp_path / name
    assert run_estimate(recording, path) == 0
    content = path.read_bytes()
    capsys.readouterr()
    with limit_file_size(max_bytes):
        status = run_estimate(recording, path)
    (line,) = capsys.readouterr().err.splitlines()
    assert status == 1 and f"cannot write {path}" in line and "free some space" in line
    assert path.read_bytes() == content and len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_leaves_one_line_and_no_file(
    recording, tmp_path, capsys, monkeypatch, signal_number
):
    monkeypatch.setattr(flow_files, "upsample_cells", lambda _: signal.raise_signal(signal_number))
    previous = signal.signal(signal_number, signal.SIG_DFL)  # a shell may have it ignored
    try:
        assert run_estimate(recording, tmp_path / "flow.h5") == 128 + signal_number
        assert signal.getsignal(signal_number) is signal.SIG_DFL
    finally:
        signal.signal(signal_number, previous)
    assert capsys.readouterr().err == f"speck-flow estimate: stopped by {signal_number.name}\n"
    assert [path.name for path in tmp_path.iterdir()] == ["blocks.npz"]
