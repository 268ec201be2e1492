"""The manifests on a real API server with the real operator, and their Pods as local processes."""

import json
import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
import uuid
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from distributed import Client, Security

from tests.deploy.control_plane import get_listening_ips, poll_until, start_control_plane
from tests.deploy.node import Node, matches_selector
from tests.helpers.commands import PROGRAM
from tests.helpers.environment import wait_until
from tests.helpers.records import assert_scores_match, load_expected_record
from tests.helpers.servers import S3_KEYS, start_s3_server

pytestmark = pytest.mark.deploy

DEPLOY_DIRECTORY = Path(__file__).parents[2] / "deploy"
OVERLAYS = sorted(
    str(path.relative_to(DEPLOY_DIRECTORY))
    for pattern in ("kubernetes/overlays/*", "operator/*")
    for path in DEPLOY_DIRECTORY.glob(pattern)
    if path.name != "daskjob"
)
#: To save time, these are only validated by the API server. The others cover each of their components.
DRY_RUN_OVERLAYS = ["kubernetes/overlays/s3-gpu", "operator/volume-gpu"]
SCHEDULER_PORT = 8786


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    with start_control_plane(tmp_path_factory.mktemp("plane")) as running_control_plane:
        yield running_control_plane


@pytest.fixture
def kubectl(control_plane):
    """A Kubectl for a new namespace, prepared as docs/deploy.md describes."""
    kubectl = replace(control_plane.kubectl, namespace=f"hpdask-{uuid.uuid4().hex[:8]}")
    manifest = (DEPLOY_DIRECTORY / "kubernetes/namespace.yaml").read_text()
    kubectl("create", "--filename=-", stdin=manifest.replace("name: hpdask", f"name: {kubectl.namespace}"))
    poll_until(lambda: kubectl.get("serviceaccounts"))
    kubectl(program=DEPLOY_DIRECTORY / "certificates.sh")
    return kubectl


def get_role(pod):
    program, argument = pod["spec"]["containers"][0]["command"]
    return argument if program == "dask" else "client"


def copy_manifests(**settings):
    """Copy deploy/ to the working directory, with `settings` in settings.env."""
    copied_directory = shutil.copytree(DEPLOY_DIRECTORY, "deploy", dirs_exist_ok=True)
    settings_path = Path(copied_directory, "kubernetes/base/settings.env")
    for name, value in settings.items():
        text, replacement_count = re.subn(rf"(?m)^(# )?{name}=.*", f"{name}={value}", settings_path.read_text())
        assert replacement_count == 1
        settings_path.write_text(text)


def create_s3_secret(kubectl, credentials):
    """Run the command of docs/deploy.md in a shell that has the variables `credentials`."""
    [command] = re.findall(r"(?m)^env .* hpdask-s3 .*$", (DEPLOY_DIRECTORY.parent / "docs/deploy.md").read_text())
    command += f" --namespace={kubectl.namespace}"
    subprocess.run(["bash", "-c", command], env=kubectl.environment | credentials, check=True)


def create_overlay(kubectl, overlay, **settings):
    """Create `overlay` with `settings` in settings.env. Return its Pods, by role."""
    copy_manifests(**settings)
    kubectl("create", "--kustomize", f"deploy/{overlay}")
    poll_until(lambda: len(kubectl.get("pods")) == settings["WORKERS"] + 2)
    pods_by_role = {"scheduler": [], "worker": [], "client": []}
    for pod in kubectl.get("pods"):
        pods_by_role[get_role(pod)].append(pod)
    return pods_by_role


def set_pod_status(kubectl, pod, **status):
    """Update the status of `pod`, as a kubelet would."""
    patch = json.dumps({"status": status})
    kubectl("patch", "pod", pod["metadata"]["name"], "--subresource=status", "--type=merge", "--patch", patch)


def finish_pod_and_assert_cleanup(kubectl, pod, phase):
    """Set the final `phase` of `pod`, and assert that the operator deletes the cluster."""
    set_pod_status(kubectl, pod, phase=phase)
    poll_until(lambda: len(kubectl.get("pods,deployments,replicasets,services,daskclusters,daskworkergroups")) == 1)
    assert [get_role(pod) for pod in kubectl.get("pods")] == ["client"]  # retained for its log
    expected_status = {"Succeeded": "Successful", "Failed": "Failed"}[phase]
    poll_until(lambda: kubectl.get("daskjob", "hpdask")["status"]["jobStatus"] == expected_status)


def test_control_plane_listens_only_on_loopback(control_plane):
    assert {ip for process in control_plane.processes for ip in get_listening_ips(process)} == {"127.0.0.1"}


