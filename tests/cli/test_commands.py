"""The output, flags and exit status of `hpdask evaluate` and `hpdask results`."""

import json
import re
import shutil
from pathlib import Path

import pytest
import synthetic

import hpdask
from hpdask.config import get_cache_directory
from tests.helpers.servers import start_web_server


def test_evaluate_prints_the_settings_and_the_score_table(cli, descriptor_directory, tasks_directory):
    lines = cli("evaluate", descriptor_directory, "--tasks-dir", tasks_directory).stdout.splitlines()
    assert lines[0].startswith("split a, distance l2, trapezoid AP, official tie order, not the official tasks")
    assert lines[1].split()[-4:] == ["easy", "hard", "tough", "mean"]
    headline_scores = hpdask.results("mydesc").headline.squeeze().values
    assert [line.split()[-1] for line in lines[2:5]] == [f"{100 * score:.2f}" for score in headline_scores]
    assert lines[5].startswith("retrieval ~134")


def test_summary_keyword_returns_the_stdout_of_evaluate(cli, descriptor_directory, tasks_directory):
    summary = hpdask.evaluate(descriptor_directory, tasks_dir=tasks_directory, summary=True)
    assert "mydesc" in summary
    assert cli("evaluate", descriptor_directory, "--tasks-dir", tasks_directory).stdout == summary + "\n"


def test_score_inflated_by_ties_is_replaced_by_the_fair_score(cli, tasks_directory):
    constant_arrays = {sequence: 0 * stack for sequence, stack in synthetic.make_descriptors().items()}
    command = ["evaluate", synthetic.write_descriptors(Path("flat"), constant_arrays), "--tasks-dir", tasks_directory]
    stdout = cli(*command).stdout
    assert "ties inflate the official score to 100.00" in stdout
    assert re.search(r"^retrieval", stdout, re.MULTILINE)
    assert not re.search(r"^retrieval.*100\.00", stdout, re.MULTILINE)
    assert "in the fair tie order" in stdout
    assert "100.00 in the official tie order" in cli(*command, "--ties", "fair").stdout


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--split z", "unknown split 'z'"),
        ("--task sorting", "unknown --task sorting"),
        ("--distance l3", "unknown --distance l3"),
        ("--distance other=l1", "no descriptor named other"),
        ("--distance hamming", "hamming needs bits"),
        ("--ap mean", "unknown --ap mean"),
        ("--threads 0", "1 or more"),
        ("--threads 1 --workers 1", "only one of"),
        ("--memory-limit lots", "not a size"),
        ("--pool all --task matching", "belong to retrieval"),
        ("--json absent/out.json", "cannot write"),
        ("--normalize zca", "--clip"),
        ("--normalize pcapl --split full", "no train sequences"),
        ("absent", "neither a path that exists"),
    ],
)
def test_invalid_option_is_rejected(cli, descriptor_directory, tasks_directory, options, expected_message):
    command = ["evaluate", descriptor_directory, "--tasks-dir", tasks_directory]
    cli.assert_rejected(*command, *options.split(), expected_message=expected_message)


def test_store_url_with_credentials_is_rejected_and_not_printed(
    cli, descriptor_directory, tasks_directory, monkeypatch
):
    command = ["evaluate", descriptor_directory, "--tasks-dir", tasks_directory]
    with start_web_server(tasks_directory) as (url, requested_paths):
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        result = cli.assert_rejected(*command, "--store", "s3://key:secret@bucket/x", expected_message="no credentials")
    assert "secret@" not in result.stderr
    assert requested_paths == []


def test_evaluate_accepts_the_official_flags(cli, descriptor_directory, tasks_directory):
    shutil.copytree(descriptor_directory, "data/descriptors/sift")
    flags = ["--task=matching", "--split=a", "--delimiter=;", "--dist=L1", "--results-dir=out"]
    flags += ["--tasks-dir", tasks_directory]
    expected_stdout = cli("--descr-name=sift", *flags).stdout
    assert cli("evaluate", "--descr-dir=data/descriptors/sift", *flags).stdout == expected_stdout
    descriptor_directory.rename("surf")  # a name of the same length, so that the column widths are equal
    renamed_stdout = cli("evaluate", "--descr-dir=.", "--descr-name=surf", *flags).stdout
    assert renamed_stdout == expected_stdout.replace("sift", "surf")
    assert "distance l1" in expected_stdout
    mean_score = expected_stdout.split()[-1]
    assert mean_score in cli("results", "--descr=sift", "--results-dir=out").stdout.split()
    assert Path("out/hpdask.zarr/zarr.json").exists()


def test_results_accepts_the_official_flags(cli, descriptor_directory, tasks_directory):
    sources = [descriptor_directory, f"other={descriptor_directory}"]
    cli("evaluate", *sources, "--tasks-dir", tasks_directory, "--pcapl=yes", "--task=matching")
    for pcapl, expected_labels in [("yes", ["mydesc", "mydesc (pcapl)"]), ("no", ["mydesc"])]:
        stdout = cli("results", "--descr-name=mydesc", "--task=matching", f"--pcapl={pcapl}").stdout
        assert sorted(re.findall(r"(?:mydesc|other)(?: \(pcapl\))?", stdout)) == expected_labels


def test_results_filters_by_name_split_and_task(cli, descriptor_directory, tasks_directory, monkeypatch):
    monkeypatch.setenv("HPDASK_STORE", "elsewhere")
    cli.assert_rejected("results", expected_message="there is no store")
    other_directory = synthetic.write_descriptors(Path("other"), synthetic.make_descriptors(1))
    cli("evaluate", descriptor_directory, other_directory, "--split=a", "--split=full", "--tasks-dir", tasks_directory)
    unfiltered_stdout = cli("results").stdout
    filtered_stdout = cli("results", "other", "--split", "full", "--task", "matching").stdout
    assert "other" in filtered_stdout
    for excluded_text in ("mydesc", "split a", "retrieval"):
        assert excluded_text in unfiltered_stdout
        assert excluded_text not in filtered_stdout
    cli.assert_rejected("results", "nobody", expected_message="no descriptor named 'nobody'")
    cli.assert_rejected("results", "mydesc", "--split", "b", expected_message="no results on split b")
    assert not Path("hpdask.zarr").exists()


def test_tilde_in_json_path_is_expanded(cli, descriptor_directory, tasks_directory, tmp_path, monkeypatch):
    """A shell does not expand the ~ of --json=~/x, and a Python caller has no shell."""
    home_directory = tmp_path / "home"
    home_directory.mkdir()
    monkeypatch.setenv("HPDASK_CACHE", str(get_cache_directory()))
    monkeypatch.setenv("HOME", str(home_directory))
    cli("evaluate", descriptor_directory, "--tasks-dir", tasks_directory, "--json=~/evaluate.json")
    cli("results", "--json=~/results.json")
    hpdask.evaluate(descriptor_directory, tasks_dir=tasks_directory, json="~/api.json")
    expected_records = json.loads((home_directory / "evaluate.json").read_text())
    assert expected_records[0]["descriptor"] == "mydesc"
    assert json.loads((home_directory / "results.json").read_text()) == expected_records
    assert json.loads((home_directory / "api.json").read_text()) == expected_records
