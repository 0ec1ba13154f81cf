"""Whether a GPU can be used, and how each device is set up for updates."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def why_no_gpu() -> str:
    """Why torch cannot compute on a GPU here, or '' if it can."""
    if torch.version.cuda is None and torch.version.hip is None:
        return f"this torch ({torch.__version__}) is built without CUDA"
    try:
        torch.ones(1, device="cuda").sum().item()  # an old driver fails at the start, an unknown card at a kernel
    except (RuntimeError, AssertionError) as error:
        first = str(error).strip().splitlines()[0].rstrip(".")
        return f"torch {torch.__version__}, built for CUDA {torch.version.cuda}, says: {first}"
    return ""


def prepare_gpu(seed: int) -> None:
    torch.cuda.manual_seed(seed)  # for a user's dropout, or an env that draws there
    torch.backends.cudnn.allow_tf32 = False  # or the learner's RNNs and convolutions differ from the workers'


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """The momentum of a dead ReLU decays below 1e-38, where a CPU's arithmetic is many times slower. Envs keep them."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
