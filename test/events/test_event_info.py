import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from speck_flow.cli.main import main
from speck_flow.errors import UserError
from speck_flow.events.recording import open_recording
from support.event_files import make_events, to_rows, write_csv, write_npz

DATA_DIRECTORY = Path(__file__).parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(
    not DATA_DIRECTORY.is_dir(), reason="needs the recordings in ../shared/data"
)


def run_info(capsys, *arguments):
    assert main(["info", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_info_applies_read_options(tmp_path, capsys):
    events = make_events()
    write_csv(tmp_path / "a.csv", events)
    options = ["--columns", "y,x,t,p", "--time-unit", "ms", "--sensor-size", "200x300"]
    metadata = run_info(capsys, tmp_path / "a.csv", *options)
    assert (metadata["events"], metadata["width"], metadata["height"]) == (len(events), 200, 300)
    assert metadata["duration_us"] == np.ptp(events["t"]) * 1000
    assert metadata["on_events"] == events["p"].sum()


def test_info_reports_error_in_one_line(tmp_path, capsys):
    write_npz(tmp_path / "a.npz", make_events()[:0])
    assert main(["info", str(tmp_path / "a.npz"), "--json"]) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n"), err.count("a.npz")) == ("", 1, 1)
    assert "no events" in err


def test_info_imports_only_required_format_library(tmp_path):
    script = (
        "import sys, speck_flow.cli.info; assert 'numpy' not in sys.modules;"
        "from speck_flow.cli.main import main; assert main(['info', sys.argv[1]]) == 0;"
        "assert not {'faery', 'h5py', 'numba', 'rosbags', 'torch'} & set(sys.modules)"
    )
    path = write_npz(tmp_path / "a.npz", make_events())
    subprocess.run([sys.executable, "-c", script, path], check=True)


@needs_data
@pytest.mark.parametrize(
    ("name", "width", "height", "events", "seconds", "has_imu"),
    [
        ("dvs128.aedat", 128, 128, 370_039, "23.5", False),
        ("davis240_imu.aedat", 240, 180, 374_296, "3.17", True),
        ("davis346.aedat4", 346, 260, 117_667, "0.13", True),
        ("sparks_evt2.raw", 640, 480, 521_252, "0.096", False),
        ("street_evt3.raw", 1280, 720, 219_596, "0.0088", False),
        ("ncars.dat", 78, 42, 2_009, "0.10", False),
        ("object.es", 320, 240, 473_225, "1.0", False),
        ("cup_drop.h5", 48, 24, 5_000, "0.015", False),
        ("slider_depth.txt", 240, 180, 50_000, "0.17", False),
        ("ros1_evt3.bag", 640, 480, 343_474, "2.08", False),
        ("ros2_evt3", 640, 480, 343_474, "2.08", False),
    ],
)
def test_info_matches_real_file_metadata(capsys, name, width, height, events, seconds, has_imu):
    metadata = run_info(capsys, DATA_DIRECTORY / "formats" / name)
    assert (metadata["width"], metadata["height"], metadata["events"]) == (width, height, events)
    assert f"{metadata['duration_us'] / 1e6:.{len(seconds.partition('.')[2])}f}" == seconds
    assert bool(metadata["imu_samples"]) == has_imu


@needs_data
def test_info_matches_expected_values_of_other_tools_files():
    directory = DATA_DIRECTORY / "cases"
    for name, expected in json.loads((directory / "expected.json").read_text()).items():
        if name in ("vid2e_ns.npz", "speck_pickled.npy"):
            with pytest.raises(UserError, match=r"--time-unit us or ns|pickled"):
                open_recording(directory / name).describe()
        elif "events" in expected:
            metadata = open_recording(directory / name).describe()
            keys = [key for key in metadata if expected.get(key) is not None]
            assert [metadata[key] for key in keys] == [expected[key] for key in keys], name


@needs_data
def test_aedat2_reader_matches_reference_npz():
    original = open_recording(DATA_DIRECTORY / "formats" / "davis240_imu.aedat")
    reference = open_recording(DATA_DIRECTORY / "real" / "rotating_disk.npz")
    start_us = original.summary.first_us
    shifted = np.array(to_rows(original.chunks())) - [start_us, 0, 0, 0]
    np.testing.assert_array_equal(shifted, to_rows(reference.chunks()))
    np.testing.assert_array_equal(original.imu.t_us - start_us, reference.imu.t_us)
    np.testing.assert_allclose(original.imu.gyro_rad_s, reference.imu.gyro_rad_s, atol=1e-6)
