"""What a loaded score reports about its tasks, pools and size is true, and includes no local path."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import synthetic

import hpdask
from hpdask.analysis.tables import FORMATS
from hpdask.protocol import official


def test_shared_outputs_contain_no_local_path(cli, descriptor_directory, tasks_directory, tmp_path):
    """The stored metadata keeps the path, as they did in release 0.1.0."""
    first_directory = shutil.copytree(tasks_directory, tmp_path / "alice_smith")
    second_directory = synthetic.write_tasks(tmp_path / "bob_jones", pairs=500)
    sources = {"one": descriptor_directory, "two": synthetic.make_descriptors(1)}
    for directory in (first_directory, second_directory):
        scores = hpdask.evaluate(sources, tasks_dir=directory, json="evaluate.json")
    assert any("alice_smith" in path.read_text() for path in Path("hpdask.zarr/labels").glob("*/zarr.json"))
    cli("results", "--json=results.json")
    paths = [hpdask.report(out=f"report.{suffix}") for suffix in ("html", "svg")]
    outputs = [Path(path).read_text() for path in (*paths, "evaluate.json", "results.json")]
    outputs += [render(format=name) for render in (hpdask.table, hpdask.compare) for name in FORMATS]
    outputs += [scores._repr_html_(), str(hpdask.results().to_dict()), hpdask.compare().to_csv()]
    outputs.append(cli("evaluate", "one", "--tasks-dir", first_directory).stdout)
    for output in outputs:
        assert not re.search(f"alice.{{0,2}}smith|bob.{{0,2}}jones|{tmp_path.name[:20]}|/tmp", output)
    assert len(set(hpdask.results().descriptor.values)) == 4
    assert hpdask.table(hpdask.results().sel(task="matching")) == hpdask.table(task="matching")


def test_pool_is_labelled_by_its_real_size(cli, descriptor_directory, tasks_directory):
    scores = hpdask.evaluate(descriptor_directory, tasks_dir=tasks_directory, json="scores.json").squeeze()
    sizes = scores.pool_size.sel(pool="20000", sequence=scores.query_sequence)
    label = f"~{sizes.mean().item():.0f}"
    assert 100 < sizes.min() < sizes.max() < 200
    for table_format in ("text", "markdown", "latex", "html", "csv"):
        for table in (hpdask.table(format=table_format), hpdask.table(format=table_format, by="pool")):
            assert label[1:] in table
            assert not re.search(r"\b(20000|500)\b", table)
    assert f"retrieval {label}" in cli("evaluate", descriptor_directory, "--tasks-dir", tasks_directory).stdout
    (json_table,) = json.loads(hpdask.table(format="json"))
    assert "retrieval 20000" in json_table["rows"][0]
    assert json_table["pool_labels"]["100"] == "100"
    assert json_table["pool_labels"]["20000"] == label
    assert "20000" in json.loads(Path("scores.json").read_text())[0]["retrieval"]["easy"]


VALUE_SIZES = {
    "float32": (lambda rows: rows, 96),
    "float16": (lambda rows: rows.astype(np.float16), 48),
    "bfloat16": (lambda rows: (rows.view(np.uint32) >> 16 << 16).view(np.float32), 48),
    "12 bits": (lambda rows: np.rint(1000 * rows).clip(-2048, 2047), 36),
    "int8": (lambda rows: np.rint(25 * rows).clip(-127, 127), 24),
    "4 bits": (lambda rows: np.rint(3 * rows).clip(-7, 7), 12),
    "ternary": (lambda rows: np.rint(rows).clip(-1, 1), 6),
    "bits": (lambda rows: rows > 0, 3),
}


@pytest.mark.parametrize("kind", VALUE_SIZES)
def test_bytes_column_counts_the_bits_that_values_need(tasks_directory, kind):
    convert, expected_bytes = VALUE_SIZES[kind]
    arrays = {name: convert(rows) for name, rows in synthetic.make_descriptors().items()}
    hpdask.evaluate(arrays, name="net", tasks_dir=tasks_directory, task="matching")
    assert json.loads(hpdask.table(format="json"))[0]["rows"][0]["bytes"] == expected_bytes


def test_normalization_rejects_overlapping_train_and_test_lists(cli, descriptor_directory, tasks_directory):
    splits = {"a": {"test": ["i_two", "v_one"], "train": ["i_one", "v_one"]}}
    (tasks_directory / "splits" / "splits.json").write_text(json.dumps(splits))
    command = ["evaluate", descriptor_directory, "--tasks-dir", tasks_directory, "--task=matching"]
    cli.assert_rejected(*command, "--normalize=pcapl", expected_message="lists v_one under both train and test")
    cli(*command)


def test_split_with_an_edited_train_list_is_not_official():
    split = official.SPLITS["a"]
    arrays = synthetic.make_descriptors(dim=2, patches={name: official.PATCH_COUNTS[name] for name in split.test})
    hpdask.ingest(arrays, name="net")
    Path("tasks").mkdir()
    for train, expected in [(split.train[::-1], "official"), (split.train[1:], "custom"), ((), "official")]:
        Path("tasks/splits.json").write_text(json.dumps({"a": {"test": split.test, "train": train}}))
        assert hpdask.evaluate("net", tasks_dir="tasks", task="matching").tasks.item() == expected
