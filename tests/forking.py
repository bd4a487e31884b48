"""Processes that are forked from one which has made the service's imports. Those take most of a start, some seconds.

A service or a worker forks spares while it has no threads or connections, and these become its first children. So they
are its own, and end with it as in production. Later ones start as usual.

The tests of the guide, the demo, the packages and Compose start theirs as users do.
"""

import gc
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
from importlib import import_module
from multiprocessing.connection import Connection, wait
from multiprocessing.reduction import recv_handle, send_handle
from multiprocessing.util import get_temp_dir

from multifr import processes

_PYTHON = [sys.executable, "-P"]
_run_as_usual = subprocess.run
_forkserver = multiprocessing.get_context("forkserver")
_STARTING_CHILDREN = ["multifr.audit.auditor", "multifr.cli.hosting.server", "multifr.trainer.distributed"]
_forkserver.set_forkserver_preload([*_STARTING_CHILDREN, "multifr.importing.reading", "multifr.trainer.job", "psycopg"])
# By a word of the command: for the audit and the trainer, or for jobs.
_SPARES = {"serve": 2, "multifr.cli.hosting.child": 2, "worker": 2, "multifr.trainer.worker": 1}
_WITHOUT_SPARES = {"--workers", "--processes", "--nodes"}
_spares = []
# For the fork server's socket, before any test has moved TMPDIR.
get_temp_dir()
# A start reads every child's exit code, and of two threads that read one, the second would get 255.
_reading_codes = threading.Lock()


class Forked:
    """As much of `subprocess.Popen` as is used, for a command that begins `python -P -m` or `python -P -c`.

    One of `pass_fds` has another number in the child, so an argument that names it is changed to match.
    """

    def __init__(self, command, *, env=None, stdout=None, stderr=None, pass_fds=(), process_group=None, spare=None):
        read_end, write_end = os.pipe()
        self.stdin = os.fdopen(write_end, "wb")
        streams = [read_end, stdout.fileno() if stdout else 1, stderr.fileno() if stderr else 2]
        # Descriptors travel as connections.
        streams = [Connection(os.dup(descriptor)) for descriptor in streams]
        passed = {str(descriptor): Connection(os.dup(descriptor)) for descriptor in pass_fds}
        start = [*map(str, command[2:])], dict(env or os.environ), streams, passed, process_group
        self._process = _start_in_spare(spare, *start) if spare else _start_afresh(*start)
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
        with _reading_codes:
            self._process.join()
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
    known = {"env", "stdin", "capture_output", "text", "timeout", "process_group"}
    if command[:2] != _PYTHON or options.keys() - known or options.get("stdin") not in (None, subprocess.DEVNULL):
        return _run_as_usual(command, **options)
    # A forked command's input is empty anyway.
    options.pop("stdin", None)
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


def dismiss_spares():
    """For `altered_by`, where the start of a child is the point."""
    while _spares:
        process, line = _spares.pop()
        line.close()
        process.join()


def _start_afresh(*start):
    process = _forkserver.Process(target=_child, args=start, daemon=True)
    with _reading_codes:
        process.start()
    return process


def _start_in_spare(spare, command, variables, streams, passed, process_group):
    process, line = spare
    with line:
        line.send((command, variables, list(passed), process_group))
        for connection in (*streams, *passed.values()):
            send_handle(line, connection.fileno(), process.pid)
    return process


def _keep_spares(count, inherited):
    def start_child(module, arguments=(), **options):
        try:
            spare = _spares.pop()
        except IndexError:
            return processes.start_child(module, arguments, **options)
        return Forked([*_PYTHON, "-m", module, *arguments], process_group=0, spare=spare, **options)

    for name in _STARTING_CHILDREN:
        import_module(name).start_child = start_child
    for _ in range(count):
        ours, theirs = multiprocessing.Pipe()
        process = multiprocessing.get_context("fork").Process(target=_spare, args=(theirs, inherited), daemon=True)
        _spares.append((process, ours))
        process.start()
        theirs.close()


def _spare(line, inherited):
    for connection in (*inherited, *(its_line for _, its_line in _spares)):
        connection.close()
    _spares.clear()
    # Ctrl-C goes to its parent's whole group.
    on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        with line:
            command, variables, names, process_group = line.recv()
            received = [Connection(recv_handle(line)) for _ in range(3 + len(names))]
    except EOFError:
        return
    signal.signal(signal.SIGINT, on_interrupt)
    _child(command, variables, received[:3], dict(zip(names, received[3:], strict=True)), process_group)


def _child(command, variables, streams, passed, process_group):
    # A collection would walk the imports' objects, and so copy their pages.
    gc.freeze()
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
    if not any(argument.partition("=")[0] in _WITHOUT_SPARES for argument in arguments):
        _keep_spares(sum(_SPARES.get(word, 0) for word in command[1:3]), list(passed.values()))
    if option == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        exec(program, {"__name__": "__main__"})
