import shutil

import pytest

from speck_flow.learn.data import clip_dataset
from speck_flow.learn.source_digest import PACKAGE_DIRECTORY, compute_source_digest

CLIPS = "speck_flow.learn.data.clip_dataset"
TRAINING = "speck_flow.learn.training.recipe_runner"


def compute_edited_digest(directory, module_name, path, appended_line):
    """Return the digest of `module_name` in a copy of the package with one line added to `path`."""
    copy = directory / PACKAGE_DIRECTORY.name
    ignored = shutil.ignore_patterns("__pycache__", "*.npz")
    shutil.copytree(PACKAGE_DIRECTORY, copy, ignore=ignored)
    with (copy / path).open("a") as file:
        print(appended_line, file=file)
    return compute_source_digest(module_name, copy)


@pytest.mark.parametrize(
    ("module_name", "path", "appended_line", "expects_change"),
    [
        (CLIPS, "sim/camera.py", "LIMIT = 1", True),
        (CLIPS, "sim/camera.py", "# a comment", False),
        (CLIPS, "sim/quadrotor.py", "LIMIT = 1", False),
        (TRAINING, "learn/losses/contrast_cuda.py", "LIMIT = 1", True),
        (TRAINING, "sim/quadrotor.py", "LIMIT = 1", False),
    ],
)
def test_digest_changes_only_with_imported_code(
    module_name, path, appended_line, expects_change, tmp_path
):
    edited = compute_edited_digest(tmp_path, module_name, path, appended_line)
    assert (edited != compute_source_digest(module_name)) == expects_change


def test_clips_are_simulated_again_only_for_another_version(work_directory, monkeypatch):
    simulated = []
    monkeypatch.setattr(clip_dataset, "simulate_in_parallel", lambda _, p: simulated.append(len(p)))
    clip_dataset.ensure_simulated_clips(work_directory, 4, 30, 0)
    monkeypatch.setattr(clip_dataset, "compute_source_digest", lambda _: "changed")
    paths = clip_dataset.ensure_simulated_clips(work_directory, 4, 30, 0)
    paths[0].parent.rmdir()
    assert simulated == [0, 4]
