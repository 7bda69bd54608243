"""Replays a function of tensors as CUDA graphs, so that the host launches a few graphs and not each operation."""

import logging
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from dppo.device.waiting import SideStream
from dppo.plugins import explain

_CAPTURED_CALL, _CHECKED_CALL = 3, 4  # the first ones upload the constants
log = logging.getLogger(__name__)


def can_capture(device: torch.device) -> bool:
    return device.type == "cuda"


class Recorder:
    """Captures a call's operations. Work that torch can't capture, such as Warp's own graphs, cuts it into pieces."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.skips_other_work = False
        self._graph: Any = None
        self._launches: list[Callable[[], None]] = []

    def record(self, function: Callable[[], Any]) -> tuple[Any, list[Callable[[], None]]]:
        """Runs it. Returns its result, and the launches that compute that anew in the same tensors."""
        self._launches, self._pool, stream = [], torch.cuda.graph_pool_handle(), SideStream(self.device)
        stream.synchronize()
        try:
            with stream():
                self._begin()
                try:
                    return function(), self._launches
                finally:
                    if self._graph:
                        self._end()
        finally:
            stream.synchronize()  # also after an error, since the caller then restores the state

    def between_graphs(self, work: Callable[[], None]) -> None:
        """Calls `work` now, and at this point of each replay."""

        def launch() -> None:
            if not self.skips_other_work:
                work()

        if not self._graph:
            return launch()
        self._end()
        launch()
        self._launches.append(launch)
        self._begin()

    def _begin(self) -> None:
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(pool=self._pool, capture_error_mode="thread_local")
        self._graph = graph

    def _end(self) -> None:
        graph, self._graph = self._graph, None
        with warnings.catch_warnings(action="ignore"):  # of a graph that is empty
            graph.capture_end()
        graph.replay()  # capturing runs nothing
        self._launches.append(graph.replay)


class Owner(Protocol):
    def all_tensors(self) -> Sequence[Tensor]:
        """All that its functions change."""

    def after_loading(self) -> None:
        """Renews what follows from those."""

    def make_all_due(self) -> None:
        """Changes those so that all that happens only now and then happens in the next call."""


class Graphed:
    """A function that changes its owner's tensors in place, and reads nothing from the device.

    The graphs take over only after they have matched the function on two calls. Their results are overwritten by
    the next call.
    """

    def __init__(self, function: Callable[..., Any], owner: Owner, recorder: Recorder, repeats: bool) -> None:
        """`repeats` says whether the work between the graphs gives the same bits each time. If not, checks skip it."""
        self.function, self.owner, self.recorder, self.repeats = function, owner, recorder, repeats
        self.calls, self.has_failed = 0, False
        self._inputs: list[Tensor] = []

    @property
    def is_replayed(self) -> bool:
        return self.calls >= _CHECKED_CALL and not self.has_failed

    def __call__(self, *inputs: Tensor) -> Any:
        if self.has_failed:
            return self.function(*inputs)
        self._inputs = self._inputs or [torch.empty_like(tensor) for tensor in inputs]
        _overwrite(self._inputs, inputs)
        if self.is_replayed:
            return self._replay()
        self.calls += 1
        if self.calls < _CAPTURED_CALL:
            return self.function(*inputs)
        for mask in (tensor for tensor in self._inputs if tensor.dtype is torch.bool):
            mask.fill_(True)  # a write to no env would always match
        try:
            replayed = self._try(self._capture if self.calls == _CAPTURED_CALL else self._replay)
        except Exception as error:
            self._give_up(f"capturing them raised {explain(error)}")
        else:
            if not all(map(_are_equal, replayed, self._try(lambda: self.function(*self._inputs)))):
                self._give_up(
                    "a replay gave other results, as it does if a term keeps state outside sim.remember"
                )
        return self.function(*inputs)

    def _try(self, call: Callable[[], Any]) -> list[Tensor]:
        """What a call gives and leaves when everything is due. The state is then put back."""
        before = self._outcome(())
        self.owner.make_all_due()
        self.recorder.skips_other_work = not self.repeats
        try:
            return self._outcome(call())
        finally:
            self.recorder.skips_other_work = False
            _overwrite(self.owner.all_tensors(), before)
            self.owner.after_loading()

    def _capture(self) -> Any:
        self._result, self._launches = self.recorder.record(lambda: self.function(*self._inputs))
        return self._result

    def _replay(self) -> Any:
        for launch in self._launches:
            launch()
        return self._result

    def _outcome(self, result: Any) -> list[Tensor]:
        return [
            tensor.clone()
            for tensor in (*self.owner.all_tensors(), *tree_leaves(result))
            if isinstance(tensor, Tensor)
        ]

    def _give_up(self, reason: str) -> None:
        self.has_failed = True
        log.warning("the task's terms run without CUDA graphs, which is slower, because %s", reason)


def _overwrite(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


def _are_equal(one: Tensor, other: Tensor) -> bool:
    return bool(((one == other) | (one.isnan() & other.isnan())).all())
