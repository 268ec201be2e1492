"""Each format of task files and splits gives the scores of the original files, or an error that names the cause."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import synthetic

from tests.helpers.writers import LFS_POINTER, write_content, write_descriptors

INDEX_PREFIXES = ("t", "idx")


@pytest.fixture(scope="module")
def source(sample_descriptors, tmp_path_factory):
    return write_descriptors(sample_descriptors["floats"], directory=tmp_path_factory.mktemp("source") / "floats")


@pytest.fixture
def tasks_directory(sample_tasks_directory):
    """A writable copy of the sample task files."""
    return Path(shutil.copytree(sample_tasks_directory, "tasks"))


def rewrite_task_file(tasks_directory, stem, writer):
    """Replace a task file of split `full` with `writer(table)`."""
    path = tasks_directory / f"{stem}_split-full.csv"
    write_content(path, writer(pd.read_csv(path)))
    return path


def format_csv(table, **options):
    return table.to_csv(index=False, **options)


def transform_columns(table, prefixes, transform):
    return table.assign(**{name: transform(table[name]) for name in table if name.startswith(prefixes)})


def format_one_based(table, prefixes):
    return format_csv(transform_columns(table, prefixes, lambda indices: indices + 1))


def format_one_based_in_range(table, prefixes):
    """Format only the rows that remain in range when they are 1-based, so that no range check rejects the file."""
    max_patch_index = min(synthetic.PATCH_COUNTS.values()) - 1
    has_valid_patches = (table.filter(like="idx") < max_patch_index).all(axis=1)
    has_valid_images = (table.filter(like="t") < 5).all(axis=1)
    return format_one_based(table[has_valid_patches & has_valid_images], prefixes)


TASK_WRITERS = {
    "reordered columns": lambda table: format_csv(table[table.columns[::-1]]),
    "pandas index": lambda table: table.to_csv(index=True),
    "extra column": lambda table: format_csv(table.assign(note="a, b")),
    "semicolons, CRLF and BOM": lambda table: "\ufeff" + format_csv(table, sep=";", lineterminator="\r\n"),
    "tabs": lambda table: format_csv(table, sep="\t"),
    "runs of spaces": lambda table: format_csv(table, sep=" ").replace(" ", "   "),
    "padded": lambda table: format_csv(table).replace(",", " , "),
    "quotes": lambda table: format_csv(table, quoting=csv.QUOTE_ALL),
    "trailing delimiter": lambda table: format_csv(table).replace("\n", ",\n"),
    "blank lines and empty rows": lambda table: format_csv(table) + " \n\n" + "," * (table.shape[1] - 1) + "\n",
    "comment and upper case": lambda table: "# sampled again\n" + format_csv(table.rename(columns=str.upper)),
    "floats": lambda table: format_csv(transform_columns(table, INDEX_PREFIXES, np.float64), float_format="%+.4e"),
}


@pytest.mark.parametrize("format_name", TASK_WRITERS)
def test_task_file_format_is_accepted(assert_accepted, source, tasks_directory, format_name):
    for stem in ("verif_pos", "retr_queries", "retr_distractors"):
        rewrite_task_file(tasks_directory, stem, TASK_WRITERS[format_name])
    assert_accepted(source, tasks_directory=tasks_directory)


def test_alternative_file_names_and_windows_json_are_accepted(assert_accepted, source, tasks_directory):
    new_names = {
        "retr_distractors_split-full.csv": "retr_distractors_split-full-full.csv",
        "verif_pos_split-full.csv": "VERIF_POS_SPLIT-FULL.CSV",
    }
    for old_name, new_name in new_names.items():
        (tasks_directory / old_name).rename(tasks_directory / new_name)
    splits_path = tasks_directory / "splits/splits.json"
    splits = json.loads(splits_path.read_text())
    splits_path.write_text(json.dumps(splits, indent=2), encoding="utf-8-sig", newline="\r\n")
    assert_accepted(source, tasks_directory=tasks_directory)


#: Each case is the stem and the writer of one file, and the expected phrase of the error.
INVALID_TASK_FILES = {
    "1-based images": ("verif_neg_intra", lambda table: format_one_based_in_range(table, "t"), "seem to count from 1"),
    "1-based patches": ("verif_pos", lambda table: format_one_based_in_range(table, "idx"), "seem to count from 1"),
    "1-based distractors": (
        "retr_distractors",
        lambda table: format_one_based_in_range(table, INDEX_PREFIXES),
        "seem to count from 1",
    ),
    "image 6": ("verif_pos", lambda table: format_one_based(table, INDEX_PREFIXES), "images count from 0"),
    "no header": (
        "retr_queries",
        lambda table: format_csv(table, header=False),
        "line 1: the header must name the columns s,idx",
    ),
    "title": ("retr_queries", lambda table: "Queries\n" + format_csv(table), "remove any title"),
    "duplicate column": ("retr_queries", lambda table: format_csv(table[["s", "idx", "idx"]]), "each once"),
    "empty": ("retr_queries", lambda table: "", "is empty"),
    "only a header": ("retr_queries", lambda table: format_csv(table[:0]), "no rows"),
    "truncated": ("verif_pos", lambda table: format_csv(table).rsplit(",", 2)[0], "line 2001: has 4 columns"),
    "empty cell": ("verif_pos", lambda table: format_csv(table[:9]) + "\nv_one,,1,v_one,1,1\n", "line 12: t1 is ''"),
    "path as a sequence": (
        "retr_queries",
        lambda table: format_csv(table[:3]) + "\n../sift,0\n",
        "line 6: s ../sift is not a test sequence",
    ),
    "Git LFS": ("verif_pos", lambda table: LFS_POINTER, "git lfs pull"),
}


@pytest.mark.parametrize("case", INVALID_TASK_FILES)
def test_invalid_task_file_is_rejected(assert_rejected, source, tasks_directory, case):
    stem, writer, phrase = INVALID_TASK_FILES[case]
    path = rewrite_task_file(tasks_directory, stem, writer)
    assert_rejected(source, path.name, phrase, tasks_directory=tasks_directory)


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (b"", "is not JSON"),
        (LFS_POINTER, "git lfs pull"),
        (b'{"full": {"test": ["v_one"]}, "full": {"test": ["v_two"]}}', "the key 'full' twice"),
        (b'{"full": {"test": ["v_one", "v_one"]}}', "lists v_one twice"),
        (b'{"full": {"test": "v_one"}}', "must be a list of sequence names"),
        (b'["v_one"]', "must map each split's name"),
    ],
)
def test_invalid_splits_file_is_rejected(assert_rejected, source, tasks_directory, content, phrase):
    (tasks_directory / "splits/splits.json").write_bytes(content)
    assert_rejected(source, "splits.json", phrase, tasks_directory=tasks_directory)


def test_parent_of_tasks_directory_is_rejected(cli, source, sample_tasks_directory):
    parent_directory = sample_tasks_directory.parent
    cli.assert_rejected(
        "evaluate", source, "--tasks-dir", parent_directory, expected_message=f"try {sample_tasks_directory}"
    )
