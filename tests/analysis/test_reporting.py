"""The options and errors of `hpdask.results`, `table`, `compare` and `report`."""

import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import synthetic

import hpdask
from hpdask.protocol import TASKS
from hpdask.store.backend import Store
from hpdask.store.results import list_result_metadata
from tests.analysis.table_parsing import get_rows_by_label


def read_json_names(path):
    return [record["descriptor"] for record in json.loads(Path(path).read_text())]


def test_dataset_needs_no_store(tasks_directory):
    scores = hpdask.evaluate(
        synthetic.make_descriptors(), distance=["l2", "l1"], ties="fair", tasks_dir=tasks_directory
    )
    assert list(get_rows_by_label(scores, task="matching")) == ["arrays", "arrays (l1)"]
    assert "fair tie order" in hpdask.table(scores).splitlines()[0]
    assert list(hpdask.compare(scores).task) == list(TASKS)
    assert "<caption>" in scores._repr_html_()


@pytest.mark.parametrize("function_name", ["table", "results"])
def test_json_has_every_stored_score(descriptor_directory, tasks_directory, function_name):
    function = getattr(hpdask, function_name)
    with pytest.raises(hpdask.HpdaskError, match="cannot write"):  # before the missing store is noticed
        function(json="missing/scores.json")
    hpdask.evaluate(descriptor_directory, tasks_dir=tasks_directory, json="expected.json")
    function(json="actual.json", ties="fair")
    assert Path("actual.json").read_text() == Path("expected.json").read_text()


def test_normalize_filters_the_scores(descriptor_directory, tasks_directory):
    options = {"tasks_dir": tasks_directory, "task": "matching"}
    hpdask.evaluate(descriptor_directory, normalize="pcapl", **options)
    with pytest.raises(hpdask.HpdaskError, match="normalisation none or zca; every one uses pcapl"):
        hpdask.table(normalize=["none", "zca"])
    hpdask.evaluate(descriptor_directory, normalize=["none", "zca"], clip=0.2, **options)
    assert set(get_rows_by_label(normalize=["none", "zca"], json="scores.json")) == {"mydesc", "mydesc (zca 0.2)"}
    assert len(read_json_names("scores.json")) == 2
    assert list(hpdask.results(normalize="pcapl").descriptor) == ["mydesc (pcapl)"]
    assert hpdask.results("mydesc (zca 0.2)").normalize.item() == "zca 0.2"
    with pytest.raises(hpdask.HpdaskError, match="choose from none, pcapl, zca"):
        hpdask.results(normalize="pca")


def test_error_carries_the_results_of_the_other_descriptors(tasks_directory):
    options = {"tasks_dir": tasks_directory, "task": "matching"}
    hpdask.evaluate(synthetic.make_descriptors(0), name="corrupt", **options)
    (metadata,) = list_result_metadata(Store.from_location(None))
    Path("hpdask.zarr", metadata.result_path, "zarr.json").write_text("{")
    hpdask.evaluate(synthetic.make_descriptors(1), name="valid", **options)

    with pytest.raises(hpdask.DamagedStoreError) as table_error:
        hpdask.table(json="scores.json")
    assert table_error.value.results == hpdask.table("valid")
    assert read_json_names("scores.json") == ["valid"]
    with pytest.raises(hpdask.HpdaskError) as results_error:
        hpdask.results("unknown", "valid", "corrupt")
    assert list(results_error.value.errors) == ["unknown", "corrupt"]
    assert results_error.value.results.identical(hpdask.results("valid"))
    with pytest.raises(hpdask.HpdaskError, match="no descriptor named") as unknown_error:
        hpdask.table("unknown", json="nothing.json")
    assert unknown_error.value.results is None
    assert not Path("nothing.json").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["results", "--format", "word"], "markdown, latex"),
        (["results", "--by", "colour"], "noise, change"),
        (["results", "--by", "pool", "--task", "matching"], "is for retrieval"),
        (["results", "--sort", "retrieval", "--task", "matching"], "cannot sort"),
        (["compare", "bits"], "needs two results"),
        (["compare", "bits", "nobody"], "no descriptor named"),
        (["report", "--out", "report.docx"], "ends in .html"),
        (["report", "--out", "nowhere/report.html"], "that exists"),
    ],
)
def test_invalid_option_is_rejected(cli, result_store, arguments, message):
    cli.assert_rejected(*arguments, "--store", result_store, expected_message=message)


def test_tables_import_no_plotting_or_dataframe_library(result_store):
    program = f"""
import sys, hpdask
hpdask.table
assert "numpy" not in sys.modules
import hpdask.analysis.summary
assert "scipy" not in sys.modules
hpdask.table(store={str(result_store)!r}, json="scores.json")
hpdask.compare("bits", "flat", format="text", store={str(result_store)!r})
print(*sys.modules)
"""
    modules = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "scipy.special" in modules
    assert not {"bokeh", "xarray", "pandas", "numba", "matplotlib", "scipy.stats"} & modules


@pytest.mark.parametrize("function_name", ["results", "table", "compare", "report"])
def test_docstring_describes_every_parameter(function_name):
    function = getattr(hpdask, function_name)
    documented_names = re.findall(r"^\*?(\w+) : ", inspect.getdoc(function), re.MULTILINE)
    assert documented_names == list(inspect.signature(function).parameters)