def test_namespace_rejects_a_pod_that_violates_the_restricted_standard(kubectl):
    assert 'violates PodSecurity "restricted' in kubectl.run("run", "plain", "--image=hpdask").stderr


def test_api_server_validates_overlays_and_the_chunk_cache_size(kubectl):
    copy_manifests(HPDASK_CHUNK_CACHE=0)
    for overlay in DRY_RUN_OVERLAYS:
        assert "nvidia.com/gpu" in kubectl("create", "--dry-run=server", "--output=json", "-k", f"deploy/{overlay}")
    copy_manifests(HPDASK_CHUNK_CACHE="4GB")
    result = kubectl.run("create", "--dry-run=server", "--kustomize", "deploy/kubernetes/overlays/s3")
    assert "quantities must match" in result.stderr


def assert_worker_resources(overlay, pods):
    """Check the Pods of `overlay` against the settings of the test below."""
    expected_limits = {"cpu": "8", "memory": "5Gi"}
    is_gpu = overlay.endswith("-gpu")
    if is_gpu:
        expected_limits |= {"memory": "9Gi", "nvidia.com/gpu": "1"}
    expected_requests = expected_limits | ({"ephemeral-storage": "3Gi"} if "s3" in overlay else {})
    worker_spec = pods["worker"][0]["spec"]
    assert worker_spec["containers"][0]["resources"] == {"limits": expected_limits, "requests": expected_requests}
    assert not any(volume.get("emptyDir") for volume in worker_spec["volumes"])  # neither a sizeLimit nor in memory
    assert ("nvidia.com/gpu" in str(worker_spec["tolerations"])) == is_gpu
    assert "nvidia.com/gpu" not in str([pod["spec"] for pod in pods["scheduler"] + pods["client"]])
    assert pods["client"][0]["spec"]["containers"][0]["args"][1:] == (["--score-device=cuda"] if is_gpu else [])


@pytest.mark.parametrize("overlay", [overlay for overlay in OVERLAYS if overlay not in DRY_RUN_OVERLAYS])
def test_overlay_creates_isolated_pods_and_its_deletion_keeps_the_volume(kubectl, overlay):
    kubectl("create", "--filename", DEPLOY_DIRECTORY / "kubernetes/claim.yaml")
    pods = create_overlay(
        kubectl,
        overlay,
        IMAGE="lab/hpdask:7",
        WORKERS=3,
        WORKER_CPU=8,
        WORKER_MEMORY="5Gi",
        GPU_WORKER_MEMORY="9Gi",
        HPDASK_CHUNK_CACHE="3Gi",
        USER_ID=4242,
        GROUP_ID=100,
    )
    assert Counter(map(get_role, kubectl.get("pods"))) == {"scheduler": 1, "worker": 3, "client": 1}
    [service] = kubectl.get("services")
    [policy] = kubectl.get("networkpolicies")
    [ingress_rule] = policy["spec"]["ingress"]
    [allowed_peer] = ingress_rule["from"]
    assert service["spec"]["type"] == "ClusterIP"
    assert list(allowed_peer) == ["podSelector"]
    for pod in kubectl.get("pods"):
        spec = pod["spec"]
        [main_container] = spec["containers"]
        is_scheduler = get_role(pod) == "scheduler"
        has_data_access = "hpdask-s3" in str(spec) or "hpdask-data" in str(spec)
        assert matches_selector(policy["spec"]["podSelector"]["matchLabels"], pod)
        assert matches_selector(allowed_peer["podSelector"]["matchLabels"], pod)
        assert matches_selector(service["spec"]["selector"], pod) == is_scheduler
        assert not any("projected" in volume for volume in spec["volumes"])  # a service account's token
        assert has_data_access != is_scheduler
        assert "tcp://" not in str(spec)
        assert [spec["securityContext"][key] for key in ("runAsUser", "runAsGroup", "fsGroup")] == [4242, 100, 100]
        for container in [main_container, *spec.get("initContainers", [])]:
            assert container["image"] == "lab/hpdask:7"
            assert container["resources"]["requests"]["memory"] == container["resources"]["limits"]["memory"]
    assert_worker_resources(overlay, pods)

    kubectl("delete", "--kustomize", f"deploy/{overlay}")
    poll_until(lambda: not kubectl.get("pods"))
    assert "deletionTimestamp" not in kubectl.get("persistentvolumeclaim", "hpdask-data")["metadata"]
    kubectl("create", "--filename", DEPLOY_DIRECTORY / "kubernetes/files.yaml")


def test_job_fails_with_its_first_failed_pod(kubectl):
    [pod] = create_overlay(kubectl, "kubernetes/overlays/s3", WORKERS=1)["client"]
    set_pod_status(kubectl, pod, phase="Failed")
    kubectl("wait", "job/hpdask-evaluate", "--for=condition=Failed", "--timeout=180s")
    assert len(kubectl.get("pods", "--selector=job-name=hpdask-evaluate")) == 1


