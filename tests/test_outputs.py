"""Regular files are replaced atomically, and streams are written directly."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from hpdask import outputs
from tests.helpers.commands import PROGRAM


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="needs /dev/shm")
def test_regular_file_under_dev_is_replaced_atomically():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        path = Path(directory, "scores.json")
        path.write_bytes(b"old")
        with path.open("rb") as reader:
            outputs.write_file(path, b"new")
            assert reader.read() == b"old"
        assert path.read_bytes() == b"new"


@pytest.mark.parametrize("directory", ["/dev/fd", "/proc/self/fd"])
def test_file_descriptor_of_a_regular_file_is_written_directly(tmp_path, directory):
    if not os.path.isdir(directory):
        pytest.skip(f"needs {directory}")
    with open(tmp_path / "redirected", "w+b") as file:
        outputs.write_file(Path(directory, str(file.fileno())), b"new")
        file.seek(0)
        assert file.read() == b"new"


@pytest.mark.parametrize(("path", "stream"), [("/dev/stdout", "out"), ("/dev/stderr", "err")])
def test_redirected_standard_stream_is_written_directly(capfd, path, stream):
    outputs.write_file(Path(path), b"new")
    assert getattr(capfd.readouterr(), stream) == "new"


def test_named_pipe_is_written_directly(tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        outputs.write_file(path, b"new")
        assert reader.read() == b"new"
    assert path.is_fifo()


def test_json_can_be_written_to_stdout(descriptor_directory, tasks_directory):
    options = [f"--tasks-dir={tasks_directory}", "--task=matching", "--json=/dev/stdout"]
    stdout = subprocess.check_output([*PROGRAM, "evaluate", descriptor_directory, *options], text=True)
    assert '"descriptor": "mydesc"' in stdout
