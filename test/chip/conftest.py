import pytest

from support.chip_harness import install_fake_samna


@pytest.fixture
def fake_samna():
    with install_fake_samna() as fake_samna:
        yield fake_samna
