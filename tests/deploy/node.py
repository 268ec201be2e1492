"""A fake kubelet: it runs a Pod from the API server as local processes on a loopback address.

Mount paths map to local directories, and a Service's name maps to its Pod's address. This Python replaces the image.
"""

import base64
import math
import os
import random
import re
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import psutil
from dask.utils import parse_bytes

from hpdask.config import get_cache_directory
from tests.helpers.servers import run_process


def matches_selector(selector, pod):
    return selector.items() <= pod["metadata"]["labels"].items()


def get_container_ports(container_spec):
    return {port["name"]: port["containerPort"] for port in container_spec["ports"]}


@dataclass(frozen=True)
class Container:
    spec: dict
    address: str
    environment: dict
    process: psutil.Popen
    log_path: Path

    def get_http_status(self, path):
        """Return the HTTP status of `path` on the probes' port, or None while that port is closed."""
        port_name = self.spec["livenessProbe"]["httpGet"]["port"]
        port = get_container_ports(self.spec)[port_name]
        opener_without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener_without_proxy.open(f"http://{self.address}:{port}{path}", timeout=30) as response:
                return response.status
        except urllib.error.HTTPError as error:
            return error.code
        except OSError:
            assert self.process.poll() is None, self.log_path.read_text()
            return None

    def passes_probes(self):
        probe_paths = [probe["httpGet"]["path"] for key, probe in self.spec.items() if "Probe" in key]
        return {self.get_http_status(path) for path in probe_paths} == {200}


class Node(ExitStack):
    """Kills its Pods on exit. `claim_directories` maps each PersistentVolumeClaim's name to a local directory."""

    def __init__(self, kubectl, directory, claim_directories):
        super().__init__()
        self.kubectl = kubectl
        self.directory = directory
        self.claim_directories = claim_directories
        self.network_prefix = f"127.{random.randrange(1, 255)}.{random.randrange(255)}"
        self.pod_addresses = {}

    def get_pod_address(self, pod):
        next_address = f"{self.network_prefix}.{len(self.pod_addresses) + 1}"
        return self.pod_addresses.setdefault(pod["metadata"]["name"], next_address)

    def read_resource_data(self, kind, name):
        """Return the decoded `data` of a "secret" or a "configmap"."""
        data = self.kubectl.get(kind, name)["data"]
        if kind == "secret":
            return {key: base64.b64decode(value).decode() for key, value in data.items()}
        return data

    def prepare_volume(self, volume):
        """Return the local directory of `volume`."""
        if "persistentVolumeClaim" in volume:
            return self.claim_directories[volume["persistentVolumeClaim"]["claimName"]]
        if volume["name"] == "cache":  # shared, so that kernels compile once; the image test covers an empty cache
            return get_cache_directory()
        file_contents = {}
        if "secret" in volume:
            file_contents = self.read_resource_data("secret", volume["secret"]["secretName"])
        elif "configMap" in volume:
            file_contents = self.read_resource_data("configmap", volume["configMap"]["name"])
        volume_directory = Path(tempfile.mkdtemp(dir=self.directory))
        for name, content in file_contents.items():
            (volume_directory / name).write_text(content)
        return volume_directory

    def resolve_services(self):
        """Map each Service's `//name:port` to its Pod's `//address:port`."""
        routes = {}
        pods = self.kubectl.get("pods")
        for service in self.kubectl.get("services"):
            [pod] = [pod for pod in pods if matches_selector(service["spec"]["selector"], pod)]
            container_ports = get_container_ports(pod["spec"]["containers"][0])
            for port in service["spec"]["ports"]:
                service_endpoint = f"//{service['metadata']['name']}:{port['port']}"
                routes[service_endpoint] = f"//{self.get_pod_address(pod)}:{container_ports[port['targetPort']]}"
        return routes

    def resolve_environment(self, pod, container_spec):
        """Return the variables that `envFrom` and `env` define."""
        limits = container_spec["resources"]["limits"]
        downward_api_fields = {
            "metadata.name": pod["metadata"]["name"],
            "status.podIP": self.get_pod_address(pod),
            "limits.cpu": math.ceil(float(limits["cpu"])),
            "limits.memory": parse_bytes(limits["memory"]),
        }
        environment = {}
        for source in container_spec.get("envFrom", []):
            [(reference_kind, reference)] = source.items()
            environment |= self.read_resource_data(reference_kind.removesuffix("Ref").lower(), reference["name"])
        for variable in container_spec.get("env", []):
            for reference in variable.get("valueFrom", {}).values():
                field_name = reference.get("fieldPath") or reference["resource"]
                environment[variable["name"]] = str(downward_api_fields[field_name])
            if "value" in variable:
                environment[variable["name"]] = variable["value"]
        return environment

    def start_container(self, pod, container_spec, volume_directories, routes):
        mounts = {
            mount["mountPath"]: str(volume_directories[mount["name"]]) for mount in container_spec["volumeMounts"]
        }
        pod_environment = self.resolve_environment(pod, container_spec)

        def expand_variables(text):
            return re.sub(r"\$\((\w+)\)", lambda match: pod_environment[match[1]], text)

        def map_to_host(text):
            text = re.sub(r"^/\w+", lambda match: mounts[match[0]], text)  # an unmounted path raises KeyError
            return re.sub(r"//[\w-]+:\d+", lambda match: routes[match[0]], text)

        arguments = [*container_spec["command"], *container_spec.get("args", [])]
        command = [map_to_host(expand_variables(argument)) for argument in arguments]
        environment = {name: map_to_host(value) for name, value in pod_environment.items()}
        environment |= {
            "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
            "HOME": mounts["/tmp"],
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),  # it may select the hpdask under test
            "PYTHONUNBUFFERED": "1",
            "HPDASK_TASKS_URL": "nowhere://tasks",
        }
        working_directory = map_to_host(container_spec.get("workingDir", "/tmp"))
        log_path = self.directory / f"{pod['metadata']['name']}-{container_spec['name']}.log"
        log_file = self.enter_context(log_path.open("wb"))
        process = self.enter_context(
            run_process(command, env=environment, cwd=working_directory, stdout=log_file, stderr=subprocess.STDOUT)
        )
        return Container(container_spec, self.get_pod_address(pod), environment, process, log_path)

    def start_pod(self, pod):
        """Run the init containers to completion, then start the main container and return it."""
        volume_directories = {volume["name"]: self.prepare_volume(volume) for volume in pod["spec"]["volumes"]}
        routes = self.resolve_services()
        for init_spec in pod["spec"].get("initContainers", []):
            init_container = self.start_container(pod, init_spec, volume_directories, routes)
            assert init_container.process.wait(300) == 0, init_container.log_path.read_text()
        [container_spec] = pod["spec"]["containers"]
        return self.start_container(pod, container_spec, volume_directories, routes)
