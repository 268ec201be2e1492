import importlib.util
import os
import shutil
import signal
import tarfile
import uuid
from pathlib import Path

import pytest
import synthetic

from tests.helpers.commands import CommandRunner
from tests.helpers.environment import require_or_skip
from tests.helpers.s3_proxy import start_s3_proxy
from tests.helpers.servers import start_s3_server

# A background run inherits an ignored SIGINT, which the subprocesses that tests interrupt would inherit in turn.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, monkeypatch):
    """Give each test its own working directory and store, and disable the real download URLs."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("AWS_", "DASK_"))]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("HPDASK_STORE", raising=False)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("HPDASK_TASKS_URL", "nowhere://tasks")
    monkeypatch.setenv("HPDASK_DATA_URL", "nowhere://data")
    monkeypatch.setattr("hpdask.download.INITIAL_BACKOFF_SECONDS", 0.001)


@pytest.fixture
def cli(capsys):
    return CommandRunner(capsys)


@pytest.fixture(scope="session")
def reference_data():
    directory = os.environ.get("HPDASK_TEST_DATA")
    require_or_skip(directory and Path(directory, "small.tar.xz").is_file(), "the reference data in HPDASK_TEST_DATA")
    return Path(directory)


def extract_archive(archive_path, tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference")
    with tarfile.open(archive_path) as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(scope="session")
def small_dataset(reference_data, tmp_path_factory):
    """Real descriptors of 11 sequences in `descriptors/`, with task files in `tasks/`."""
    return extract_archive(reference_data / "small.tar.xz", tmp_path_factory) / "small"


@pytest.fixture(scope="session")
def official_tasks_directory(reference_data, tmp_path_factory):
    return extract_archive(reference_data / "hpatches" / "tasks.tar.xz", tmp_path_factory) / "tasks"


@pytest.fixture(scope="session")
def synthetic_data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("generated")
    synthetic.write_descriptors(directory / "mydesc", synthetic.make_descriptors())
    synthetic.write_tasks(directory / "tasks")
    return directory


@pytest.fixture
def descriptor_directory(synthetic_data, tmp_path):
    """A synthetic descriptor's directory, which the test may modify."""
    return Path(shutil.copytree(synthetic_data / "mydesc", tmp_path / "mydesc"))


@pytest.fixture
def tasks_directory(synthetic_data, tmp_path):
    """The task files for `descriptor_directory`, which the test may modify."""
    return Path(shutil.copytree(synthetic_data / "tasks", tmp_path / "tasks"))


@pytest.fixture(scope="session")
def s3_session(tmp_path_factory):
    with (
        start_s3_server(tmp_path_factory.mktemp("s3")) as environment,
        start_s3_proxy(environment["AWS_ENDPOINT_URL"]) as proxy,
    ):
        yield proxy, environment | {"AWS_ENDPOINT_URL": proxy.url}


@pytest.fixture
def s3(s3_session, isolate_environment, monkeypatch):
    """The S3Proxy of a real S3 server that the environment points to. Its `prefix` is a URL for this test alone."""
    proxy, environment = s3_session
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    proxy.reset()
    proxy.prefix = f"s3://bucket/{uuid.uuid4().hex}"
    return proxy


def require_device(device):
    if device != "cpu":
        require_or_skip(importlib.util.find_spec("torch"), "torch")
    if device == "cuda" and not importlib.import_module("torch").cuda.is_available():
        pytest.skip("needs a GPU")
    return device


@pytest.fixture(scope="session", params=["cpu", "torch-cpu", "cuda"])
def device(request):
    return require_device(request.param)


@pytest.fixture(scope="session", params=["torch-cpu", "cuda"])
def torch_device(request):
    return require_device(request.param)


@pytest.fixture
def torch():
    require_or_skip(importlib.util.find_spec("torch"), "torch")
    return importlib.import_module("torch")
