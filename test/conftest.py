import os

import pytest
from hypothesis import settings

from speck_flow.ros.support.isolation import release_domains

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"


@pytest.fixture(autouse=True)
def release_ros_domains():
    """The suite builds more simulated graphs than there are isolated domains."""
    yield
    release_domains()
