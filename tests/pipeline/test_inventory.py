"""`hpdask remove` and `hpdask clean`."""

from pathlib import Path

import hpdask
from tests.pipeline.helpers import write_synthetic_descriptor


def test_remove_keeps_shared_data_and_clean_keeps_recent_data(cli, compute_scores, descriptor_directory):
    compute_scores(descriptor_directory, f"alias={descriptor_directory}")
    cli("remove", "mydesc")
    assert "alias" in cli("list").stdout
    assert list(hpdask.results().descriptor) == ["alias"]

    write_synthetic_descriptor(descriptor_directory, seed=1)
    expected_scores = compute_scores(f"alias={descriptor_directory}")
    assert hpdask.clean().deleted == 0
    assert hpdask.clean(min_age="0").deleted > 4
    assert len(list(Path("hpdask.zarr/sequences").glob("*/descriptors"))) == 4
    assert compute_scores("alias", "--recompute") == expected_scores

    data_directories = [Path("hpdask.zarr/sequences"), Path("hpdask.zarr/results")]
    assert all(list(directory.glob("*/")) for directory in data_directories)
    cli("remove", "alias", "alias@1")
    assert not any(list(directory.glob("*/")) for directory in data_directories)
    assert descriptor_directory.exists()


def test_remove_with_a_variant_label_deletes_only_that_variant(cli, descriptor_directory, tasks_directory):
    sources = [descriptor_directory, write_synthetic_descriptor("other", seed=1)]
    previous_scores = hpdask.evaluate(sources, distance=["l2", "l1", "cosine"], tasks_dir=tasks_directory)
    cli("remove", "mydesc (cosine)")
    expected_labels = ["mydesc", "mydesc (l1)", "other", "other (cosine)", "other (l1)"]
    scores = hpdask.results()
    assert sorted(scores.descriptor.values) == expected_labels
    assert scores.headline.equals(previous_scores.headline.sel(descriptor=scores.descriptor))
    assert list(hpdask.list_descriptors().index) == ["mydesc", "other"]
    cli.assert_rejected("remove", "mydesc (cosine)", expected_message="mydesc (cosine)")


def test_remove_rejects_a_label_that_two_tables_show(cli, descriptor_directory, tasks_directory):
    for ap in ("trapezoid", "step"):
        hpdask.evaluate(descriptor_directory, distance=["l2", "l1"], ap=ap, task="matching", tasks_dir=tasks_directory)
    assert hpdask.table().count("mydesc (l1)") == 2
    cli.assert_rejected("remove", "mydesc (l1)", expected_message="ambiguous")
    assert hpdask.results().sizes["descriptor"] == 4
    hpdask.remove("mydesc (l1, trapezoid)")
    assert sorted(hpdask.results().descriptor.values) == ["mydesc", "mydesc (l1, step)", "mydesc (step)"]


def test_remove_reports_other_names_that_lose_a_variant(descriptor_directory, tasks_directory, caplog):
    sources = {"first": descriptor_directory, "second": descriptor_directory}
    hpdask.evaluate(sources, distance=["l2", "l1"], task="matching", tasks_dir=tasks_directory)
    hpdask.remove("first (l1)")
    assert "first, second hold the same data" in caplog.text
