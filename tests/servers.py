"""The benchmarks' servers and commands, in processes that are forked so as to start quickly."""

import sys

from benchmarks.harness import servers
from benchmarks.harness.servers import FAST_RECIPE, MULTIFR, PATIENCE_SECONDS, environment, free_port, run_multifr
from tests.forking import Forked

__all__ = [
    "FAST_RECIPE",
    "MULTIFR",
    "PATIENCE_SECONDS",
    "Server",
    "Worker",
    "environment",
    "free_port",
    "run_multifr",
    "wait_for",
]

# Each lets a service in this process do the work that it otherwise holds back. See `Api`.
while_waiting = set()


class Worker(servers.Worker):
    launch = Forked


class Server(servers.Server):
    launch = Forked

    def altered_by(self, code):
        """It runs in the server's process, ahead of the command."""
        self.program = [sys.executable, "-P", "-c", f"{code}\nfrom multifr.cli.app import main\nmain()"]
        return self


def wait_for(condition, what="the condition", seconds=PATIENCE_SECONDS):
    """Returns the condition's first true value."""

    def holds():
        if not (value := condition()):
            for work in list(while_waiting):
                work()
        return value

    return servers.wait_for(holds, what, seconds)
