"""A torch device's results do not depend on torch's global settings."""

import numpy as np
import pytest

from hpdask.kernels.count_intrinsics import THRESHOLD_COUNT
from hpdask.kernels.engines import get_engine
from tests.kernels.cases import FULL_SPANS, CaseSpec, make_case


@pytest.mark.parametrize("precision", ["highest", "high", "medium"])
def test_torch_precision_and_autocast_change_no_result(torch_device, precision, monkeypatch):
    import torch

    monkeypatch.setattr("hpdask.kernels.device_screen.get_block_size", lambda device: 2**15)
    case = make_case("nearly equal rows", "l2", CaseSpec(dim=128, row_count=100, column_count=2500, seed=1))
    thresholds = np.ascontiguousarray(case.oracle_distances[:, :THRESHOLD_COUNT])
    engine = get_engine(torch_device)
    torch.set_float32_matmul_precision(precision)
    try:
        with torch.autocast(torch_device.removeprefix("torch-")):
            ((closer_counts, _),) = engine.count_closer(case.rows, thresholds, case.columns, case.metric, FULL_SPANS)
            ((indices, _),) = engine.find_nearest(case.rows, [case.columns], case.metric)
    finally:
        torch.set_float32_matmul_precision("highest")
    expected_counts = (case.oracle_distances[:, None] < thresholds[:, :, None]).sum(axis=2)
    np.testing.assert_array_equal(closer_counts, expected_counts)
    np.testing.assert_array_equal(indices, case.oracle_distances.argmin(axis=1))
