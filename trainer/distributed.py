"""The processes that run one job together: how the worker starts them, and how they find each other."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, TypeVar

from multifr.errors import InvalidInput
from multifr.processes import start_child, stop_child

T = TypeVar("T")

_MEETING_PLACE = "MULTIFR_TEAM_FILE"


@contextmanager
def running(module: str, arguments: Sequence[str], processes: int) -> Iterator[subprocess.Popen[bytes]]:
    """torchrun hands its standard input to every rank, so each ends with this process, whatever befalls torchrun."""
    with ExitStack() as stack:
        if processes == 1:
            child = start_child(module, arguments)
        else:
            child = _torchrun(module, arguments, processes, stack.enter_context(TemporaryDirectory(prefix="multifr-")))
        stack.callback(stop_child, child)
        yield child


def _torchrun(module: str, arguments: Sequence[str], processes: int, folder: str) -> subprocess.Popen[bytes]:
    """The ranks meet through files and talk over loopback, because torch's own ports ask for no password."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    defaults = {"OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // processes))}
    variables = {
        _MEETING_PLACE: str(Path(folder, "ranks")),
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    }
    options = [
        *(f"--nproc-per-node={processes}", "--local-addr=127.0.0.1", f"--log-dir={folder}"),
        *("--rdzv-backend=c10d", f"--rdzv-endpoint={folder}/agent", "--rdzv-conf=store_type=file"),
        *("--no-python", sys.executable, "-P", "-m", module),
    ]
    return start_child("torch.distributed.run", [*options, *arguments], env=defaults | os.environ | variables)


@dataclass(frozen=True)
class ProcessGroup:
    """Only the leader touches the store."""

    rank: int
    size: int

    @classmethod
    def of_this_process(cls) -> Self:
        together = _MEETING_PLACE in os.environ
        return cls(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])) if together else cls(0, 1)

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @contextmanager
    def joined(self) -> Iterator[None]:
        if self.size == 1:
            yield
            return
        import torch

        if gpus := torch.cuda.is_available() and torch.cuda.device_count():
            if gpus < self.size:
                raise InvalidInput(f"The worker has {self.size} processes, but {gpus} GPU(s). Lower --processes.")
            torch.cuda.set_device(self.rank)
        torch.distributed.init_process_group(
            "cpu:gloo,cuda:nccl" if gpus else "gloo",
            init_method=f"file://{os.environ[_MEETING_PLACE]}",
            rank=self.rank,
            world_size=self.size,
        )
        yield
        torch.distributed.destroy_process_group()

    def from_leader(self, read: Callable[[], T]) -> T:
        """Snapshots that the ranks took for themselves would differ by the writes that came between."""
        if self.size == 1:
            return read()
        import torch

        parcel: list[Any] = [read() if self.leads else None]
        torch.distributed.broadcast_object_list(parcel, src=0, device=torch.device("cpu"))
        received: T = parcel[0]
        return received
