import pytest

from support.log_files import extract_sample_bag


@pytest.fixture
def bag(tmp_path):
    return extract_sample_bag(tmp_path / "flight")
