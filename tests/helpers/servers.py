"""Real servers and processes for tests. Every server listens on loopback only."""

import functools
import http.server
import json
import os
import shutil
import socket
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress

import psutil

from tests.helpers.environment import require_or_skip, wait_until

S3_KEYS = {"AWS_ACCESS_KEY_ID": "TESTKEY4242", "AWS_SECRET_ACCESS_KEY": "testsecret4242"}
S3_READ_ONLY_KEYS = {"AWS_ACCESS_KEY_ID": "READERKEY4242", "AWS_SECRET_ACCESS_KEY": "readersecret4242"}

#: Makes every access to a path that starts with one of HIDDEN_PREFIXES fail. `os.stat` has no audit event.
_HIDE_PATHS_HOOK = """
import os
import sys

def reject_hidden_path(path):
    if str(path).startswith(HIDDEN_PREFIXES):
        raise FileNotFoundError(2, "No such file", path)

def audit_event(event, arguments):
    if event in ("open", "os.listdir", "os.scandir"):
        reject_hidden_path(arguments[0])

def stat_visible_path(path, *, original_stat=os.stat, **options):
    reject_hidden_path(path)
    return original_stat(path, **options)

sys.addaudithook(audit_event)
os.stat = stat_visible_path
"""


def find_free_ports(count):
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def get_process_tree(process):
    """Return `process` and its descendants, or an empty list if it has exited."""
    with suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def run_process(command, **popen_options):
    """Start `command` and yield its process. On exit, kill it and its descendants."""
    process = psutil.Popen(list(map(str, command)), **popen_options)
    try:
        yield process
    finally:
        for member in get_process_tree(process):
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.communicate()


@contextmanager
def start_web_server(directory):
    """Serve `directory` over HTTP. Yield its URL, and a list that records the requested paths."""
    requested_paths = []

    class RecordingHandler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *arguments):
            requested_paths.append(self.path)

        def log_error(self, *arguments):
            pass

    create_handler = functools.partial(RecordingHandler, directory=directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), create_handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requested_paths
        finally:
            server.shutdown()


def write_startup_hook(tmp_path, source):
    """Return the environment variables that make a new Python process run `source` at start-up."""
    site_directory = tmp_path / "site"
    site_directory.mkdir(exist_ok=True)
    (site_directory / "sitecustomize.py").write_text(source)
    search_path = [str(site_directory)]
    # The inherited entries may be what selects the hpdask under test.
    if os.environ.get("PYTHONPATH"):
        search_path.append(os.environ["PYTHONPATH"])
    return {"PYTHONPATH": os.pathsep.join(search_path)}


def hide_paths(tmp_path, *paths):
    """Return the environment variables for a worker on which `paths` do not exist."""
    hidden_prefixes = tuple(map(str, paths))
    return write_startup_hook(tmp_path, f"HIDDEN_PREFIXES = {hidden_prefixes!r}\n{_HIDE_PATHS_HOOK}")


def write_tls_credentials(directory):
    """Write a temporary certificate, and return the environment variables that make Dask processes use it."""
    from distributed import Security

    security = Security.temporary()
    certificate_file = directory / "cert.pem"
    certificate_file.write_text(security.tls_ca_file)
    key_file = directory / "key.pem"
    key_file.write_text(security.tls_client_key)
    environment = {"DASK_DISTRIBUTED__COMM__TLS__CA_FILE": str(certificate_file)}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        environment[f"DASK_DISTRIBUTED__COMM__TLS__{role}__CERT"] = str(certificate_file)
        environment[f"DASK_DISTRIBUTED__COMM__TLS__{role}__KEY"] = str(key_file)
    return environment


