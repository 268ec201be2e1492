"""A closed TLS peer does not break the other connections of the same thread."""

import asyncio
import subprocess
import sys

from distributed import Client, Security
from distributed.comm import connect, listen

import hpdask
import hpdask.execution.tls
from tests.helpers.servers import start_dask_cluster

#: An expression that is True in a process with the workaround. Evaluating it does not import hpdask.
IS_PATCHED = "hasattr(__import__('tornado.iostream').iostream.SSLIOStream.read_from_fd, '__wrapped__')"


async def read_after_broken_pipe():
    security = Security.temporary()
    server_comms = asyncio.Queue()

    async def open_connection(address):
        client_comm = await connect(address, **security.get_connection_args("client"))
        return client_comm, await server_comms.get()

    async with listen("tls://127.0.0.1:0", server_comms.put, **security.get_listen_args("scheduler")) as listener:
        healthy_comm, healthy_peer = await open_connection(listener.contact_address)
        broken_comm, broken_peer = await open_connection(listener.contact_address)
        try:
            broken_peer.abort()
            while not broken_comm.stream.closed():  # no await, so the stream detects the closed peer through EPIPE
                broken_comm.stream.write(b"x")
            pending_read = asyncio.ensure_future(healthy_comm.read())
            await asyncio.sleep(0)  # the read starts, and finds no data
            await healthy_peer.write("message")
            return await pending_read
        finally:
            for comm in (healthy_comm, healthy_peer, broken_comm):
                comm.abort()


def test_broken_pipe_is_not_reported_for_another_connection():
    assert asyncio.run(read_after_broken_pipe()) == "message"


def test_running_cluster_is_patched_on_connection(tmp_path, descriptor_directory, tasks_directory):
    with (
        start_dask_cluster(tmp_path) as scheduler_file,
        Client(scheduler_file=scheduler_file, set_as_default=False) as client,
    ):
        assert not client.run_on_scheduler(eval, IS_PATCHED)
        hpdask.evaluate(descriptor_directory, tasks_dir=tasks_directory, task="matching", scheduler=client)
        assert client.run_on_scheduler(eval, IS_PATCHED)
        assert list(client.run(eval, IS_PATCHED).values()) == [True]


def test_client_is_patched():
    program = f"import hpdask.execution.remote_cluster; print({IS_PATCHED})"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True\n"
