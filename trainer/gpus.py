"""Whether a worker can have the GPUs that it was told to use."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from multifr.errors import InvalidInput
from multifr.settings import Settings


def require_gpus(wanted: int) -> None:
    """Tried in a process of its own, so that the caller holds neither torch nor the GPUs' memory."""
    if Settings.load().device == "cpu":
        raise InvalidInput("--gpus: MULTIFR_DEVICE is cpu. Unset it, or give --processes instead.")
    with ProcessPoolExecutor(1, get_context("spawn")) as child:
        child.submit(try_gpus, wanted).result()


def try_gpus(wanted: int) -> None:
    import torch

    from multifr.models.devices import gpu_fault

    for index in range(min(wanted, torch.cuda.device_count()) or 1):
        if fault := gpu_fault(index):
            raise InvalidInput(f"--gpus: {fault} Or give --processes instead, to train on the CPU.")
    if (found := torch.cuda.device_count()) < wanted:
        raise InvalidInput(f"--gpus is {wanted}, but this machine has {found}. Lower it.")
