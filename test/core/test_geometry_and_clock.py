import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from speck_flow.core import geometry
from speck_flow.core.time_sync import ClockSync


@given(st.integers(0, 2**32))
def test_geometry_matches_scipy(seed):
    vectors = np.random.default_rng(seed).normal(0, 0.5, (2, 3))
    (a, b), (scipy_a, scipy_b) = (
        (geometry.from_rotation_vector(*v) for v in vectors),
        Rotation.from_rotvec(vectors),
    )
    assert geometry.to_rotation_matrix(a) == pytest.approx(scipy_a.as_matrix())
    assert geometry.to_euler_rad(a) == pytest.approx(scipy_a.as_euler("xyz"))
    assert geometry.compute_relative_rotation(a, [-x for x in b]) == pytest.approx(
        (scipy_a.inv() * scipy_b).as_rotvec()
    )
    acceleration_g = complex(*vectors[0, :2])
    assert geometry.compute_horizontal_acceleration_g(
        geometry.from_horizontal_acceleration(acceleration_g, vectors[0, 2])
    ) == pytest.approx(acceleration_g)


@given(st.integers(0, 2**32), st.integers(-(10**12), 10**12), st.integers(-500, 500))
def test_clock_sync_removes_jitter_and_follows_drift_and_jumps(seed, jump_us, drift_ppm):
    sync, rng = ClockSync(), np.random.default_rng(seed)
    for step in range(600):
        sent_us = step * 10_000
        stamp_us = 10**13 + sent_us + sent_us * drift_ppm // 10**6 + jump_us * (step >= 300)
        local_us = sync.to_local(stamp_us, sent_us + int(rng.integers(9_000)))
        if step in (299, 599):
            assert abs(local_us - sent_us) < 2_000
