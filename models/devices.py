"""The device that fits run on. Torch counts a GPU even where its build has no code for it, or the driver is too old."""

import os
from functools import cache
from typing import NamedTuple

import structlog
import torch

from multifr.settings import Settings


class Device(NamedTuple):
    """`note` says why it is the CPU, on a machine that has a GPU."""

    name: str
    note: str | None = None


@cache
def default_device() -> Device:
    if not (gpus := torch.cuda.device_count()):
        return Device("cpu")
    if Settings.load().device == "cpu":
        return Device("cpu", "MULTIFR_DEVICE is cpu.")
    # Each of torchrun's processes tries its own GPU, since a try keeps some of its memory.
    if fault := gpu_fault(int(os.environ.get("LOCAL_RANK", 0)) % gpus):
        structlog.get_logger().warning("training on the CPU", cause=fault)
        return Device("cpu", fault)
    return Device("cuda")


def gpu_fault(index: int) -> str | None:
    """Why torch cannot compute on that GPU, and the remedy."""
    try:
        torch.cuda.init()
        # One kernel of torch's own and one of cuBLAS. Their errors may show only when the result is read.
        ones = torch.ones(2, 2, device=torch.device("cuda", index))
        (ones @ ones).sum().item()
    except (AssertionError, RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        return (
            f"torch {torch.__version__} cannot use a GPU here ({cause}). Install a build of torch for this model of "
            "GPU and for the CUDA version that `nvidia-smi` shows."
        )
    return None
