"""The image, built with buildah on a base from debootstrap, which needs neither a daemon nor an image registry."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.deploy.control_plane import require_program
from tests.helpers.environment import require_or_skip
from tests.helpers.records import assert_scores_match, load_expected_record

pytestmark = [pytest.mark.deploy, pytest.mark.timeout(1200)]

REPOSITORY = Path(__file__).parents[2]
CA_BUNDLE = "etc/ssl/certs/ca-certificates.crt"


@pytest.fixture
def buildah(tmp_path):
    require_or_skip(os.geteuid() == 0, "root, for debootstrap and buildah's chroot")
    base_command = [
        require_program("buildah"),
        "--storage-driver=vfs",
        f"--root={tmp_path}/storage",
        f"--runroot={tmp_path}/run",
    ]

    def run_buildah(*arguments):
        environment = os.environ | {"BUILDAH_ISOLATION": "chroot"}
        return subprocess.check_output([*base_command, *arguments], env=environment, text=True).strip()

    yield run_buildah
    shutil.rmtree(tmp_path / "storage")  # gigabytes, which pytest would keep


@pytest.fixture
def base_image(buildah):
    container = buildah("from", "scratch")
    root = Path(buildah("mount", container))
    packages = "--include=ca-certificates"
    subprocess.run([require_program("debootstrap"), "--variant=minbase", packages, "bookworm", root], check=True)
    shutil.rmtree(root / "var/cache/apt/archives")
    python_version = (REPOSITORY / ".python-version").read_text().strip()  # newer than Debian's
    create_command = [require_program("micromamba"), "create", "--quiet", "--yes"]
    channel_options = ["--override-channels", "--channel=conda-forge"]
    prefix_options = [f"--prefix={root}/opt/python", "--relocate-prefix=/opt/python", "--always-copy"]
    subprocess.run([*create_command, *channel_options, *prefix_options, f"python={python_version}"], check=True)
    shutil.copyfile(f"/{CA_BUNDLE}", root / CA_BUNDLE)  # pip must trust this machine's CAs
    buildah(
        "config",
        f"--env=PIP_CERT=/{CA_BUNDLE}",
        "--env=PATH=/opt/python/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        container,
    )
    buildah("commit", "--quiet", "--rm", container, "localhost/base")
    return "localhost/base"


def test_image_scores_as_a_non_root_user(buildah, base_image, small_dataset, reference_data, tmp_path):
    dockerfile = REPOSITORY / "deploy/Dockerfile"
    buildah(
        "build", "--pull-never", f"--build-arg=BASE={base_image}", f"--file={dockerfile}", "--tag=hpdask", REPOSITORY
    )
    container = buildah("from", "--pull-never", "localhost/hpdask")
    buildah("copy", "--chown=1000:1000", container, small_dataset, "/data")

    def run_in_container(*command):
        return buildah("run", "--env=HPDASK_TASKS_URL=nowhere://tasks", container, "--", *command)

    assert run_in_container("id", "-u") == "1000"
    assert sorted(run_in_container("ls", "-A", "/src").split()) == ["LICENSE", "README.md", "hpdask", "pyproject.toml"]
    assert not run_in_container(
        "find", "/cache", "/opt/hpdask", "-name", "hpdask.kernels.*", "-o", "-path", "/opt/*", "-writable"
    )
    run_in_container(
        "hpdask", "evaluate", "descriptors/rootsift", "--split=full", "--tasks-dir=tasks", "--json=scores.json"
    )
    records = json.loads(run_in_container("cat", "scores.json"))
    assert_scores_match(records[0], load_expected_record(reference_data, "small-rootsift-l2"))
    assert run_in_container("find", "/cache", "-name", "hpdask.kernels.*")
    run_in_container("python", "-c", "import s3fs, distributed.cli.dask_scheduler, distributed.cli.dask_worker")
