"""Lets the host do other work, and prove that it is alive, while a GPU works through its queue."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch


class QueuedWork:
    """All that the device has been given so far, in the form that `World.wait` takes."""

    def __init__(self, device: torch.device) -> None:
        self.event = torch.cuda.current_stream(device).record_event() if device.type == "cuda" else None

    def Test(self) -> bool:
        return self.event is None or self.event.query()


class SideStream:
    """Work in it runs beside what is queued on the device, and doesn't wait for it."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def __call__(self) -> AbstractContextManager[object]:
        return torch.cuda.stream(self.stream) if self.stream else nullcontext()

    @contextmanager
    def forked(self) -> Iterator[None]:
        """The two streams may use each other's tensors only if those were made before this block, and outlive it."""
        self.synchronize()
        yield
        self.synchronize()

    def synchronize(self) -> None:
        if self.stream:
            torch.cuda.synchronize(self.device)
