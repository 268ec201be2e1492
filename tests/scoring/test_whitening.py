"""Fitting a normalisation. Its scores are tested against the oracle and the official evaluator."""

import numpy as np
import pytest

from hpdask.errors import HpdaskError
from hpdask.scoring.whitening import Moments, NormalizationMethod, fit_whitening


@pytest.mark.parametrize(
    ("method", "rank"),
    [(NormalizationMethod("pcapl"), 3), (NormalizationMethod("pcapl"), 0), (NormalizationMethod("zca", 0.2), 0)],
)
def test_rank_deficient_covariance_is_rejected(method, rank):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((100, rank)) @ rng.standard_normal((rank, 24))
    with pytest.raises(HpdaskError) as error:
        fit_whitening(method, Moments.from_rows(rows))
    assert str(error.value) == (
        f"Cannot fit normalize='{method.name}': the training covariance is rank-deficient (rank {rank} of 24)"
    )
