"""The labels of a descriptor's variants, and selection by label."""

import shutil

import numpy as np
import pytest
import synthetic

import hpdask
from hpdask.analysis.selection import find_variant_metadata
from hpdask.analysis.variants import Variant, make_table_labels, make_variant_labels, match_variants
from hpdask.store.backend import Store
from hpdask.store.results import list_result_metadata
from tests.analysis.table_parsing import get_rows_by_label

SIFT = Variant("sift", "a", "l2", "trapezoid", None, "official", default_distance="l2")
COSINE = SIFT._replace(distance="cosine")
STEP = SIFT._replace(ap="step")
PCAPL = SIFT._replace(normalize="pcapl")
CUSTOM = SIFT._replace(task_set_name="custom 123456")
ORB = SIFT._replace(descriptor="orb", distance="hamming", default_distance="hamming")


def find_stored_variant(store, label):
    return find_variant_metadata(store, label, list_result_metadata(store))


@pytest.mark.parametrize(
    ("variants", "expected_labels"),
    [
        ([SIFT, COSINE, STEP, PCAPL], ["sift", "sift (cosine)", "sift (step)", "sift (pcapl)"]),
        ([COSINE._replace(ap="step", normalize="zca 0.2"), SIFT], ["sift (cosine, step, zca 0.2)", "sift"]),
        ([COSINE, COSINE._replace(split="b"), ORB], ["sift", "sift", "orb"]),
        ([PCAPL], ["sift (pcapl)"]),
        ([PCAPL._replace(descriptor="SIFT+", is_renamed=True)], ["SIFT+"]),
        ([ORB, ORB._replace(distance="l2")], ["orb", "orb (l2)"]),
        ([SIFT, CUSTOM], ["sift", "sift (custom 123456)"]),
        ([SIFT, COSINE, SIFT._replace(descriptor="sift (cosine)")], ["sift", "sift (cosine) #2", "sift (cosine)"]),
    ],
)
def test_dataset_labels_name_only_non_default_settings(variants, expected_labels):
    assert make_variant_labels(variants) == expected_labels


@pytest.mark.parametrize(
    ("variants", "expected_labels"),
    [
        ([SIFT, COSINE, SIFT._replace(descriptor="net")], ["sift", "sift (cosine)", "net"]),
        ([SIFT, ORB], ["sift", "orb (hamming)"]),
        ([SIFT, ORB, ORB._replace(descriptor="brief")], ["sift (l2)", "orb", "brief"]),
        ([SIFT, COSINE, ORB], ["sift", "sift (cosine)", "orb (hamming)"]),
        ([COSINE, COSINE._replace(normalize="pcapl")], ["sift", "sift (pcapl)"]),
        ([STEP, COSINE._replace(ap="step")], ["sift", "sift (cosine)"]),
        ([SIFT, COSINE._replace(descriptor="Cosine SIFT", is_renamed=True)], ["sift", "Cosine SIFT"]),
    ],
)
def test_table_labels_identify_the_distance_of_every_row(variants, expected_labels):
    assert make_table_labels(variants) == expected_labels


@pytest.mark.parametrize(
    ("qualifier_text", "expected_variants"),
    [
        ("l2", [SIFT]),
        ("cosine", [COSINE]),
        ("step", [STEP]),
        ("pcapl,l2", [PCAPL]),
        ("custom 123456", [CUSTOM]),
        ("cosine, step", []),
        ("", []),
    ],
)
def test_qualifiers_select_one_variant(qualifier_text, expected_variants):
    variants = [SIFT, COSINE, STEP, PCAPL, CUSTOM]
    assert match_variants(variants, qualifier_text) == [variant in expected_variants for variant in variants]


def test_label_selects_a_stored_variant(cli, variant_store):
    def get_distances(*names):
        return hpdask.results(*names, split="a", task="matching", store=variant_store).distance.values.ravel().tolist()

    assert list(hpdask.results("sift", store=variant_store).descriptor) == ["sift (cosine)", "sift"]
    assert get_distances("sift") == ["cosine", "l2"]
    assert get_distances("sift (cosine)") == ["cosine"]
    assert get_distances("sift (l2)") == ["l2"]
    assert get_distances("sift (l2)", "sift") == ["l2", "cosine"]
    assert "distance cosine," in cli("results", "sift (cosine)", "--store", variant_store).stdout
    cli.assert_rejected("results", "sift (l1)", "--store", variant_store, expected_message="'sift (cosine)', 'sift'")


