import numpy as np
import pytest

from speck_flow.chip.encoder import Encoder
from speck_flow.core.signals import WINDOW_US, Events
from speck_flow.flow.model import load_model
from speck_flow.view.state import ViewState


@pytest.fixture(scope="session")
def model():
    return load_model("default")


@pytest.fixture
def state(model):
    """A state whose values never expire, and whose source name needs escaping."""
    return ViewState("<b>source</b>", Encoder.from_records(model.encoder), WINDOW_US, None, float)


@pytest.fixture
def hot_state(state):
    """A state that has detected the hot pixel (100, 20)."""
    for index in range(100):
        state.add_events(Events(*np.array([[index * WINDOW_US], [100], [20], [1]])))
    return state
