"""hpdask and the oracle both reproduce the official evaluator's results. These tests need the reference data."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import hpdask
from tests.helpers import oracle
from tests.helpers.records import assert_scores_match, extract_scores, load_expected_record
from tests.helpers.writers import load_descriptors

EXECUTOR_OPTIONS = {"one thread": ["--threads", 1], "threads": [], "processes": ["--workers", 2]}

PCAPL_TOLERANCE = 1e-4


@pytest.fixture
def evaluate_small(cli, small_dataset):
    """A function that scores descriptors of the small dataset, by name, and returns their JSON records."""

    def evaluate_descriptors(names, options, split="full"):
        sources = [small_dataset / "descriptors" / name for name in names]
        return cli.evaluate_json(*sources, "--tasks-dir", small_dataset / "tasks", "--split", split, *options)

    return evaluate_descriptors


def test_every_executor_gives_identical_official_scores(evaluate_small, reference_data):
    names = ["sift", "rootsift", "meanstd", "orb_bits", "orb"]
    options = ["--distance=sift=l2", "--distance=sift=l1", "--distance=orb=hamming", "--recompute"]
    records, *other_runs = [evaluate_small(names, options + executor) for executor in EXECUTOR_OPTIONS.values()]
    assert other_runs == [records, records]
    expected_names = ["sift-l2", "sift-l1", "rootsift-l2", "meanstd-l2", "orb_bits-l2", "orb_bits-l2"]
    for record, name in zip(records, expected_names, strict=True):
        assert_scores_match(record, load_expected_record(reference_data, f"small-{name}"))
    assert extract_scores(records[-1]) == extract_scores(records[-2])


def test_pcapl_gives_official_scores(evaluate_small, reference_data):
    raw_record, normalized_record = evaluate_small(["rootsift"], ["--pcapl=yes"], split="a")
    assert raw_record["settings"]["normalize"] is None
    assert normalized_record["settings"]["normalize"] == "pcapl"
    expected_record = load_expected_record(reference_data, "small-rootsift-pcapl-split-a")
    assert_scores_match(normalized_record, expected_record, PCAPL_TOLERANCE, PCAPL_TOLERANCE)


@pytest.mark.parametrize(
    ("name", "delimiter", "distance", "expected_name"),
    [("meanstd", ",", "l2", "meanstd-l2"), ("sift", ";", "l1", "sift-l1"), ("orb", ",", "hamming", "orb_bits-l2")],
)
def test_oracle_gives_official_scores(small_dataset, reference_data, name, delimiter, distance, expected_name):
    descriptors = load_descriptors(small_dataset / "descriptors" / name, delimiter)
    scores = oracle.Oracle(descriptors, small_dataset / "tasks", distance=distance).score_all_tasks()
    assert_scores_match(scores.to_record(), load_expected_record(reference_data, f"small-{expected_name}"))


def test_oracle_gives_official_pcapl_scores(small_dataset, reference_data):
    tasks_directory = small_dataset / "tasks"
    descriptors = load_descriptors(small_dataset / "descriptors" / "rootsift")
    normalized = oracle.normalize(descriptors, oracle.read_split(tasks_directory, "a")["train"], "pcapl")
    record = oracle.Oracle(normalized, tasks_directory, split="a").score_all_tasks().to_record()
    expected_record = load_expected_record(reference_data, "small-rootsift-pcapl-split-a")
    assert_scores_match(record, expected_record, PCAPL_TOLERANCE, PCAPL_TOLERANCE)


@pytest.mark.parametrize(
    ("bit_count", "expected_verification", "expected_retrieval"),
    [(32, [56.32, 60.30], [29.04, 22.35]), (8, [31.53, 41.83], [25.06, 7.06]), (0, [8.84, 16.65], [100, 1.08])],
)
def test_coarse_descriptors_give_the_protocols_scores_in_both_tie_orders(
    small_dataset, bit_count, expected_verification, expected_retrieval
):
    bits = load_descriptors(small_dataset / "descriptors" / "orb_bits")
    if bit_count:
        descriptors = {name: (images[..., :bit_count] - 0.5) * 0.17678 for name, images in bits.items()}
    else:
        descriptors = {name: np.zeros_like(images[..., :4]) for name, images in bits.items()}
    scores = hpdask.evaluate(descriptors, tasks_dir=small_dataset / "tasks", split="full")
    frame = scores.to_dataframe().droplevel([0, 1])
    percentages = 100 * frame.loc[["verification", "retrieval"], ["mean", "fair_mean"]]
    np.testing.assert_allclose(percentages, [expected_verification, expected_retrieval], atol=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["float", "bits"])
def test_full_size_descriptors_give_official_scores(cli, reference_data, official_tasks_directory, tmp_path, kind):
    source = tmp_path / kind
    subprocess.run([sys.executable, reference_data / "tools" / "standin.py", kind, source], check=True)
    arguments = [source, "--tasks-dir", official_tasks_directory, "--recompute"]
    (record,) = cli.evaluate_json(*arguments, *EXECUTOR_OPTIONS["threads"])
    assert cli.evaluate_json(*arguments, *EXECUTOR_OPTIONS["processes"]) == [record]
    assert record["settings"]["tasks"] == "official"
    assert_scores_match(record, load_expected_record(reference_data, f"standin-{kind}"))


def assert_matches_toolbox(record, expected_scores):
    """The toolbox computes in float32, and its k-d tree breaks matching ties in another order."""
    for noise in oracle.NOISES:
        scores = {
            "verification_inter": record["verification"][noise]["inter"]["ap"],
            "verification_intra": record["verification"][noise]["intra"]["ap"],
            "matching": np.mean([sequence[noise]["ap"] for sequence in record["matching"].values()]),
            "retrieval_every_distractor": record["retrieval"][noise]["20000"],
            "retrieval_first_500": record["retrieval"][noise]["500"],
        }
        for key, expected_by_noise in expected_scores.items():
            assert scores[key] == pytest.approx(expected_by_noise[noise], abs=5e-4 if key == "matching" else 2e-5)


def test_matlab_protocol_gives_the_toolboxs_scores(evaluate_small, reference_data):
    expected_records = load_expected_record(reference_data, "small-matlab-toolbox")
    records = evaluate_small(list(expected_records), ["--protocol=matlab", "--pool=500"])
    for record, expected_scores in zip(records, expected_records.values(), strict=True):
        assert_matches_toolbox(record, expected_scores)


def test_oracle_gives_the_toolboxs_scores(small_dataset, reference_data):
    descriptors = load_descriptors(small_dataset / "descriptors" / "meanstd")
    matlab_oracle = oracle.Oracle(descriptors, small_dataset / "tasks", protocol="matlab")
    pools = (20000, 500)
    scores = replace(matlab_oracle.score_all_tasks(), query_ap=matlab_oracle.score_retrieval(pools), pools=pools)
    expected_records = load_expected_record(reference_data, "small-matlab-toolbox")
    assert_matches_toolbox(scores.to_record("step"), expected_records["meanstd"])
