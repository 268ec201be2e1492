"""Storing descriptors, by `ingest` or `evaluate`. Invalid input is reported with its cause, and replaces nothing."""

import functools
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import synthetic

import hpdask
from tests.helpers import patch_data
from tests.helpers.environment import snapshot_files
from tests.helpers.writers import write_descriptors
from tests.pipeline.helpers import replace_line, write_synthetic_descriptor


def test_evaluate_reads_only_the_sequences_of_its_split(cli, compute_scores, descriptor_directory, tasks_directory):
    (descriptor_directory / "i_one/e1.csv").write_text("corrupt")
    compute_scores(descriptor_directory)
    assert hpdask.list_descriptors().sequences.item() == 4
    shutil.move(descriptor_directory, "moved")
    command = ["evaluate", "mydesc", "--split", "full", "--tasks-dir", tasks_directory]
    cli.assert_rejected(*command, expected_message="stored without i_one, v_three")


def test_edit_that_preserves_size_and_mtime_is_detected(compute_scores, descriptor_directory):
    previous_scores = compute_scores(descriptor_directory)
    path = descriptor_directory / "v_one/e1.csv"
    previous_stat = path.stat()
    path.write_text("".join(reversed(path.read_text().splitlines(keepends=True))))
    os.utime(path, ns=(previous_stat.st_atime_ns, previous_stat.st_mtime_ns))
    assert path.stat().st_size == previous_stat.st_size
    assert compute_scores(descriptor_directory) != previous_scores


def test_different_content_under_a_stored_name_needs_overwrite(
    cli, compute_scores, descriptor_directory, tasks_directory
):
    original_scores = compute_scores(descriptor_directory)
    assert compute_scores(shutil.copytree(descriptor_directory, "copy/mydesc")) == original_scores
    other_directory = write_synthetic_descriptor("other/mydesc", seed=1)
    command = ["evaluate", "--tasks-dir", tasks_directory, other_directory]
    cli.assert_rejected(*command, expected_message="--overwrite")
    cli.assert_rejected(*command, descriptor_directory, expected_message="two sources are named mydesc")
    shutil.rmtree(descriptor_directory)
    assert compute_scores("mydesc") == original_scores
    new_scores = compute_scores(other_directory, "--overwrite")
    assert new_scores != original_scores
    assert compute_scores("mydesc") == new_scores


def test_only_ingest_persists_a_distance(cli, descriptor_directory, tasks_directory):
    def get_scored_distance(*options):
        (record,) = cli.evaluate_json(descriptor_directory, "--tasks-dir", tasks_directory, *options)
        return record["settings"]["distance"]

    assert get_scored_distance("--distance", "l1") == "l1"
    assert get_scored_distance() == "l2"
    cli("ingest", descriptor_directory, "--distance", "cosine")
    assert get_scored_distance() == "cosine"
    assert get_scored_distance("--distance", "mydesc=l1") == "l1"
    assert get_scored_distance() == "cosine"
    assert sorted(hpdask.results().descriptor.values) == ["mydesc", "mydesc (l1)", "mydesc (l2)"]
    assert hpdask.results().distance.sel(descriptor="mydesc").item() == "cosine"
    stdout = cli("results").stdout
    assert "mydesc (l1)" in stdout
    assert "mydesc (l2)" in stdout


def delete_image(directory):
    (directory / "v_one/t5.csv").unlink()


def delete_sequence(directory):
    shutil.rmtree(directory / "v_one")


def replace_row(text, directory):
    replace_line(directory / "v_one/e1.csv", 3, text)


def replace_cell(text, directory):
    """Replace column 2 of line 7 in v_one/h2.csv."""
    path = directory / "v_one/h2.csv"
    cells = path.read_text().splitlines()[6].split(",")
    cells[1] = text
    replace_line(path, 7, ",".join(cells))


def write_narrower_sequence(directory):
    synthetic.write_descriptors(directory, {"v_one": synthetic.make_descriptors(dim=23)["v_one"]})


DESCRIPTOR_FAULTS = {
    "missing image": (delete_image, "v_one/t5.csv is missing"),
    "missing sequence": (delete_sequence, "has no sequence v_one"),
    "missing row": (functools.partial(replace_row, None), "e1.csv: has 59 rows"),
    "short row": (functools.partial(replace_row, "1,2"), "e1.csv, line 3: has 2 columns"),
    "other width": (write_narrower_sequence, "v_one has 23 columns"),
    "nan": (functools.partial(replace_cell, "nan"), "h2.csv, line 7: column 2 is NaN"),
    "infinity": (functools.partial(replace_cell, "-inf"), "h2.csv, line 7: column 2 is infinite"),
    "overflow": (functools.partial(replace_cell, "1e39"), "h2.csv, line 7: column 2 is infinite or overflows"),
    "word": (functools.partial(replace_cell, "abc"), "h2.csv, line 7: column 2 is 'abc'"),
}