def set_memory_pause(client, address, is_paused):
    """Pause or resume the worker at `address` through its memory monitor, and wait until the scheduler knows."""

    def set_fraction(dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = 1e-9 if is_paused else 0.8

    client.run(set_fraction, workers=[address])
    expected_status = "paused" if is_paused else "running"
    wait_until(lambda: client.scheduler_info()["workers"][address]["status"] == expected_status)


def _build_dask_command(subcommand, scheduler_file, *options):
    command = [sys.executable, "-m", "dask", subcommand, *options]
    command += ["--host", "127.0.0.1", "--scheduler-file", scheduler_file]
    command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    if "DASK_DISTRIBUTED__COMM__TLS__CA_FILE" in os.environ:
        command += ["--protocol", "tls"]
    return command


@contextmanager
def start_dask_worker(scheduler_file, **environment):
    """Run `dask worker` with the additional variables of `environment`, and yield its process."""
    command = _build_dask_command("worker", scheduler_file, "--nthreads", 1, "--no-nanny", "--memory-limit", "2GB")
    with (
        open(scheduler_file.with_name("cluster.log"), "ab") as log_file,
        run_process(command, stderr=log_file, env=os.environ | environment) as process,
    ):
        yield process


@contextmanager
def start_dask_scheduler(scheduler_file):
    """Run `dask scheduler`, and yield its process once it has written `scheduler_file`."""
    scheduler_file.unlink(missing_ok=True)
    command = _build_dask_command("scheduler", scheduler_file, "--port", 0)
    with (
        open(scheduler_file.with_name("cluster.log"), "ab") as log_file,
        run_process(command, stderr=log_file) as process,
    ):
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
        yield process


@contextmanager
def start_dask_cluster(directory, workers=1, **worker_environment):
    """Run `dask scheduler` and `workers` worker processes, and yield the scheduler file."""
    scheduler_file = directory / "scheduler.json"
    with ExitStack() as stack:
        stack.enter_context(start_dask_scheduler(scheduler_file))
        for _ in range(workers):
            stack.enter_context(start_dask_worker(scheduler_file, **worker_environment))
        yield scheduler_file


def _build_s3_identity(name, actions, keys):
    credentials = {"accessKey": keys["AWS_ACCESS_KEY_ID"], "secretKey": keys["AWS_SECRET_ACCESS_KEY"]}
    return {"name": name, "actions": actions, "credentials": [credentials]}


def _write_s3_identities(path):
    identities = [
        _build_s3_identity("writer", ["Admin", "Read", "List", "Write"], S3_KEYS),
        _build_s3_identity("reader", ["Read", "List"], S3_READ_ONLY_KEYS),
    ]
    path.write_text(json.dumps({"identities": identities}))


def _create_bucket(endpoint_url):
    """Create the bucket `bucket`, and return True if the server accepts a write to it."""
    import s3fs

    with suppress(Exception):
        file_system = s3fs.S3FileSystem(
            key=S3_KEYS["AWS_ACCESS_KEY_ID"],
            secret=S3_KEYS["AWS_SECRET_ACCESS_KEY"],
            endpoint_url=endpoint_url,
        )
        file_system.makedirs("bucket", exist_ok=True)
        file_system.pipe("bucket/ready", b"yes")
        return True
    return False


@contextmanager
def start_s3_server(directory):
    """Run SeaweedFS with the bucket `bucket`, and yield the environment variables that a client needs."""
    executable = require_or_skip(shutil.which("weed"), "SeaweedFS (`weed`) on the PATH")
    identities_file = directory / "identities.json"
    _write_s3_identities(identities_file)
    port_flags = []
    for service in ("s3", "master", "volume", "filer"):
        port_flags += [f"-{service}.port", f"-{service}.port.grpc"]
    ports = dict(zip(port_flags, find_free_ports(len(port_flags)), strict=True))

    command = [executable, "server", "-s3", f"-dir={directory}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=50", "-volume.minFreeSpace=0"]
    command += ["-s3.port.iceberg=0", f"-s3.config={identities_file}"]
    command += [f"{flag}={port}" for flag, port in ports.items()]
    endpoint_url = f"http://127.0.0.1:{ports['-s3.port']}"

    with open(directory / "weed.log", "wb") as log_file, run_process(command, cwd=directory, stderr=log_file):
        wait_until(lambda: _create_bucket(endpoint_url))
        yield {**S3_KEYS, "AWS_ENDPOINT_URL": endpoint_url, "AWS_EC2_METADATA_DISABLED": "true"}
