"""Processes that are forked from one which has made the service's imports. Those take most of a start, some seconds.

The tests of the guide, the demo, the packages and Compose start theirs as users do.
"""

import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
import warnings
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.util import get_temp_dir

_forkserver = multiprocessing.get_context("forkserver")
_forkserver.set_forkserver_preload(["multifr.cli.app", "multifr.cli.hosting.server", "multifr.trainer.worker"])
# For the fork server's socket, before any test has moved TMPDIR.
get_temp_dir()
# A start reads every child's exit code, and of two threads that read one, the second would get 255.
_reading_codes = threading.Lock()


class Forked:
    """`python -m MODULE ARGUMENTS`, with as much of `subprocess.Popen` as is used.

    One of `pass_fds` has another number in the child, so an argument that names it is changed to match.
    """

    def __init__(self, module, arguments=(), *, env=None, stdout=None, stderr=None, pass_fds=(), own_group=False):
        read_end, write_end = os.pipe()
        self.stdin = os.fdopen(write_end, "wb")
        streams = [read_end, stdout.fileno() if stdout else 1, stderr.fileno() if stderr else 2]
        # Descriptors travel as connections.
        streams = [Connection(os.dup(descriptor)) for descriptor in streams]
        passed = {str(descriptor): Connection(os.dup(descriptor)) for descriptor in pass_fds}
        start = module, [*map(str, arguments)], dict(env or os.environ), streams, passed, own_group
        self._process = _forkserver.Process(target=_run, args=start, daemon=True)
        with _reading_codes:
            self._process.start()
        for connection in (Connection(read_end), *streams, *passed.values()):
            connection.close()
        self.pid = self._process.pid

    def poll(self):
        with _reading_codes:
            return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        if self.poll() is None and not wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired(f"process {self.pid}", timeout)
        return self.poll()

    def communicate(self, timeout=None):
        self.stdin.close()
        self.wait(timeout)

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_error):
        self.communicate()


def start_child(module, arguments=(), **options):
    """In place of `multifr.processes.start_child`."""
    return Forked(module, arguments, own_group=True, **options)


def _run(module, arguments, variables, streams, passed, own_group):
    if own_group:
        os.setpgid(0, 0)
    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
        stream.close()
    sys.stdin = os.fdopen(0, closefd=False)
    sys.argv = [module, *(str(passed[each].fileno()) if each in passed else each for each in arguments)]
    os.environ.clear()
    os.environ.update(variables)
    tempfile.tempdir, sys.dont_write_bytecode = None, bool(variables.get("PYTHONDONTWRITEBYTECODE"))
    # A daemon could start no workers.
    multiprocessing.current_process().daemon = False
    warnings.filterwarnings("ignore", ".* found in sys.modules", RuntimeWarning)
    runpy.run_module(module, run_name="__main__", alter_sys=True)