def test_temporary_credentials_reach_the_workers_and_the_job(kubectl, tmp_path):
    credentials = S3_KEYS | {"AWS_SESSION_TOKEN": "test/token+4242=="}
    create_s3_secret(kubectl, credentials)
    node = Node(kubectl, tmp_path, {})
    for role, [pod] in create_overlay(kubectl, "kubernetes/overlays/s3", WORKERS=1).items():
        environment = node.resolve_environment(pod, pod["spec"]["containers"][0])
        received_credentials = {name: environment[name] for name in credentials if name in environment}
        assert received_credentials == ({} if role == "scheduler" else credentials)


def test_operator_deletes_the_workers_after_a_failure(kubectl, tmp_path):
    [pod] = create_overlay(kubectl, "operator/volume", WORKERS=2, EVALUATE="mistyped --task matching")["client"]
    (tmp_path / "volume").mkdir()
    with Node(kubectl, tmp_path, {"hpdask-data": tmp_path / "volume"}) as node:
        client = node.start_pod(pod)
        assert client.process.wait(120) == 1
    assert "mistyped is neither a path" in client.log_path.read_text()
    assert "Resuming" not in client.log_path.read_text()
    assert not list((tmp_path / "volume/results").iterdir())
    finish_pod_and_assert_cleanup(kubectl, pod, "Failed")


def start_cluster(node, pods):
    """Start the scheduler and the workers, wait for their probes, and return their containers in that order."""
    servers = [node.start_pod(pod) for pod in pods["scheduler"] + pods["worker"]]
    for server in servers:
        poll_until(server.passes_probes)
        assert get_listening_ips(server.process) == {server.address}
    return servers


def get_tls_paths(container):
    """Return the paths of the client certificate and key."""
    return [container.environment[f"DASK_DISTRIBUTED__COMM__TLS__CLIENT__{suffix}"] for suffix in ("CERT", "KEY")]


def accepts_tls_client(scheduler, client_tls_paths):
    """Return True if `scheduler` starts Dask's handshake with a client that presents `client_tls_paths`."""
    certificate_path, _ = get_tls_paths(scheduler)
    context = ssl.create_default_context(cafile=certificate_path)
    context.check_hostname = False
    if client_tls_paths:
        context.load_cert_chain(*client_tls_paths)
    with socket.create_connection((scheduler.address, SCHEDULER_PORT), timeout=60) as tcp_socket:
        try:
            with context.wrap_socket(tcp_socket) as tls_socket:
                return bool(tls_socket.recv(1))
        except (ssl.SSLError, ConnectionError):
            return False


def connect_dask_client(scheduler):
    certificate_path, key_path = get_tls_paths(scheduler)
    security = Security(tls_ca_file=certificate_path, tls_client_cert=certificate_path, tls_client_key=key_path)
    return Client(f"tls://{scheduler.address}:{SCHEDULER_PORT}", security=security, set_as_default=False, timeout=60)


def assert_official_results(reference_data, scores_json, report_html, reference_names):
    """Check the Job's output. `reference_names` maps each descriptor's name to its name in the reference data."""
    records = {record["descriptor"]: record for record in json.loads(scores_json)}
    assert records.keys() == reference_names.keys()
    for name, reference_name in reference_names.items():
        assert_scores_match(records[name], load_expected_record(reference_data, f"small-{reference_name}-l2"))
        assert name in report_html


