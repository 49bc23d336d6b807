import pytest

torch = pytest.importorskip("torch", reason="training needs the train extra")
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def work_directory(tmp_path_factory):
    """A work directory that holds the clips of `{clips: 4, windows: 30}`."""
    from speck_flow.learn.data.clip_dataset import ensure_simulated_clips

    directory = tmp_path_factory.mktemp("work")
    ensure_simulated_clips(directory, 4, 30, 0)
    return directory


@pytest.fixture(autouse=True)
def restore_denormals():
    """Commands flush denormals to zero for the thread, and hypothesis then rejects floats."""
    yield
    torch.set_flush_denormal(False)
