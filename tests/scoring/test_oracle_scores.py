"""hpdask's scores equal the oracle's on synthetic descriptors. These tests need no reference data."""

import numpy as np
import pandas as pd
import pytest
import synthetic

import hpdask
from hpdask.protocol.precision import compute_average_precision, compute_tie_fractions
from hpdask.scoring import queries, units
from tests.helpers import oracle
from tests.helpers.records import assert_scores_match
from tests.scoring.descriptor_cases import make_descriptors

TOLERANCE = 1e-12


def assert_record_matches(record, expected_scores, ap_method="trapezoid"):
    for tie_order, scores in {"official": record, "fair": record | record["fair"]}.items():
        assert_scores_match(scores, expected_scores.to_record(ap_method, tie_order), TOLERANCE, TOLERANCE)


@pytest.mark.parametrize(
    ("case", "distance"),
    [
        ("floats", "l2"),
        ("repeated_rows", "l2"),
        ("repeated_rows", "l1"),
        ("repeated_rows", "cosine"),
        ("coarse_floats", "l2"),
        ("coarse_floats", "l1"),
        ("offset_floats", "l2"),
        ("bytes", "l2"),
        ("bytes", "cosine"),
        ("coarse_bytes", "l2"),
        ("coarse_bytes", "l1"),
        ("bits", "hamming"),
        ("bits", "cosine"),
        ("two_valued_floats", "l2"),
        ("packed_bits", "hamming"),
        ("constant", "l2"),
        ("masked_floats", "masked_l1"),
        ("masked_bits", "masked_l1"),
    ],
)
def test_scores_match_for_both_ap_methods_and_tie_orders(cli, tasks_directory, tmp_path, case, distance):
    descriptors = make_descriptors(case)
    source = synthetic.write_descriptors(tmp_path / case, descriptors, "npy")
    expected_scores = oracle.Oracle(descriptors, tasks_directory, distance=distance).score_all_tasks()
    for ap_method in oracle.AP_METHODS:
        options = ["--tasks-dir", tasks_directory, "--split=full", "--distance", distance, "--ap", ap_method]
        (record,) = cli.evaluate_json(source, *options)
        assert_record_matches(record, expected_scores, ap_method)
    if case != "floats":
        official_ap, fair_ap = expected_scores.query_ap[0]
        assert (official_ap > fair_ap).any(), "the case has no ties"


def test_scores_match_with_the_smallest_blocks(cli, tasks_directory, tmp_path, monkeypatch):
    graph_class = units.TaskGraph
    monkeypatch.setattr(units, "TaskGraph", lambda task_memory_limit: graph_class(0))
    monkeypatch.setattr(queries, "_MIN_DISTRACTORS_PER_CALL", 29)
    monkeypatch.setattr(queries, "_MAX_QUERIES_PER_BLOCK", 40)
    descriptors = make_descriptors("repeated_rows")
    source = synthetic.write_descriptors(tmp_path / "repeated_rows", descriptors, "npy")
    (record,) = cli.evaluate_json(source, "--tasks-dir", tasks_directory, "--split=full")
    assert_record_matches(record, oracle.Oracle(descriptors, tasks_directory).score_all_tasks())


def test_query_ap_matches_in_file_order_for_all_seven_pools(tmp_path):
    patch_counts = {"i_one": 4300, "i_two": 4100, "i_three": 3900, "v_one": 4000, "v_two": 4200, "v_three": 5200}
    descriptors = synthetic.make_descriptors(dim=4, patches=patch_counts)
    tasks_directory = synthetic.write_tasks(tmp_path / "tasks", patch_counts, pairs=10, queries=30)
    scores = hpdask.evaluate(descriptors, tasks_dir=tasks_directory, split="full", task="retrieval").squeeze()
    assert (scores.pool_size == np.array(oracle.POOLS)).all()
    expected_ap = oracle.Oracle(descriptors, tasks_directory).score_retrieval()[0, 0]
    np.testing.assert_allclose(scores.query_ap, expected_ap, rtol=0, atol=1e-14)
    expected_queries = pd.read_csv(tasks_directory / "retr_queries_split-full.csv")
    assert scores.query_sequence.values.tolist() == expected_queries.s.tolist()
    assert scores.query_patch.values.tolist() == expected_queries.idx.tolist()


@pytest.mark.parametrize(("method", "clip", "label"), [("pcapl", None, "pcapl"), ("zca", 0.2, "zca 0.2")])
def test_normalized_scores_match(tasks_directory, method, clip, label):
    column_scales = np.linspace(0.1, 3, 24, dtype=np.float32)
    descriptors = {name: images * column_scales + 50 for name, images in synthetic.make_descriptors().items()}
    normalized = oracle.normalize(descriptors, oracle.read_split(tasks_directory, "a")["train"], method, clip)
    expected_scores = oracle.Oracle(normalized, tasks_directory, split="a").score_all_tasks()
    expected_by_noise = [
        expected_scores.verification_ap[0, 0].mean(axis=-1),
        expected_scores.matching_ap[0].mean(axis=(0, 2)),
        expected_scores.query_ap[0, 0].mean(axis=(0, 2)),
    ]
    scores = hpdask.evaluate(descriptors, tasks_dir=tasks_directory, normalize=method, clip=clip)
    assert scores.descriptor.item() == f"arrays ({label})"
    np.testing.assert_allclose(scores.by_noise.squeeze(), expected_by_noise, rtol=0, atol=1e-9)


def test_ap_matches_the_protocols_worked_example():
    negatives_ahead = np.array([0, 1])
    expected_ap = pytest.approx([0.791667, 0.833333], abs=1e-6)
    assert [compute_average_precision(negatives_ahead, 2, method) for method in oracle.AP_METHODS] == expected_ap
    assert oracle.compute_ap(negatives_ahead, 2).tolist() == expected_ap


def test_fair_share_is_the_rank_among_tied_positives():
    fair_shares = compute_tie_fractions(np.array([[1, 1, 2], [2, 2, 2]]))
    np.testing.assert_allclose(fair_shares, [[1 / 3, 2 / 3, 0.5], [0.25, 0.5, 0.75]])
