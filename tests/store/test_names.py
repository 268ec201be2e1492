"""Replacing, renaming, merging and matching names. None of them loses a score, even if it is killed."""

import itertools
import shutil
import tarfile
from pathlib import Path

import pytest
import synthetic

import hpdask
from hpdask.store.backend import Store
from tests.helpers import patch_data
from tests.helpers.environment import snapshot_files

PATCH_COUNTS = {"i_one": 12, "v_one": 9}


class KilledError(BaseException):
    pass


@pytest.fixture(scope="module")
def score(tmp_path_factory):
    """A function that scores the synthetic descriptor of a seed under a name, and returns its matching mAP."""
    tasks_directory = synthetic.write_tasks(tmp_path_factory.mktemp("tasks"), {"x": 9, **PATCH_COUNTS, "y": 9}, 50, 5)

    def score_seed(name, seed, **options):
        arrays = synthetic.make_descriptors(seed, 4, PATCH_COUNTS)
        scores = hpdask.evaluate(arrays, name=name, task="matching", tasks_dir=tasks_directory, threads=1, **options)
        return scores.headline.item()

    return score_seed


def load_headlines(*names, store=None):
    headlines = hpdask.results(*names, store=store).headline
    return dict(zip(headlines.descriptor.values.tolist(), headlines.values.ravel().tolist(), strict=True))


def list_names(store=None):
    return list(hpdask.list_descriptors(store=store).index)


def iter_killed_stores(monkeypatch, operation):
    """Yield a copy of the store in which `operation(store)` was stopped, before each write or deletion in turn."""
    for call_limit in itertools.count():
        store = shutil.copytree("hpdask.zarr", f"killed-{call_limit}")
        call_indices = itertools.count()

        def wrap_method(method, call_indices=call_indices, call_limit=call_limit):
            def call_or_stop(*arguments):
                if next(call_indices) >= call_limit:
                    raise KilledError
                return method(*arguments)

            return call_or_stop

        with monkeypatch.context() as patch:
            for method_name in ("put_many", "delete"):
                patch.setattr(Store, method_name, wrap_method(getattr(Store, method_name)))
            try:
                operation(store)
            except KilledError:
                pass
            else:
                assert call_limit >= 4
                return
        yield store


def test_replaced_scores_stay_as_versions_outside_default_tables(score):
    first = score("net", 0, metadata={"epoch": 1})
    second = score("net", 1, overwrite=True, metadata={"seed": 5})
    third = score("net", 2, overwrite=True)
    assert len({first, second, third}) == 3
    hpdask.clean(min_age=0)
    assert hpdask.check() == []
    assert load_headlines() == load_headlines("net*") == {"net": third}
    assert load_headlines("net@1", "net@2") == load_headlines("net@*") == {"net@1": first, "net@2": second}
    inventory = hpdask.list_descriptors()
    assert inventory["keeps"].tolist() == ["descriptors", "scores", "scores"]
    assert inventory["metadata"].tolist() == [{}, {"epoch": 1}, {"seed": 5}]
    assert len(list(Path("hpdask.zarr/sequences").glob("*/descriptors"))) == len(PATCH_COUNTS)

    hpdask.remove("net@1")
    score("net", 3, overwrite=True)
    hpdask.rename("net@2", "best")
    assert list_names() == ["best", "net", "net@3"]
    assert load_headlines()["best"] == second


def test_no_version_is_kept_for_equal_or_unscored_data(score):
    hpdask.ingest(synthetic.make_descriptors(0, 4, PATCH_COUNTS), name="net")
    score("net", 1, overwrite=True, metadata={"seed": 1})
    score("net", 1, overwrite=True)
    assert hpdask.list_descriptors()["metadata"].to_dict() == {"net": {"seed": 1}}


def test_describing_another_checkpoint_keeps_the_previous_scores():
    patch_data.store_patches_with_tasks()
    hpdask.describe(lambda batch: batch[:, 32, ::4], name="net")
    previous = hpdask.evaluate("net", task="matching").headline.item()
    hpdask.describe(lambda batch: batch[:, 10, :3], name="net", overwrite=True)
    assert load_headlines("net@1") == {"net@1": previous}


def test_patterns_and_several_names_select_and_remove(cli, score):
    expected = {name: score(name, seed) for seed, name in enumerate(["run/1", "run/2", "run[1]", "other"])}
    assert load_headlines("run/*", "other") == {name: expected[name] for name in ("run/1", "run/2", "other")}
    assert load_headlines("run[1]") == {"run[1]": expected["run[1]"]}
    assert "run/2" in cli("compare", "other", "run/?").stdout
    cli("report", "run/*", "--out", "report.html")
    cli.assert_rejected("remove", "other", "absent/*", expected_message="matches 'absent/*'")
    assert len(list_names()) == 4
    cli("remove", "run/*", "other")
    assert load_headlines() == {"run[1]": expected["run[1]"]}


def test_rename_keeps_scores_and_metadata_and_rejects_a_name_in_use(cli, score):
    expected = score("old", 0, metadata={"seed": 1})
    score("other", 1)
    cli.assert_rejected("rename", "old", "other", expected_message="other is taken")
    cli.assert_rejected("rename", "absent", "new", expected_message="no descriptor named")
    cli("rename", "old", "old")
    cli("rename", "old", "New/name")
    assert load_headlines("New/name") == {"New/name": expected}
    assert hpdask.list_descriptors()["metadata"].to_dict() == {"New/name": {"seed": 1}, "other": {}}


