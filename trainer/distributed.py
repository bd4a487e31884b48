"""The processes that run one job together: how the workers start them, and how they find each other."""

import ipaddress
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Self, TypeVar

from multifr.data.ranks import ALONE, Ranks
from multifr.errors import InvalidInput
from multifr.processes import start_child, stop_child
from multifr.store.scratch import scratch_folder

T = TypeVar("T")

_INIT_METHOD = "MULTIFR_INIT_METHOD"
_RENDEZVOUS_SECONDS = 120


@dataclass(frozen=True)
class JobLayout:
    """A job runs on so many `nodes`, and on this one in so many `processes`. The others reach it at `address`."""

    processes: int = 1
    nodes: int = 1
    address: str = "127.0.0.1"

    @classmethod
    def checked(cls, processes: int, nodes: int, address: str | None) -> Self:
        if (nodes > 1) != bool(address):
            raise InvalidInput(
                "--nodes and --address go together: the other machines must know where to reach this one."
            )
        try:
            layout = cls(processes, nodes, socket.gethostbyname(address or cls.address))
            layout.new_rendezvous()
        except (OSError, UnicodeError) as error:
            raise InvalidInput(f"--address: {address} is no IPv4 address or name of this machine ({error}).") from error
        if ipaddress.ip_address(layout.address).is_unspecified:
            raise InvalidInput(f"--address: the other machines cannot reach {address}. Give this one's own address.")
        return layout

    def new_rendezvous(self) -> str | None:
        """A port for each attempt, so that no node can meet what is left of an earlier one."""
        if self.nodes == 1:
            return None
        with socket.create_server((self.address, 0)) as free:
            return f"{self.address}:{free.getsockname()[1]}"


ONE_PROCESS = JobLayout()


@contextmanager
def running(
    module: str, arguments: Sequence[str], layout: JobLayout, node: int, rendezvous: str | None
) -> Iterator[subprocess.Popen[bytes]]:
    """torchrun hands its standard input to every rank, so each ends with this process, whatever befalls torchrun."""
    with ExitStack() as stack:
        if layout.processes == layout.nodes == 1:
            child = start_child(module, arguments)
        else:
            folder = stack.enter_context(scratch_folder())
            options, variables = _between(layout, node, rendezvous) if rendezvous else _within(folder)
            defaults = {"OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // layout.processes))}
            if ipaddress.ip_address(layout.address).is_loopback:
                loopback = "lo0" if sys.platform == "darwin" else "lo"
                variables |= {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
            options += [f"--nproc-per-node={layout.processes}", f"--local-addr={layout.address}", f"--log-dir={folder}"]
            command = [*options, "--no-python", sys.executable, "-P", "-m", module, *arguments]
            child = start_child("torch.distributed.run", command, env=defaults | os.environ | variables)
        stack.callback(stop_child, child)
        yield child


def _within(folder: Path) -> tuple[list[str], dict[str, str]]:
    """One machine's ranks meet through files and talk over loopback, because torch's own ports ask for no password."""
    options = ["--rdzv-backend=c10d", f"--rdzv-endpoint={folder}/agent", "--rdzv-conf=store_type=file"]
    return options, {_INIT_METHOD: f"file://{folder / 'ranks'}", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}


def _between(layout: JobLayout, node: int, rendezvous: str) -> tuple[list[str], dict[str, str]]:
    """The static kind keeps the nodes' order, so rank 0 lives and dies with the worker that holds the lease."""
    meeting = ["--rdzv-backend=static", f"--rdzv-endpoint={rendezvous}", f"--rdzv-conf=timeout={_RENDEZVOUS_SECONDS}"]
    return [*meeting, f"--nnodes={layout.nodes}", f"--node-rank={node}"], {_INIT_METHOD: "env://"}


def is_a_rank() -> bool:
    return _INIT_METHOD in os.environ


def in_turn(ranks: Ranks, load: Callable[[], T]) -> T:
    """Each machine's first rank goes ahead, so that its others find the files on disk and do not all download them."""
    ahead = [load()] if os.environ.get("LOCAL_RANK", "0") == "0" else []
    ranks.gather(None)
    return ahead[0] if ahead else load()


@contextmanager
def joined() -> Iterator[Ranks]:
    if not is_a_rank():
        yield ALONE
        return
    import torch

    from multifr.models.devices import default_device
    from multifr.models.ranks import TorchRanks

    rank, size, own, here = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"))
    if gpus := default_device().name == "cuda" and torch.cuda.device_count():
        if gpus < here:
            raise InvalidInput(f"The worker has {here} processes, but {gpus} GPU(s). Lower --processes.")
        torch.cuda.set_device(own)
    backend = "cpu:gloo,cuda:nccl" if gpus else "gloo"
    torch.distributed.init_process_group(backend, os.environ[_INIT_METHOD], rank=rank, world_size=size)
    ranks = TorchRanks()
    if len(kinds := set(ranks.gather(f"multifr {version('multifr')} on {'GPUs' if gpus else 'the CPU'}"))) > 1:
        raise InvalidInput(f"A job's machines must be alike, but these have {' and '.join(sorted(kinds))}.")
    yield ranks
    torch.distributed.destroy_process_group()
