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

_PYTHON = [sys.executable, "-P"]
_run_as_usual = subprocess.run
_forkserver = multiprocessing.get_context("forkserver")
_forkserver.set_forkserver_preload(["multifr.cli.hosting.server", "multifr.importing.reading"])
# For the fork server's socket, before any test has moved TMPDIR.
get_temp_dir()
# A start reads every child's exit code, and of two threads that read one, the second would get 255.
_reading_codes = threading.Lock()


class Forked:
    """As much of `subprocess.Popen` as is used, for a command that begins `python -P -m` or `python -P -c`.

    One of `pass_fds` has another number in the child, so an argument that names it is changed to match.
    """

    def __init__(self, command, *, env=None, stdout=None, stderr=None, pass_fds=(), process_group=None):
        read_end, write_end = os.pipe()
        self.stdin = os.fdopen(write_end, "wb")
        streams = [read_end, stdout.fileno() if stdout else 1, stderr.fileno() if stderr else 2]
        # Descriptors travel as connections.
        streams = [Connection(os.dup(descriptor)) for descriptor in streams]
        passed = {str(descriptor): Connection(os.dup(descriptor)) for descriptor in pass_fds}
        start = [*map(str, command[2:])], dict(env or os.environ), streams, passed, process_group
        self._process = _forkserver.Process(target=_child, args=start, daemon=True)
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
    return Forked([*_PYTHON, "-m", module, *arguments], process_group=0, **options)


def run(command, **options):
    """In place of `subprocess.run`. A command that needs a fresh interpreter leaves out `-P`."""
    if command[:2] != _PYTHON or not options.keys() <= {"env", "capture_output", "text", "timeout", "process_group"}:
        return _run_as_usual(command, **options)
    capture, text, timeout = (options.pop(name, None) for name in ("capture_output", "text", "timeout"))
    mode = "w+" if text else "w+b"
    with tempfile.TemporaryFile(mode) as out, tempfile.TemporaryFile(mode) as err:
        with Forked(command, **options, **{"stdout": out, "stderr": err} if capture else {}) as process:
            try:
                process.communicate(timeout)
            finally:
                process.kill()
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(command, process.returncode, out.read(), err.read())


def _child(command, variables, streams, passed, process_group):
    option, program, *arguments = command
    if process_group is not None:
        os.setpgid(0, process_group)
    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
        stream.close()
    sys.stdin = os.fdopen(0, closefd=False)
    sys.argv = [option, *(str(passed[each].fileno()) if each in passed else each for each in arguments)]
    os.environ.clear()
    os.environ.update(variables)
    tempfile.tempdir, sys.dont_write_bytecode = None, bool(variables.get("PYTHONDONTWRITEBYTECODE"))
    # A daemon could start no workers.
    multiprocessing.current_process().daemon = False
    warnings.filterwarnings("ignore", ".* found in sys.modules", RuntimeWarning)
    if option == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        exec(program, {"__name__": "__main__"})
