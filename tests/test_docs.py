"""The documentation's links resolve, its examples run, and its API reference is current."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import synthetic

import hpdask

REPOSITORY = Path(__file__).parent.parent
PAGES = [REPOSITORY / "README.md", REPOSITORY / "CHANGELOG.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def read_code_blocks(page):
    return re.findall(r"^```\w*\n(.*?)^```", (REPOSITORY / page).read_text(), re.DOTALL | re.MULTILINE)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_readme_output_comes_from_its_commands(cli):
    commands, expected_output, *_ = read_code_blocks("README.md")
    _, generate_command, evaluate_command = (shlex.split(line, comments=True) for line in commands.splitlines())
    _, script, *arguments = generate_command
    subprocess.run([sys.executable, REPOSITORY / script, *arguments], check=True)
    assert cli(*evaluate_command[1:]).stdout == expected_output


def test_store_opens_with_plain_zarr_and_xarray(tasks_directory):
    arrays = synthetic.make_descriptors()
    scores = hpdask.evaluate(arrays, name="sift", tasks_dir=tasks_directory, split="full", pool="all")
    namespace = {}
    exec(read_code_blocks("docs/store.md")[0], namespace)
    np.testing.assert_array_equal(namespace["rows"], arrays[next(iter(namespace["sequences"]))])
    np.testing.assert_array_equal(namespace["result"].matching_ap, scores.matching_ap.squeeze())
    stored_arrays = [node for _, node in namespace["store"].members(None) if hasattr(node, "shape")]
    assert stored_arrays
    assert all(array[...].size for array in stored_arrays)


def test_api_reference_is_current():
    generator = runpy.run_path(str(REPOSITORY / "docs" / "generate_api.py"))
    assert generator["REFERENCE_PATH"].read_text("utf-8") == generator["format_reference"](), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            assert anchor in list_anchors(path)
