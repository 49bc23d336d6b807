import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speck_flow.flow.firenet.description import POOL_SIZES_PX, ReadoutSettings
from speck_flow.flow.firenet.readout import CellReadout


@given(st.integers(0, 99), st.sampled_from(POOL_SIZES_PX))
def test_readout_preserves_uniform_flow_for_any_edges(seed, pool_px):
    rng, side = np.random.default_rng(seed), 128 // pool_px
    counts = rng.poisson(0.3, (2, rng.choice([1, side]), side)) * np.ones((side, 1), int)
    counts[1, :, 3] += 1
    flow_px = rng.normal(size=(2, 1, 1)).astype(np.float32)
    output = CellReadout(ReadoutSettings(blur_cells=8), pool_px).step(
        counts, np.tile(flow_px, (side, side))
    )
    np.testing.assert_allclose(output.flow_px, np.tile(flow_px, (16, 16)), atol=1e-3)


def test_readout_combines_normal_flows_of_perpendicular_edges():
    counts, flow_px = np.zeros((2, 64, 64), int), np.zeros((2, 64, 64), np.float32)
    for edge in range(2, 64, 8):  # vertical edges on the left, and horizontal ones on the right
        counts[:, : 64 * (edge < 28), edge : edge + 2] = np.eye(2)[:, None]
        counts[:, edge : edge + 2, 34:] = np.eye(2)[..., None]
    flow_px[0, :, :32], flow_px[1, :, 32:] = 1, -2
    output = CellReadout(ReadoutSettings(blur_cells=16), 2).step(counts, flow_px)
    assert output.flow_px[:, 8, 8] == pytest.approx([1, -2], rel=0.1)