def test_default_distance_is_the_stored_one_or_suits_the_values(tasks_directory):
    options = {"tasks_dir": tasks_directory, "task": "matching"}
    hpdask.ingest(synthetic.make_descriptors(), name="net", distance="cosine")
    assert list(hpdask.evaluate("net", distance=["l2", "cosine"], **options).descriptor) == ["net (l2)", "net"]
    packed = {name: np.packbits(array > 0, axis=-1) for name, array in synthetic.make_descriptors(dim=256).items()}
    scores = hpdask.evaluate(packed, name="orb", distance=["l2", "hamming"], **options)
    assert list(scores.descriptor) == ["orb (l2)", "orb"]


def test_stored_name_takes_precedence_over_a_variant_label(tasks_directory):
    options = {"tasks_dir": tasks_directory, "task": "matching"}
    hpdask.evaluate(synthetic.make_descriptors(0), name="net", distance=["l2", "l1"], **options)
    hpdask.evaluate(synthetic.make_descriptors(1), name="net (l1)", distance=["l2", "cosine"], **options)
    assert hpdask.results("net (l1)").distance.values.ravel().tolist() == ["cosine", "l2"]
    assert hpdask.results("net (l1) (cosine)").distance.item() == "cosine"
    assert list(hpdask.results().descriptor) == ["net (l1) #2", "net", "net (l1) (cosine)", "net (l1)"]
    assert find_stored_variant(Store.from_location(None), "net (l1)") is None


def test_variant_metadata_covers_every_split_and_result(variant_store):
    store = Store.from_location(variant_store)
    all_metadata = find_stored_variant(store, "sift (cosine)")
    assert {metadata.distance for metadata in all_metadata} == {"cosine"}
    assert len({(metadata.split, metadata.key) for metadata in all_metadata}) == len(all_metadata) == 2 * 5
    for label in ("sift", "unknown", "unknown (cosine)"):
        assert find_stored_variant(store, label) is None
    with pytest.raises(hpdask.HpdaskError, match=r"no such variant; its variants are 'sift \(cosine\)', 'sift'"):
        find_stored_variant(store, "sift (step)")


def test_deleting_variant_metadata_leaves_other_task_sets_whole(descriptor_directory, tasks_directory, tmp_path):
    hpdask.evaluate(descriptor_directory, tasks_dir=tasks_directory)
    expected_rows = get_rows_by_label()
    other_directory = synthetic.write_tasks(tmp_path / "other", pairs=500)
    for directory in (other_directory, shutil.copytree(other_directory, "copy")):
        other_scores = hpdask.evaluate(descriptor_directory, tasks_dir=directory)
    labels = hpdask.results().descriptor.values.tolist()
    (label,) = (label for label in labels if hpdask.table(label) == hpdask.table(other_scores))
    store = Store.from_location(None)
    for metadata in find_stored_variant(store, label):
        store.delete(metadata.path)
    assert get_rows_by_label() == expected_rows


def test_same_task_files_in_two_directories_give_one_row(descriptor_directory, tasks_directory):
    for directory in (tasks_directory, shutil.copytree(tasks_directory, "copy")):
        hpdask.evaluate(descriptor_directory, tasks_dir=directory)
    assert list(hpdask.results().descriptor.values) == ["mydesc"]


def test_task_set_is_named_only_if_settings_do_not_distinguish_rows(descriptor_directory, tasks_directory):
    hpdask.evaluate(descriptor_directory, tasks_dir=tasks_directory)
    hpdask.evaluate(descriptor_directory, tasks_dir=tasks_directory, task="matching", distance="l1")
    assert list(hpdask.results().descriptor.values) == ["mydesc (l1)", "mydesc"]
