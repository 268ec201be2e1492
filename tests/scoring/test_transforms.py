"""`transform=`: scores against the oracle on transformed rows, sizes, labels, caching and invalid chains."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import synthetic

import hpdask
from hpdask.analysis.json import build_record
from hpdask.analysis.selection import select_scores
from hpdask.errors import HpdaskError
from hpdask.kernels.transform_chains import TransformChain
from tests.helpers import oracle
from tests.scoring.descriptor_cases import make_descriptors
from tests.scoring.test_oracle_scores import assert_record_matches


def quantize_rows(rows, max_level, limit):
    return np.clip(np.round(rows.astype(np.float64) / limit * max_level), -max_level, max_level).astype(np.float32)


REFERENCE_TRANSFORMS = {
    "truncate:9": lambda rows: rows[..., :9],
    "truncate:2": lambda rows: rows[..., :2],
    "truncate:9,unit": lambda rows: oracle.scale_to_unit_length(rows[..., :9]),
    "unit,truncate:9": lambda rows: oracle.scale_to_unit_length(rows)[..., :9],
    "float16": lambda rows: rows.astype(np.float16).astype(np.float32),
    "quantize:4:2.5": lambda rows: quantize_rows(rows, 7, 2.5),
    "quantize:8:254": lambda rows: quantize_rows(rows, 127, 254),
    "binarize": lambda rows: (rows > 0).astype(np.uint8),
    "binarize,truncate:9": lambda rows: (rows[..., :9] > 0).astype(np.uint8),
}


def transform_descriptors(descriptors, chain):
    return {name: REFERENCE_TRANSFORMS[chain](images) for name, images in descriptors.items()}


@pytest.mark.parametrize(
    ("case", "distance", "chains"),
    [
        ("repeated_rows", None, ["truncate:9,unit", "unit,truncate:9", "quantize:4:2.5", "binarize"]),
        ("offset_floats", "l1", ["float16"]),
        ("floats", "cosine", ["truncate:9", "quantize:4:2.5"]),
        ("floats", "hamming", ["binarize,truncate:9"]),
        ("bytes", "l2", ["quantize:8:254"]),
        ("packed_bits", "hamming", ["truncate:2"]),
    ],
)
def test_scores_match_the_oracle_on_transformed_rows(cli, tasks_directory, tmp_path, case, distance, chains):
    descriptors = make_descriptors(case)
    source = synthetic.write_descriptors(tmp_path / case, descriptors, "npy")
    options = [f"--transform={chain}" for chain in chains] + ([f"--distance={distance}"] if distance else [])
    records = cli.evaluate_json(source, "--tasks-dir", tasks_directory, "--split=full", *options)
    for chain, record in zip(chains, records, strict=True):
        expected_distance = "hamming" if "binarize" in chain else distance or "l2"
        assert (record["settings"]["transform"], record["settings"]["distance"]) == (chain, expected_distance)
        reference = oracle.Oracle(
            transform_descriptors(descriptors, chain), tasks_directory, distance=expected_distance
        )
        assert_record_matches(record, reference.score_all_tasks())


def test_large_pools_and_distractor_files_are_transformed(tasks_directory):
    descriptors = make_descriptors("floats")
    file_rows = np.concatenate([images[2] for images in descriptors.values()])
    np.save("extra.npy", file_rows)
    chains = ["truncate:9,unit", "unit,truncate:9", "binarize"]
    options = {"tasks_dir": tasks_directory, "split": "full", "task": "retrieval"}
    scores = hpdask.evaluate(descriptors, **options, pool="refs", distractors="extra.npy", transform=chains)
    for chain in chains:
        reference = oracle.Oracle(transform_descriptors(descriptors, chain), tasks_directory)
        expected_ap = reference.score_retrieval(["refs", REFERENCE_TRANSFORMS[chain](file_rows)])[0, 0]
        query_ap = scores.query_ap.sel(descriptor=f"arrays ({chain})", pool=["refs", f"+{len(file_rows)}"])
        np.testing.assert_allclose(query_ap.squeeze(), expected_ap, rtol=0, atol=1e-14)


def test_chain_applies_after_normalization(tasks_directory):
    descriptors = make_descriptors("offset_floats")
    normalized = oracle.normalize(descriptors, oracle.read_split(tasks_directory, "a")["train"], "pcapl")
    reference = oracle.Oracle(transform_descriptors(normalized, "binarize"), tasks_directory, split="a")
    scores = hpdask.evaluate(descriptors, tasks_dir=tasks_directory, normalize="pcapl", transform="binarize")
    assert scores.descriptor.item() == "arrays (pcapl, binarize)"
    np.testing.assert_allclose(scores.query_ap.squeeze(), reference.score_retrieval()[0, 0], rtol=0, atol=1e-14)


def test_quantize_rounds_halves_to_even_in_float64():
    rows = np.float32([[0.5, 1.5, 2.5, -0.5, -1.5, 100, -100]])
    assert TransformChain.parse("quantize:4:7").transform_rows(rows).tolist() == [[0, 2, 2, 0, -2, 7, -7]]
    # float32(0.05) exceeds half of 0.1, but equals half of float32(0.1).
    assert TransformChain.parse("quantize:2:0.1").transform_rows(np.float32([[0.05]])).tolist() == [[1]]


def test_variants_have_their_own_size_label_and_cache_entry(cli, tasks_directory):
    expected_sizes = {
        "none": 512,
        "truncate:64,unit": 256,
        "unit,truncate:64": 256,
        "float16": 256,
        "quantize:4:2": 64,
        "binarize": 16,
    }
    options = {"tasks_dir": tasks_directory, "task": "matching"}
    start_time = time.time()
    summary = hpdask.evaluate(
        synthetic.make_descriptors(dim=128), name="sift", transform=list(expected_sizes), summary=True, **options
    )
    scores = select_scores(["sift"], None, None, None)
    assert {score.transform or "none": score.size_bytes for score in scores} == expected_sizes
    assert all(start_time <= score.scored_at <= time.time() for score in scores)
    assert len(list(Path("hpdask.zarr/sequences").glob("*/zarr.json"))) == len(scores[0].sequences)
    for chain in list(expected_sizes)[1:]:
        assert f"sift ({chain})" in summary
        assert [score.transform for score in select_scores([f"sift ({chain})"], None, None, None)] == [chain]
    assert [score.transform for score in select_scores(["sift (l2)"], None, None, None)] == [None]

    cli("remove", "sift (unit,truncate:64)")
    remaining_chains = {score.transform or "none" for score in select_scores(["sift"], None, None, None)}
    assert remaining_chains == expected_sizes.keys() - {"unit,truncate:64"}

    plan = hpdask.evaluate("sift", transform=[" Quantize:04:2.0", "quantize:4:2e0", "unit"], dry_run=True, **options)
    assert [(step.transform, step.cached) for step in plan.steps] == [("quantize:4:2", True), ("unit", False)]
    assert "sift (unit)" in str(plan)


@pytest.mark.parametrize(
    ("case", "options", "expected_message"),
    [
        ("floats", {"transform": "pca:3"}, "unknown step 'pca:3'"),
        ("floats", {"transform": "truncate"}, "as truncate:K"),
        ("floats", {"transform": "truncate:0"}, "positive integer"),
        ("floats", {"transform": "quantize:9:1"}, "from 2 to 8"),
        ("floats", {"transform": "quantize:4:nan"}, "positive, finite"),
        ("floats", {"transform": "binarize,unit"}, "only truncate can follow"),
        ("floats", {"transform": "truncate:25"}, "have 24 values"),
        ("floats", {"transform": "truncate:8,truncate:9", "dry_run": True}, "have 8 values"),
        ("floats", {"transform": "binarize", "distance": "l2"}, "contradicts distance='l2'"),
        ("floats", {"transform": "unit", "distance": "hamming"}, "distance is hamming"),
        ("packed_bits", {"transform": "binarize"}, "look like packed bits"),
        ("packed_bits", {"transform": ["none", "binarize"], "distance": "hamming"}, "are packed bits"),
        ("masked_floats", {"transform": "truncate:4", "distance": "masked_l1"}, "alter the mask"),
    ],
)
def test_invalid_chain_is_rejected_before_commit(tasks_directory, case, options, expected_message):
    with pytest.raises(HpdaskError, match=expected_message):
        hpdask.evaluate(make_descriptors(case), name="rejected", tasks_dir=tasks_directory, task="matching", **options)
    assert not Path("hpdask.zarr/names/rejected").exists()


@pytest.mark.parametrize(("descriptor_scale", "distractor_scale"), [(1e5, 1), (1, 1e5)])
def test_float16_overflow_is_rejected_before_commit(tasks_directory, descriptor_scale, distractor_scale):
    descriptors = make_descriptors("floats")
    np.save("extra.npy", descriptors["i_one"][0] * distractor_scale)
    scaled = {name: images * descriptor_scale for name, images in descriptors.items()}
    with pytest.raises(HpdaskError, match="overflow float16"):
        hpdask.evaluate(scaled, name="large", tasks_dir=tasks_directory, transform="float16", distractors="extra.npy")
    assert not Path("hpdask.zarr/names/large").exists()


def test_json_has_transform_and_metadata_only_if_they_are_set(tasks_directory):
    hpdask.evaluate(make_descriptors("floats"), name="plain", tasks_dir=tasks_directory, task="matching")
    (score,) = select_scores(["plain"], None, None, None)
    record = build_record(score)
    assert "metadata" not in record
    assert "transform" not in record["settings"]
    assert build_record(replace(score, metadata={"seed": 1}))["metadata"] == {"seed": 1}
