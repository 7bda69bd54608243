"""The GPUs that torch can really use."""

import torch

from dppo.text import counted


def usable_gpus() -> int:
    """`device_count` alone also counts those whose driver is too old for this build of torch."""
    return 0 if why_unusable() else torch.cuda.device_count()


def why_unusable() -> str | None:
    """None unless there are GPUs that torch can't use."""
    if not (count := torch.cuda.device_count()):
        return None
    try:
        torch.cuda.init()
    except Exception as error:
        return f"torch finds {counted(count, 'GPU')} but can't start CUDA ({' '.join(str(error).split()).rstrip('.')})"
    return None