@pytest.mark.parametrize("fault", DESCRIPTOR_FAULTS)
def test_invalid_descriptor_blocks_no_other_and_replaces_nothing(cli, descriptor_directory, tasks_directory, fault):
    inject_fault, expected_message = DESCRIPTOR_FAULTS[fault]
    valid_directory = write_synthetic_descriptor("valid", seed=1)
    previous_scores = hpdask.evaluate(descriptor_directory, tasks_dir=tasks_directory)
    inject_fault(descriptor_directory)
    command = ["evaluate", descriptor_directory, valid_directory, "--tasks-dir", tasks_directory]
    result = cli.assert_rejected(*command, expected_message=expected_message)
    assert "valid" in result.stdout
    assert "mydesc" not in result.stdout
    assert hpdask.results("mydesc").identical(previous_scores)
    assert "have been touched since" in cli("results", "mydesc").stderr


def test_partial_failure_carries_the_stored_names_and_each_error(descriptor_directory):
    delete_image(descriptor_directory)
    with pytest.raises(hpdask.HpdaskError) as error_info:
        hpdask.ingest(descriptor_directory, {"valid": synthetic.make_descriptors(1)})
    for error in (error_info.value, pickle.loads(pickle.dumps(error_info.value))):
        assert error.results == ["valid"]
        assert list(error.errors) == ["mydesc"]
        assert "t5.csv is missing" in str(error.errors["mydesc"])
    np.testing.assert_equal(patch_data.read_stored_descriptor("valid"), synthetic.make_descriptors(1))


def test_invalid_arrays_are_rejected(tasks_directory):
    arrays = synthetic.make_descriptors()
    arrays["v_one"][3, 5, 0] = np.nan
    with pytest.raises(hpdask.HpdaskError, match="sequence v_one, image e3, patch 5"):
        hpdask.evaluate(arrays, tasks_dir=tasks_directory)
    with pytest.raises(hpdask.HpdaskError, match=r"must be \[16, patches, dim\]"):
        hpdask.evaluate(arrays | {"v_one": arrays["v_one"][0]}, tasks_dir=tasks_directory)


def test_directory_that_is_not_a_store_is_not_modified(cli, descriptor_directory, tasks_directory):
    expected_files = snapshot_files(descriptor_directory)
    commands = [
        ["evaluate", descriptor_directory, "--tasks-dir", tasks_directory],
        ["ingest", descriptor_directory],
        ["clean"],
        ["remove", "v_one"],
    ]
    for command in commands:
        cli.assert_rejected(*command, "--store", descriptor_directory, expected_message="not an hpdask store")
    assert snapshot_files(descriptor_directory) == expected_files


@pytest.mark.parametrize("suffix", [".mat", ".h5", ".csv.gz"])
def test_error_names_an_unsupported_suffix(cli, descriptor_directory, tasks_directory, suffix):
    command = ["evaluate", "--tasks-dir", tasks_directory]
    directory = write_descriptors(synthetic.make_descriptors(), file_template="{}" + suffix)
    archive_path = shutil.make_archive("packed", "zip", directory)
    file_path = directory / f"v_one/ref{suffix}"
    for source in (directory, archive_path, file_path):
        cli.assert_rejected(*command, source, expected_message=f"{file_path.suffix} file")
    if suffix == ".csv.gz":
        return
    first_path, *other_paths = sorted((descriptor_directory / "v_one").iterdir())
    for paths in ([first_path], other_paths):  # one file of a sequence, and then all of them
        for path in paths:
            path.rename(path.with_suffix(suffix))
        cli.assert_rejected(*command, descriptor_directory, expected_message=f"{suffix} files")


def test_error_names_the_suffix_of_one_file_per_sequence(cli, tasks_directory):
    Path("net").mkdir()
    Path("net/v_one.h5").touch()
    cli.assert_rejected("evaluate", "net", "--tasks-dir", tasks_directory, expected_message=".h5 files")


def test_error_names_the_size_of_smaller_patches(cli):
    release = patch_data.write_release("release", patch_data.make_patch_arrays(counts={"v_one": 3}))
    for path in release.rglob("*.png"):
        path.write_bytes(patch_data.encode_png(np.zeros((3 * 32, 32), np.uint8)))
    cli.assert_rejected("ingest", release, expected_message=["32 × 32 patches", "--patch-size 32"])
