"""`hpdask.evaluate`: its sources, its cache, its Dataset, and partial failure."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import synthetic

import hpdask
from hpdask.pipeline import score_requests
from hpdask.store import descriptors
from tests.helpers import patch_data
from tests.helpers.environment import snapshot_files
from tests.pipeline.helpers import write_synthetic_descriptor


def test_every_source_form_gives_the_same_scores(compute_scores, descriptor_directory):
    npy_directory = synthetic.write_descriptors(Path("npy"), synthetic.make_descriptors(), "npy")
    # An existing path takes precedence over NAME=PATH.
    semicolon_directory = Path(shutil.copytree(descriptor_directory, "a=b"))
    for path in semicolon_directory.rglob("*.csv"):
        path.write_text(path.read_text().replace(",", "; "))
    sources = [descriptor_directory, npy_directory, semicolon_directory, f"=1+1={descriptor_directory}"]
    expected_scores, *other_scores = compute_scores(*sources)
    shutil.rmtree(npy_directory)
    assert [*other_scores, *compute_scores("npy")] == [expected_scores] * 4
    assert list(hpdask.list_descriptors().index) == ["=1+1", "a=b", "mydesc", "npy"]


def test_second_run_neither_ingests_nor_scores(compute_scores, descriptor_directory, monkeypatch):
    def fail_scoring(*arguments, **options):
        raise AssertionError("a scoring graph was built")

    def fail_ingest(*arguments, **options):
        raise AssertionError("a sequence was written")

    expected_scores = compute_scores(descriptor_directory)
    expected_files = snapshot_files("hpdask.zarr")
    monkeypatch.setattr(score_requests, "build_scoring_graph", fail_scoring)
    with monkeypatch.context() as patch:
        patch.setattr(descriptors, "write_sequence", fail_ingest)
        assert compute_scores(descriptor_directory) == expected_scores
        assert snapshot_files("hpdask.zarr") == expected_files
        with pytest.raises(AssertionError, match="a sequence was written"):
            hpdask.ingest(synthetic.make_descriptors(1), name="other")
    with pytest.raises(AssertionError, match="a scoring graph was built"):
        compute_scores(descriptor_directory, "--recompute")


def test_changed_sequence_invalidates_the_scores_of_another_split(cli, compute_scores, descriptor_directory):
    previous_scores = compute_scores(descriptor_directory, "--split", "full")
    write_synthetic_descriptor(descriptor_directory, seed=1, sequences=["i_one"])
    stale_result = cli("results")
    assert "have been touched since" in stale_result.stderr
    assert "split full" in stale_result.stdout
    compute_scores(descriptor_directory)
    assert "split full" not in cli("results").stdout
    shutil.move(descriptor_directory, "fresh")
    current_scores = compute_scores("mydesc", "--split", "full")
    assert current_scores == compute_scores("fresh", "--split", "full")
    assert current_scores != previous_scores


def test_changed_train_sequence_invalidates_normalised_scores(cli, compute_scores, descriptor_directory):
    previous_scores = compute_scores(descriptor_directory, "--normalize", "pcapl")
    assert "pcapl" in cli("results").stdout
    write_synthetic_descriptor(descriptor_directory, seed=1, sequences=["i_one"])
    compute_scores(descriptor_directory)
    assert "pcapl" not in cli("results").stdout
    assert compute_scores(descriptor_directory, "--normalize", "pcapl") != previous_scores


def test_arrays_are_stored_only_if_named(descriptor_directory, tasks_directory):
    arrays = synthetic.make_descriptors()
    unnamed_scores = hpdask.evaluate(arrays, tasks_dir=tasks_directory)
    assert not Path("hpdask.zarr").exists()
    named_scores = hpdask.evaluate({"arrays": arrays, "files": descriptor_directory}, tasks_dir=tasks_directory)
    np.testing.assert_array_equal(named_scores.query_ap, np.concatenate([unnamed_scores.query_ap] * 2))
    assert hpdask.results("arrays", "files").identical(named_scores)
    with pytest.raises(hpdask.HpdaskError, match="overwrite=True"):
        hpdask.evaluate(synthetic.make_descriptors(1), name="arrays", tasks_dir=tasks_directory)


def test_stored_name_is_resolved_inside_a_mapping(tasks_directory):
    hpdask.ingest(synthetic.make_descriptors(), name="net", distance="l1")
    sources = {"net": "net", "alias": "net", "other": synthetic.make_descriptors(1)}
    scores = hpdask.evaluate(sources, tasks_dir=tasks_directory)
    assert list(scores.distance.values.ravel()) == ["l1", "l1", "l2"]
    np.testing.assert_array_equal(scores.query_ap.sel(descriptor="alias"), scores.query_ap.sel(descriptor="net"))
    with pytest.raises(hpdask.HpdaskError, match="other is taken"):
        hpdask.evaluate({"other": "net"}, tasks_dir=tasks_directory)
    with pytest.raises(hpdask.HpdaskError, match="typo is neither a path"):
        hpdask.evaluate({"new": "typo"}, tasks_dir=tasks_directory)
    hpdask.remove("net")
    np.testing.assert_equal(patch_data.read_stored_descriptor("alias"), synthetic.make_descriptors())


def test_error_for_an_unstored_builtin_suggests_describe(cli, tasks_directory):
    cli.assert_rejected(
        "evaluate", "meanstd", "--tasks-dir", tasks_directory, expected_message="`hpdask describe meanstd`"
    )


def test_headline_is_the_mean_of_the_detailed_scores(descriptor_directory, tasks_directory):
    scores = hpdask.evaluate(
        descriptor_directory, tasks_dir=tasks_directory, split=["a", "full"], distance=["l2", "l1"], pool="all"
    )
    assert list(scores.descriptor) == ["mydesc", "mydesc (l1)"]
    expected_headlines = {
        "verification": scores.verification_ap.mean(["noise", "negatives"]),
        "matching": scores.matching_ap.mean(["sequence", "noise", "image"]),
        "retrieval": scores.query_ap.drop_sel(pool="all").mean(["query", "noise", "pool"]),
    }
    for task, expected_headline in expected_headlines.items():
        np.testing.assert_allclose(scores.headline.sel(task=task), expected_headline, rtol=1e-12)
    assert scores.matching_ap.sel(split="a", sequence="i_one").isnull().all()
    assert scores.to_dataframe().shape == (12, 5)
    assert list(scores.sel(split="a", noise="easy").to_dataframe()) == ["easy", "mean", "fair_mean"]
    assert scores.matching_ap.to_dataframe().matching_ap.count() == 2 * 10 * 15


def test_partial_failure_carries_the_other_scores_and_each_error(descriptor_directory, tasks_directory):
    (descriptor_directory / "v_one/e1.csv").write_text("corrupt")
    valid_source = {"valid": synthetic.make_descriptors(1)}
    with pytest.raises(hpdask.HpdaskError) as error_info:
        hpdask.evaluate(descriptor_directory, valid_source, "absent", tasks_dir=tasks_directory)
    expected_scores = hpdask.evaluate(valid_source, tasks_dir=tasks_directory, store="separate.zarr")
    for error in (error_info.value, pickle.loads(pickle.dumps(error_info.value))):
        assert isinstance(error.results, hpdask.Scores)
        assert error.results.drop_vars("scored_at").identical(expected_scores.drop_vars("scored_at"))
        assert set(error.errors) == {"mydesc", "absent"}
        assert "e1.csv" in str(error.errors["mydesc"])
        assert "neither a path" in str(error.errors["absent"])
        assert str(error) == "\n".join(map(str, error.errors.values()))


def test_total_failure_carries_no_results(tasks_directory):
    with pytest.raises(hpdask.HpdaskError) as error_info:
        hpdask.evaluate("absent", "missing", tasks_dir=tasks_directory)
    assert error_info.value.results is None
    assert list(error_info.value.errors) == ["absent", "missing"]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [({"normalize": "pcapl", "distance": "masked_l1"}, "plain floats"), ({"batch_size": 0}, "batch_size=0")],
)
def test_rejected_options_overwrite_nothing(descriptor_directory, tasks_directory, options, expected_message):
    hpdask.ingest({"mydesc": descriptor_directory, "source": synthetic.make_descriptors(1)})
    sources = {"mydesc": "source"} | ({"model": np.ravel} if "batch_size" in options else {})
    previous_files = snapshot_files(Path("hpdask.zarr/names"))
    with pytest.raises(hpdask.HpdaskError, match=expected_message):
        hpdask.evaluate(sources, task="matching", overwrite=True, tasks_dir=tasks_directory, **options)
    assert snapshot_files(Path("hpdask.zarr/names")) == previous_files
