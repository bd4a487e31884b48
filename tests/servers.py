"""The benchmarks' servers and commands, in processes that are forked so as to start quickly."""

from functools import partial

from benchmarks.harness import servers
from benchmarks.harness.servers import FAST_RECIPE, MULTIFR, PATIENCE_SECONDS, environment, free_port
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

_launch = partial(Forked, "multifr")
run_multifr = partial(servers.run_multifr, launch=_launch)


class Worker(servers.Worker):
    launch = staticmethod(_launch)


class Server(servers.Server):
    launch = staticmethod(_launch)


def wait_for(condition, what="the condition", seconds=PATIENCE_SECONDS):
    """Returns the condition's first true value."""

    def holds():
        if not (value := condition()):
            for work in list(while_waiting):
                work()
        return value

    return servers.wait_for(holds, what, seconds)