def test_killed_rename_loses_nothing(score, monkeypatch):
    expected = score("old", 0)
    for store in iter_killed_stores(monkeypatch, lambda store: hpdask.rename("old", "new", store=store)):
        hpdask.clean(min_age=0, store=store)
        assert set(load_headlines(store=store).values()) == {expected}
        if "old" in list_names(store):
            hpdask.rename("old", "new", store=store)
        assert load_headlines(store=store) == {"new": expected}


@pytest.mark.parametrize("keep", ["descriptors", "scores"])
def test_merge_copies_scores_and_metadata(cli, score, keep):
    expected = {"mine": score("mine", 0), "shared": score("shared", 1)}
    expected["theirs"] = score("theirs", 2, store="theirs.zarr", metadata={"seed": 2})
    score("shared", 1, store="theirs.zarr")
    source_files = snapshot_files("theirs.zarr")
    source_time = hpdask.list_descriptors(store="theirs.zarr").loc["theirs", "scored_at"]
    cli("merge", "theirs.zarr", "--keep", keep)
    assert snapshot_files("theirs.zarr") == source_files
    shutil.rmtree("theirs.zarr")
    hpdask.clean(min_age=0)
    assert hpdask.check() == []
    assert load_headlines() == expected
    inventory = hpdask.list_descriptors()
    assert inventory["keeps"].to_dict() == {"mine": "descriptors", "shared": "descriptors", "theirs": keep}
    assert inventory.loc["theirs", "metadata"] == {"seed": 2}
    assert inventory.loc["theirs", "scored_at"] == source_time
    stored_count = len(list(Path("hpdask.zarr/sequences").glob("*/descriptors")))
    assert stored_count == len(PATCH_COUNTS) * (3 if keep == "descriptors" else 2)


def test_merge_rejects_a_clash_before_it_copies_anything(cli, score):
    mine = score("net", 0)
    expected = {"theirs/a": score("a", 1, store="theirs.zarr"), "theirs/net": score("net", 2, store="theirs.zarr")}
    previous_files = snapshot_files("hpdask.zarr")
    cli.assert_rejected("merge", "theirs.zarr", expected_message="net of")
    cli.assert_rejected("merge", "hpdask.zarr", expected_message="is the store that is merged into")
    cli.assert_rejected("merge", "theirs.zarr", "hpdask.zarr", "--store", "new.zarr", expected_message="clashes")
    assert snapshot_files("hpdask.zarr") == previous_files
    assert hpdask.merge("theirs.zarr", prefix="theirs/") == list(expected)
    assert load_headlines() == {"net": mine, **expected}


def test_merge_rejects_a_corrupt_source(score):
    score("net", 0, store="theirs.zarr")
    min(Path("theirs.zarr").glob("sequences/*/descriptors/c.0.0.0")).unlink()
    with pytest.raises(hpdask.DamagedStoreError, match="net is damaged"):
        hpdask.merge("theirs.zarr")
    assert list_names() == []


def test_killed_merge_loses_nothing(score, monkeypatch):
    mine = {"mine": score("mine", 0)}
    merged = mine | {"theirs": score("theirs", 1, store="theirs.zarr")}
    for store in iter_killed_stores(monkeypatch, lambda store: hpdask.merge("theirs.zarr", store=store)):
        assert hpdask.check(store=store) == []
        assert load_headlines(store=store) in (mine, merged)
        hpdask.merge("theirs.zarr", store=store)
        assert load_headlines(store=store) == merged


def test_scores_of_a_format_1_store_merge_beside_other_patches():
    with tarfile.open(Path(__file__).parents[1] / "stores" / "format-1.tar.xz") as archive:
        archive.extractall("released", filter="data")
    (source,) = Path("released").rglob("*.zarr")
    patch_data.store_patches_with_tasks(seed=3)
    hpdask.merge(source, keep="scores")
    assert hpdask.table() == hpdask.table(store=source)


def test_merge_adds_values_and_metadata_to_a_name_with_the_same_data(score):
    expected = score("net", 0, keep="scores", metadata={"seed": 1})
    score("net", 0, store="theirs.zarr", metadata={"method": "nce"})
    for keep in ("scores", "descriptors"):
        hpdask.merge("theirs.zarr", keep=keep)
        row = hpdask.list_descriptors().loc["net"]
        assert (row["keeps"], row["metadata"]) == (keep, {"seed": 1, "method": "nce"})
    assert score("net", 0, recompute=True) == expected
    assert hpdask.check() == []
    score("net", 0, store="theirs.zarr", metadata={"seed": 2})
    with pytest.raises(hpdask.HpdaskError, match="clashes"):
        hpdask.merge("theirs.zarr")


def test_pattern_of_versions_spares_a_name_that_looks_like_one(score):
    score("vit@224", 0)
    score("net", 1)
    score("net", 2, overwrite=True)
    assert hpdask.remove("*@*") == ["net@1"]
    assert list_names() == ["net", "vit@224"]


def test_pattern_selects_variants_and_compares_every_pair(score):
    plain = {f"run/{seed}": score(f"run/{seed}", seed) for seed in range(3)}
    pairs = hpdask.compare("run/*")[["first", "second"]].values.tolist()
    assert sorted(map(sorted, pairs)) == [["run/0", "run/1"], ["run/0", "run/2"], ["run/1", "run/2"]]
    binarized = {f"run/{seed} (binarize)": score(f"run/{seed}", seed, transform="binarize") for seed in range(2)}
    assert load_headlines("run/* (binarize)") == binarized
    assert load_headlines("run/* (l2)") == plain
    assert hpdask.remove("run/* (binarize)") == list(binarized)
    assert load_headlines() == plain
