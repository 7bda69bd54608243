"""All-reduces through torch.distributed, which MPI starts: NCCL between GPUs, and gloo on CPUs."""

import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from types import SimpleNamespace
from typing import Literal

import numpy as np
import torch
from torch import Tensor, distributed

from dppo.errors import InputError
from dppo.parallel.world import AgreedInputError, World

_START_UP = timedelta(minutes=2)
_FOR_EVER = timedelta(days=365)  # the watchdog ends a job that hangs, and names the rank


class TorchCollectives:
    """Has the all-reduces of `World`."""

    def __init__(self, world: World) -> None:
        self.world = world

    def allreduce(self, array: np.ndarray, operation: Literal["sum", "max"]) -> np.ndarray:
        return self.allreduce_tensor(torch.tensor(array), operation).numpy()

    def allreduce_tensor(self, tensor: Tensor, operation: Literal["sum", "max"]) -> Tensor:
        """Uses up its argument. On a GPU it only queues the work."""
        kind = distributed.ReduceOp.SUM if operation == "sum" else distributed.ReduceOp.MAX
        work = distributed.all_reduce(tensor, kind, async_op=True)
        if tensor.is_cpu:
            self.world.wait(SimpleNamespace(Test=work.is_completed))
        work.wait()
        return tensor


@contextmanager
def torch_collectives(world: World, hosts: Sequence[str], device: str) -> Iterator[TorchCollectives]:
    """Collective."""
    gpus = world.allgather(None if device == "cpu" else str(torch.cuda.get_device_properties(device).uuid))
    with world.agreeing_on_input():
        _check_usable(gpus, device)
    address = "localhost" if len(set(hosts)) == 1 else hosts[0]
    if world.is_root:
        store = _serve(world.size, address)
    port = world.broadcast(store.port if world.is_root else None)
    with world.agreeing_on_input():
        try:
            if not world.is_root:
                store = distributed.TCPStore(address, port, world.size, timeout=_START_UP)
        except RuntimeError as error:
            raise InputError(
                f"--collectives nccl: can't reach rank 0 at {address}:{port}. Use --collectives mpi."
            ) from error
    backend = "gloo" if device == "cpu" else "nccl"
    distributed.init_process_group(
        backend, store=store, rank=world.rank, world_size=world.size, timeout=_FOR_EVER
    )
    # Destroying the group is a collective, so a rank that fails alone must go straight on to abort the job.
    try:
        yield TorchCollectives(world)
    except AgreedInputError:
        distributed.destroy_process_group()
        raise
    distributed.destroy_process_group()


def _serve(ranks: int, address: str) -> distributed.TCPStore:
    """A job on one host listens only there."""
    listener = socket.create_server((address if address == "localhost" else "", 0))
    port = listener.getsockname()[1]
    return distributed.TCPStore(
        address, port, ranks, True, _START_UP, wait_for_workers=False, master_listen_fd=listener.detach()
    )


def _check_usable(gpus: Sequence[str | None], device: str) -> None:
    if not distributed.is_available() or (device != "cpu" and not distributed.is_nccl_available()):
        raise InputError("--collectives nccl: this build of torch lacks it. Use --collectives mpi.")
    if distributed.is_initialized():
        raise InputError("--collectives nccl starts torch.distributed itself, and this program already has")
    if device != "cpu" and len(set(gpus)) < len(gpus):
        raise InputError(
            f"--collectives nccl needs a GPU for each rank, and {len(gpus)} ranks share {len(set(gpus))}. "
            "Use --collectives mpi."
        )