def test_operator_pods_score_from_s3_over_tls(kubectl, small_dataset, reference_data, tmp_path):
    import s3fs

    (tmp_path / "s3").mkdir()
    with start_s3_server(tmp_path / "s3") as s3_environment, Node(kubectl, tmp_path, {}) as node:
        access_key, secret_key = S3_KEYS.values()
        endpoint_url = s3_environment["AWS_ENDPOINT_URL"]
        filesystem = s3fs.S3FileSystem(
            key=access_key, secret=secret_key, endpoint_url=endpoint_url, use_listings_cache=False
        )
        archive_path = shutil.make_archive("meanstd", "zip", small_dataset / "descriptors/meanstd")
        filesystem.put(archive_path, "bucket/meanstd.zip")
        # The store has "mean std" from a local copy of the object, and that copy no longer exists.
        sources = [small_dataset / "descriptors/sift", f"mean std={archive_path}"]
        ingest_command = [*PROGRAM, "ingest", *sources, "--store", "s3://bucket/lab/hpdask.zarr"]
        subprocess.run(ingest_command, env=os.environ | s3_environment, check=True)
        Path(archive_path).unlink()
        filesystem.put(str(small_dataset / "descriptors/rootsift"), "bucket/rootsift", recursive=True)
        create_s3_secret(kubectl, S3_KEYS)
        pods = create_overlay(
            kubectl,
            "operator/s3",
            WORKERS=2,
            WORKER_CPU=1,
            WORKER_MEMORY="1Gi",
            S3_FOLDER="s3://bucket/lab/",
            AWS_ENDPOINT_URL=endpoint_url,
            EVALUATE="sift s3://bucket/rootsift 'mean std=s3://bucket/meanstd.zip' --split full "
            "--tasks-dir=s3://bucket/tasks/",
        )
        client = node.start_pod(pods["client"][0])
        assert client.process.wait(120) == 1
        [error_line] = client.log_path.read_text().splitlines()
        assert "s3://bucket/tasks" in error_line
        filesystem.put(str(small_dataset / "tasks"), "bucket/tasks", recursive=True)

        client = node.start_pod(pods["client"][0])  # before the scheduler, as can happen on a real cluster
        scheduler, *workers = start_cluster(node, pods)
        assert client.process.wait(400) == 0, client.log_path.read_text()
        [results_directory] = filesystem.ls("bucket/lab/results")
        assert_official_results(
            reference_data,
            scores_json=filesystem.read_text(f"{results_directory}/scores.json"),
            report_html=filesystem.read_text(f"{results_directory}/report.html"),
            reference_names={"sift": "sift", "rootsift": "rootsift", "mean std": "meanstd"},
        )

        with connect_dask_client(scheduler) as dask_client:
            dask_client.wait_for_workers(2, timeout=120)
            worker_infos = dask_client.scheduler_info()["workers"]
        assert len(worker_infos) == 2
        for address, worker_info in worker_infos.items():
            assert address.startswith("tls://")
            assert worker_info["nthreads"] == 1
            assert worker_info["memory_limit"] == 2**30

        untrusted_security = Security.temporary()
        Path("untrusted.pem").write_text(untrusted_security.tls_client_cert + untrusted_security.tls_client_key)
        assert accepts_tls_client(scheduler, get_tls_paths(client))
        assert not accepts_tls_client(scheduler, [])
        assert not accepts_tls_client(scheduler, ["untrusted.pem"])
        for server in (scheduler, *workers):
            for path in ("/info/main/logs.html", "/json/identity.json", "/metrics"):
                assert server.get_http_status(path) == 404
        assert not any(secret_key in container.log_path.read_text() for container in (client, scheduler, *workers))
    finish_pod_and_assert_cleanup(kubectl, pods["client"][0], "Succeeded")


def test_job_pods_resume_after_a_scheduler_crash_and_exit_on_sigterm(kubectl, small_dataset, reference_data, tmp_path):
    volume_directory = Path(shutil.copytree(small_dataset, tmp_path / "volume"))
    evaluate_arguments = "descriptors/orb_bits descriptors/missing descriptors/meanstd --split full --tasks-dir tasks"
    pods = create_overlay(kubectl, "kubernetes/overlays/volume", WORKERS=1, EVALUATE=evaluate_arguments)
    with Node(kubectl, tmp_path, {"hpdask-data": volume_directory}) as node:
        waiting_client = node.start_pod(pods["client"][0])
        child_process = poll_until(waiting_client.process.children)[0]
        waiting_client.process.terminate()
        assert waiting_client.process.wait(30) == 128 + signal.SIGTERM
        child_process.wait(30)

        scheduler, worker = start_cluster(node, pods)
        client = node.start_pod(pods["client"][0])
        wait_until((volume_directory / "hpdask.zarr").exists, timeout_seconds=180)
        scheduler.process.kill()
        worker.process.wait(120)  # it exits, so that a kubelet restarts it
        scheduler, worker = start_cluster(node, pods)
        assert client.process.wait(400) == 1
        client_log = client.log_path.read_text()
        assert "error: lost the scheduler" in client_log
        assert re.findall("Resuming.*", client_log) == ["Resuming (retry 1 of 3)"]
        assert "descriptors/missing" in client_log
        assert "Traceback" not in client_log
        [results_directory] = (volume_directory / "results").iterdir()
        assert_official_results(
            reference_data,
            scores_json=(results_directory / "scores.json").read_text(),
            report_html=(results_directory / "report.html").read_text(),
            reference_names={"orb_bits": "orb_bits", "meanstd": "meanstd"},
        )

        grace_period_seconds = pods["worker"][0]["spec"]["terminationGracePeriodSeconds"]
        for server in (worker, scheduler):
            server.process.terminate()
            assert server.process.wait(grace_period_seconds) == 0
