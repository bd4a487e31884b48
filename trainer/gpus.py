"""Whether torch can use this machine's GPUs. It counts them even where their driver is too old for its build."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from multifr.errors import InvalidInput


def require_gpus(wanted: int) -> None:
    """Tried in a process of its own, so that the caller holds neither torch nor the GPUs' memory."""
    with ProcessPoolExecutor(1, get_context("spawn")) as child:
        child.submit(try_gpus, wanted).result()


def try_gpus(wanted: int) -> None:
    import torch

    try:
        torch.cuda.init()
        for device in range(min(wanted, torch.cuda.device_count())):
            # Fails where the build has no code for the model of GPU.
            torch.ones(1, device=device).sum().item()
    except (AssertionError, RuntimeError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise InvalidInput(
            f"--gpus: torch {torch.__version__} cannot use a GPU here ({cause}). Install a build of torch for the "
            "CUDA version that `nvidia-smi` shows, or give --processes instead to train on the CPU."
        ) from None
    if (found := torch.cuda.device_count()) < wanted:
        raise InvalidInput(f"--gpus is {wanted}, but this machine has {found}. Lower it.")
