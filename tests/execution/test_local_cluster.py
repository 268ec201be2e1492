"""Starting a local cluster. Tests that need a long run are in test_faults.py."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from hpdask.execution.executors import create_executor
from hpdask.execution.resources import Resources
from hpdask.store.backend import Store
from tests.execution.task_errors import assert_task_errors_follow_the_caller
from tests.execution.test_tls import IS_PATCHED
from tests.helpers.commands import PROGRAM
from tests.helpers.environment import wait_until
from tests.helpers.servers import get_process_tree, is_alive, run_process

#: Importing the kernels sets environment variables too, so that precedes the snapshot.
UNGUARDED_SCRIPT = """
import os
import sys
import hpdask
import hpdask.kernels.count

original_environment = dict(os.environ)
print("started")
hpdask.evaluate(sys.argv[1], tasks_dir=sys.argv[2], workers=2)
print({name for name, value in os.environ.items() if original_environment.get(name) != value})
"""


def test_workers_have_the_tls_patch_and_the_callers_option_names():
    with create_executor(Resources(workers=1), Store.from_location(None)) as executor:
        assert list(executor.cluster.client.run(eval, IS_PATCHED).values()) == [True]
        assert_task_errors_follow_the_caller(executor)


def test_script_needs_no_main_guard_and_keeps_its_environment(descriptor_directory, tasks_directory):
    Path("script.py").write_text(UNGUARDED_SCRIPT)
    command = [sys.executable, "script.py", descriptor_directory, tasks_directory]
    assert subprocess.check_output(command, text=True) == "started\nset()\n"


def has_importing_worker(process):
    workers = [member for member in get_process_tree(process) if "spawn_main" in " ".join(member.cmdline())]
    return any(worker.cpu_times().user > 0.1 for worker in workers)


def test_interrupt_during_worker_startup_prints_no_traceback(descriptor_directory, tasks_directory):
    command = [*PROGRAM, "evaluate", descriptor_directory, "--tasks-dir", tasks_directory, "--workers=2"]
    with run_process(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        wait_until(lambda: has_importing_worker(process))
        process_tree = get_process_tree(process)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(120) == 128 + signal.SIGINT
        assert "Traceback" not in process.stderr.read()
        wait_until(lambda: not any(map(is_alive, process_tree)))
