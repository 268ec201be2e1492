"""A real Kubernetes control plane and the real Dask operator, on loopback. There is no node, so no Pod starts."""

import json
import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.helpers.environment import require_or_skip, wait_until
from tests.helpers.servers import find_free_ports, get_process_tree, run_process


def require_program(name):
    return require_or_skip(shutil.which(name), f"`{name}` on the PATH; deploy/test.sh installs it")


def poll_until(condition):
    """Call `wait_until` with a long interval, for a condition that starts a subprocess."""
    return wait_until(condition, timeout_seconds=180, interval_seconds=0.4)


def get_listening_ips(process):
    """Return the IP addresses on which `process` and its descendants accept connections."""
    connections = []
    for tree_process in get_process_tree(process):
        with suppress(psutil.NoSuchProcess):
            connections += tree_process.net_connections()
    return {connection.laddr.ip for connection in connections if connection.status == psutil.CONN_LISTEN}


@dataclass(frozen=True)
class Kubectl:
    """Runs kubectl against the test's own API server. A warning fails the test."""

    directory: Path
    namespace: str = "default"

    @property
    def environment(self):
        """Only PATH is inherited, so that kubectl cannot find another cluster."""
        return {
            "PATH": os.environ["PATH"],
            "HOME": str(self.directory),
            "KUBECONFIG": str(self.directory / "kubeconfig"),
        }

    def run(self, *arguments, stdin=None, program="kubectl"):
        command = [program, f"--namespace={self.namespace}", "--warnings-as-errors", *map(str, arguments)]
        return subprocess.run(command, env=self.environment, input=stdin, capture_output=True, text=True)

    def __call__(self, *arguments, **options):
        """Run a command, assert that it succeeds with an empty stderr, and return its stdout."""
        result = self.run(*arguments, **options)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    def get(self, *arguments):
        """Return the parsed output of `kubectl get`: a list of resources, or one resource if it is named."""
        response = json.loads(self("get", *arguments, "--output=json"))
        return response.get("items", response)


class ControlPlane(NamedTuple):
    kubectl: Kubectl
    processes: list[psutil.Popen]


def write_kubeconfig(directory, api_port, token):
    cluster = {"server": f"https://127.0.0.1:{api_port}", "certificate-authority": str(directory / "apiserver.crt")}
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (directory / "kubeconfig").write_text(json.dumps(kubeconfig))


@contextmanager
def start_control_plane(directory):
    """Yield a ControlPlane whose files and logs are in `directory`."""
    etcd_client_port, etcd_peer_port, api_port = find_free_ports(3)
    etcd_client_url = f"http://127.0.0.1:{etcd_client_port}"
    etcd_peer_url = f"http://127.0.0.1:{etcd_peer_port}"
    key_path = directory / "accounts.key"
    subprocess.run(["openssl", "genrsa", "-out", key_path, "2048"], check=True, capture_output=True)
    token = secrets.token_hex()
    (directory / "tokens.csv").write_text(f"{token},test,test,system:masters\n")
    write_kubeconfig(directory, api_port, token)
    operator_prefix = Path(require_program("kopf")).resolve().parents[1]
    crd_directory = next(operator_prefix.glob("lib/*/site-packages/dask_kubernetes/operator/deployment/helm/*/crds"))
    kubectl = Kubectl(directory)
    processes = []

    with ExitStack() as stack:

        def start_server(program, *arguments):
            log_file = stack.enter_context(open(directory / f"{program}.log", "wb"))
            options = {"env": kubectl.environment, "cwd": directory, "stdout": log_file, "stderr": log_file}
            processes.append(stack.enter_context(run_process([require_program(program), *arguments], **options)))

        start_server(
            "etcd",
            "--unsafe-no-fsync",
            f"--listen-client-urls={etcd_client_url}",
            f"--advertise-client-urls={etcd_client_url}",
            f"--listen-peer-urls={etcd_peer_url}",
            f"--initial-advertise-peer-urls={etcd_peer_url}",
            f"--initial-cluster=default={etcd_peer_url}",
        )
        start_server(
            "kube-apiserver",
            f"--etcd-servers={etcd_client_url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",  # the default reconciler rejects a loopback address
            f"--secure-port={api_port}",
            f"--cert-dir={directory}",
            f"--token-auth-file={directory / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--service-account-issuer=hpdask",
            f"--service-account-key-file={key_path}",
            f"--service-account-signing-key-file={key_path}",
        )
        poll_until(lambda: kubectl.run("get", "--raw=/readyz").stdout == "ok")
        # Create the CRDs before the garbage collector starts, since it discovers new ones only every 30 s.
        assert kubectl.run("create", "--filename", crd_directory).stdout.count("created") == 4
        poll_until(lambda: kubectl.run("get", "daskjobs,daskclusters,daskworkergroups").returncode == 0)
        start_server("kube-controller-manager", "--kubeconfig=kubeconfig", "--secure-port=0", "--leader-elect=false")
        start_server("kopf", "run", "--module=dask_kubernetes.operator.controller", "--all-namespaces", "--standalone")
        yield ControlPlane(kubectl, processes)
