"""The geometry of regions: overlaps and duplicate removal."""

import numpy as np

from hpdask.patches import regions
from hpdask.protocol import NOISES


def test_jitter_overlaps_match_point_counts():
    tough_limits = regions.JITTER_LIMITS[NOISES.index("tough")]
    jitters = regions.sample_jitters(np.random.default_rng(0), tough_limits, (20,))
    x, y = np.mgrid[-3:3:600j, -3:3:600j].reshape(2, -1)
    points = np.stack([x, y, np.ones_like(x)])
    is_in_square = (abs(points[:2]) <= 1).all(axis=0)
    is_in_jittered_square = (abs(np.linalg.inv(jitters) @ points)[:, :2] <= 1).all(axis=1)
    intersections = (is_in_square & is_in_jittered_square).sum(axis=1)
    unions = (is_in_square | is_in_jittered_square).sum(axis=1)
    np.testing.assert_allclose(regions.compute_jitter_overlaps(jitters), intersections / unions, atol=0.01)


def test_discs_that_overlap_by_more_than_half_are_removed():
    discs = np.array([[0, 0, 10], [0, 0, 10], [5, 0, 10], [5.6, 0, 10], [0, 0, 7.2], [0, 0, 7], [99, 0, 1]], float)
    assert regions.select_distinct_discs(discs, max_count=9) == [0, 3, 5, 6]
    assert regions.select_distinct_discs(discs, max_count=2) == [0, 3]
