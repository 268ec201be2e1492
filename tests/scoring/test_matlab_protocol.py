"""The MATLAB protocol and `normalize_split`, against the oracle. These tests need no reference data."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import synthetic
import xarray as xr

import hpdask
from hpdask.analysis import bootstrap, ranking
from hpdask.analysis.extraction import extract_scores
from hpdask.analysis.neighbors import find_query_neighbors
from hpdask.scoring import queries, units
from hpdask.store.backend import Store
from tests.helpers import oracle
from tests.helpers.records import assert_scores_match
from tests.scoring.descriptor_cases import make_descriptors

TOLERANCE = 1e-12
STEP = oracle.AP_METHODS.index("step")


@pytest.fixture(scope="module")
def options(synthetic_data):
    return {"tasks_dir": synthetic_data / "tasks", "split": "full", "threads": 1}


@pytest.fixture(scope="module")
def store(options, tmp_path_factory):
    """Two descriptors under both protocols, with step AP."""
    location = tmp_path_factory.mktemp("protocols") / "store"
    sources = {"floats": make_descriptors("floats"), "coarse": make_descriptors("coarse_bytes")}
    hpdask.evaluate(sources, ap="step", store=location, **options)
    hpdask.evaluate(*sources, protocol="matlab", pool=[100, "refs"], store=location, **options)
    return location


@pytest.mark.parametrize(("case", "distance"), [("repeated_rows", "l2"), ("bits", "hamming"), ("constant", "l2")])
def test_scores_match_in_both_tie_orders(options, tmp_path, case, distance):
    descriptors = make_descriptors(case)
    hpdask.evaluate(descriptors, protocol="matlab", distance=distance, json="scores.json", summary=True, **options)
    (record,) = json.loads((tmp_path / "scores.json").read_text())
    expected = oracle.Oracle(descriptors, options["tasks_dir"], distance=distance, protocol="matlab").score_all_tasks()
    for tie_order, scores in {"official": record, "fair": record | record["fair"]}.items():
        assert_scores_match(scores, expected.to_record("step", tie_order), TOLERANCE, TOLERANCE)
    assert list(record["retrieval"]["easy"]) == ["20000"]
    assert (record["settings"]["protocol"], record["settings"]["ap"]) == ("matlab", "step")


def test_added_pools_match_with_small_blocks(options, monkeypatch):
    graph_class = units.TaskGraph
    monkeypatch.setattr(units, "TaskGraph", lambda task_memory_limit: graph_class(0))
    monkeypatch.setattr(queries, "_MIN_DISTRACTORS_PER_CALL", 97)
    monkeypatch.setattr(queries, "_MAX_QUERIES_PER_BLOCK", 40)
    descriptors = make_descriptors("repeated_rows")
    file_rows = descriptors["i_one"][1, :30]
    np.save("rows.npy", file_rows)
    pools = [1, 100, 2000, 20000, "refs"]
    scores = hpdask.evaluate(
        descriptors, protocol="matlab", task="retrieval", pool=pools, distractors="rows.npy", **options
    ).squeeze()
    assert scores.pool.values.tolist() == [*map(str, pools), "+30"]
    expected_ap = oracle.Oracle(descriptors, options["tasks_dir"], protocol="matlab").score_retrieval(
        [*pools, file_rows]
    )
    np.testing.assert_allclose([scores.query_ap, scores.other_ties_query_ap], expected_ap[STEP], rtol=0, atol=TOLERANCE)
    assert scores.headline.item() == pytest.approx(expected_ap[STEP, 0, ..., 3].mean(), abs=TOLERANCE)


def test_headline_pool_has_every_distractor_of_a_long_file(tmp_path):
    patch_counts = {"i_one": 100, "i_two": 10_100, "v_one": 10_200, "v_two": 100}
    descriptors = synthetic.make_descriptors(dim=2, patches=patch_counts)
    tasks_directory = synthetic.write_tasks(tmp_path / "tasks", patch_counts, pairs=10, queries=4)
    options = {"tasks_dir": tasks_directory, "split": "full", "task": "retrieval", "protocol": "matlab"}
    scores = hpdask.evaluate(descriptors, **options).squeeze("descriptor").squeeze("split")
    expected_ap = oracle.Oracle(descriptors, tasks_directory, protocol="matlab").score_retrieval([20000])
    np.testing.assert_allclose(scores.query_ap, expected_ap[STEP, 0], rtol=0, atol=TOLERANCE)
    assert scores.pool_size.max() > 20_005
    with pytest.raises(hpdask.HpdaskError, match="has all 20,496 listed distractors"):
        hpdask.evaluate(descriptors, pool=20000, **options)


def test_protocols_share_no_table_or_result(store):
    tables = json.loads(hpdask.table(format="json", store=store))
    assert [table["protocol"] for table in tables] == ["matlab", "python"]
    assert ["matlab protocol" in table["method"] for table in tables] == [True, False]
    assert [len(table["rows"]) for table in tables] == [2, 2]
    assert hpdask.compare("floats", "coarse", store=store).groupby("method").size().tolist() == [3, 3]
    assert len(list((store / "results").glob("*/zarr.json"))) == 2 * (3 + 5)
    with pytest.raises(hpdask.HpdaskError, match="same protocol"):
        hpdask.compare("floats (matlab)", "floats (step)", store=store)
    with pytest.raises(hpdask.HpdaskError, match="several protocols"):
        (store.parent / "baselines.csv").write_text("descriptor,matching\nother,50\n")
        hpdask.table(baselines=store.parent / "baselines.csv", store=store)


def test_protocol_selects_scores_and_survives_a_file(store):
    dataset = hpdask.results("floats", store=store)
    assert dataset.descriptor.values.tolist() == ["floats (matlab)", "floats (step)"]
    assert dataset.protocol.values.ravel().tolist() == ["matlab", "python"]
    dataset.to_netcdf("scores.nc")
    assert hpdask.table(xr.load_dataset("scores.nc")) == hpdask.table("floats", store=store)
    assert hpdask.table(protocol="matlab", store=store) == hpdask.table("* (matlab)", store=store)
    assert set(hpdask.compare(protocol="python", store=store).method.str.contains("matlab")) == {False}
    metrics = hpdask.get_metrics(dataset)
    pool_ap = dataset.retrieval_ap.sel(descriptor="floats (matlab)", pool="100").mean().item()
    assert metrics["floats (matlab)/full/retrieval/100"] == pytest.approx(pool_ap)
    assert "floats (step)/full/retrieval/100" not in metrics
    with pytest.raises(hpdask.HpdaskError, match="no selected result has the protocol python"):
        hpdask.results("floats (matlab)", protocol="python", store=store)


def test_merge_dry_run_and_remove_keep_the_protocols_apart(store, options):
    hpdask.merge(store)
    assert hpdask.table() == hpdask.table(store=store)
    plan = hpdask.evaluate("floats", protocol="matlab", pool=[100, 50], dry_run=True, **options)
    is_cached = {step.part: step.cached for step in plan.steps}
    assert list(is_cached) == ["verification", "matching", "retrieval", "retrieval/100", "retrieval/50"]
    assert is_cached["matching"]
    assert "floats (matlab)" in str(plan)
    hpdask.remove("* (matlab)")
    assert hpdask.table() == hpdask.table(protocol="python", store=store)


def test_fpr95_ranks_the_lowest_first(store, options):
    (table,) = json.loads(
        hpdask.table(columns="auc,fpr95", sort="fpr95", by="noise", protocol="python", format="json", store=store)
    )
    assert [row["descriptor"] for row in table["rows"]] == ["floats", "coarse"]
    *_, expected_fpr95 = oracle.Oracle(make_descriptors("coarse_bytes"), options["tasks_dir"]).score_verification()
    assert table["rows"][1]["fpr95 hard"] == pytest.approx(100 * expected_fpr95[1].mean())
    dataset = hpdask.results("coarse (step)", ties="fair", store=store)
    np.testing.assert_array_equal(dataset.verification_fpr95.squeeze(), expected_fpr95)


def test_subset_estimate_puts_tied_negatives_last(options):
    """With two bits, nearly every pair is tied, so an estimate in another tie order is off by tens of points."""
    descriptors = {name: images[..., :2] for name, images in make_descriptors("bits").items()}
    (score,) = extract_scores(hpdask.evaluate(descriptors, protocol="matlab", task="verification", **options))
    matlab_oracle = oracle.Oracle(descriptors, options["tasks_dir"], protocol="matlab")
    is_kept = np.char.startswith(score.sequences, "i_")
    distances = {}
    for stem in ("verif_pos", "verif_neg_inter", "verif_neg_intra"):
        is_selected = matlab_oracle.read_task_file(stem).s1.str.startswith("i_").to_numpy(copy=True)
        if stem == "verif_pos":
            is_selected[len(is_selected) // 5 :] = False
        distances[stem] = matlab_oracle.compute_pair_distances(stem)[0][is_selected]
    positives = distances.pop("verif_pos")
    expected_ap = [
        oracle.compute_ap(oracle.count_negatives_ahead(positives, negatives, False)[0], len(positives))[STEP]
        for negatives in distances.values()
    ]
    estimates = bootstrap.compute_weighted_scores(score, "verification", "official", is_kept[None].astype(float))
    assert estimates[0, 0] == pytest.approx(np.mean(expected_ap), abs=0.002)


def test_constant_descriptor_is_shown_in_the_fair_order(options, caplog):
    dataset = hpdask.evaluate(make_descriptors("constant"), protocol="matlab", task="verification", **options)
    assert dataset.headline.item() == 1
    (table,) = json.loads(hpdask.table(dataset, columns="verification,auc,fpr95", format="json"))
    (row,) = table["rows"]
    assert (row["verification"], row["auc"], row["fpr95"]) == (100 * dataset.fair_headline.item(), 50, 100)
    assert "ties inflate" in row["note"]
    hpdask.get_metrics(dataset)
    assert "ties inflate the verification score" in caplog.text


def test_published_rows_are_rejected(store):
    (score,) = extract_scores(hpdask.results("floats (matlab)", store=store))
    with pytest.raises(hpdask.HpdaskError, match="published scores follow the python protocol"):
        ranking.build_rankings([replace(score, tasks="official")], "official", with_published=True)


def test_neighbors_use_the_protocols_pool(store, options):
    (score,) = extract_scores(hpdask.results("coarse (matlab)", store=store))
    stored_ap = score.concatenate_pools("query_ap")[0, 0, :, score.pools.index("100")]
    (neighbors,) = find_query_neighbors(Store.from_location(store), score, [0], "100", 200)
    ranks = np.array([np.flatnonzero([item.is_correct for item in neighbors[noise]]) for noise in oracle.NOISES])
    np.testing.assert_allclose(oracle.compute_ap(ranks - np.arange(5), 5)[STEP], stored_ap)

    tasks_directory = options["tasks_dir"]
    table = hpdask.find_neighbors(
        "coarse",
        sequence="i_one",
        patch=0,
        pool=37,
        k=99,
        protocol="matlab",
        split="full",
        tasks_dir=tasks_directory,
        store=store,
    )
    distractors = pd.read_csv(tasks_directory / "retr_distractors_split-full.csv")[:37].query("s != 'i_one'")
    assert sorted(table[~table.is_correct][["sequence", "patch"]].values.tolist()) == sorted(
        distractors.values.tolist()
    )


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("--protocol matlab --ap trapezoid", "--ap trapezoid contradicts --protocol matlab"),
        ("--protocol octave", "choose from python, matlab"),
        ("--pool 2000", "--pool 2000 needs --protocol matlab"),
        ("--protocol matlab --pool 0", "from 1 to 20000"),
        ("--protocol matlab --pool 20001", "from 1 to 20000"),
        ("--normalize-split a", "--normalize-split a has no effect"),
        ("--normalize pcapl --normalize-split full", "split full has no train sequences"),
        ("--normalize pcapl --normalize-split z", "unknown split 'z'"),
        ("--normalize zca --clip 1", "at least 0 and below 1"),
    ],
)
def test_invalid_options_are_rejected(cli, synthetic_data, arguments, expected_message):
    source_arguments = [synthetic_data / "mydesc", "--tasks-dir", synthetic_data / "tasks"]
    cli.assert_rejected("evaluate", *source_arguments, *arguments.split(), expected_message=expected_message)


def test_verification_files_of_unequal_length_are_rejected(tasks_directory):
    path = tasks_directory / "verif_neg_intra_split-a.csv"
    pd.read_csv(path)[:1500].to_csv(path, index=False)
    with pytest.raises(hpdask.HpdaskError, match="verif_pos has 2,000 rows and verif_neg_intra has 1,500"):
        hpdask.evaluate(make_descriptors("floats"), protocol="matlab", task="verification", tasks_dir=tasks_directory)


@pytest.mark.parametrize("clip", [0, 0.25])
def test_normalization_is_fitted_on_another_split(options, clip):
    column_scales = np.linspace(0, 3, 24, dtype=np.float32)  # the first column is constant
    descriptors = {name: images * column_scales + 5 for name, images in make_descriptors("floats").items()}
    normalized = oracle.normalize(descriptors, oracle.read_split(options["tasks_dir"], "a")["train"], "zca", clip)
    expected_ap, _ = oracle.Oracle(normalized, options["tasks_dir"]).score_matching()
    scores = hpdask.evaluate(
        descriptors, task="matching", normalize=["none", "zca"], clip=clip, normalize_split="a", **options
    )
    label = f"zca {float(clip)} from split a"
    np.testing.assert_allclose(scores.matching_ap.sel(descriptor=f"arrays ({label})").squeeze(), expected_ap[0])
    assert hpdask.table(scores).splitlines()[0].endswith(f"; {label} fitted on 2 of the 6 test sequences")
    assert "fitted on" not in hpdask.table(scores, normalize="none")


def test_fits_on_different_splits_are_separate_variants(tasks_directory, tmp_path):
    splits_path = tasks_directory / "splits" / "splits.json"
    splits = json.loads(splits_path.read_text())
    splits_path.write_text(json.dumps(splits | {"b": {"test": ["v_one"], "train": ["i_one", "i_two"]}}))
    options = {"name": "net", "task": "retrieval", "normalize": "pcapl", "tasks_dir": tasks_directory, "threads": 1}
    for normalize_split in (None, "b", "a"):
        hpdask.evaluate(make_descriptors("floats"), normalize_split=normalize_split, **options)
    dataset = hpdask.results(json="scores.json")
    assert dataset.descriptor.values.tolist() == ["net (pcapl)", "net (pcapl from split b)"]
    records = json.loads((tmp_path / "scores.json").read_text())
    assert [record["settings"].get("train_overlap") for record in records] == [None, 1]

    _, score = extract_scores(dataset)
    (neighbors,) = find_query_neighbors(Store.from_location(None), score, [0], "100", 3)
    query = dataset.isel(descriptor=1, split=0, query=0)
    table = hpdask.find_neighbors(
        "net",
        sequence=query.query_sequence.item(),
        patch=int(query.query_patch),
        pool=100,
        k=3,
        normalize="pcapl",
        normalize_split="b",
        tasks_dir=tasks_directory,
    )
    normalized = oracle.normalize(make_descriptors("floats"), ["i_one", "i_two"], "pcapl")
    nearest = neighbors["easy"][0]
    difference = (
        normalized[nearest.sequence][synthetic.IMAGES.index(nearest.image), nearest.patch]
        - normalized[query.query_sequence.item()][0, int(query.query_patch)]
    )
    assert nearest.distance == table.distance[0] == pytest.approx(np.linalg.norm(difference), rel=1e-5)

    hpdask.remove("net (pcapl from split b)")
    assert hpdask.results().descriptor.values.tolist() == ["net (pcapl)"]
