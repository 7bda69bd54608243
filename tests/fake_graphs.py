"""A stand-in for CUDA graphs, on CPU tensors. As in a real one, a replay runs no Python, and only repeats each
operation on the tensors that it had. Capturing changes no tensor that was there before, and must not read one.
"""

import contextlib
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dppo.device import graphs


class FakeGraph(TorchDispatchMode):
    replays = 0

    def capture_begin(self, pool, capture_error_mode):
        self.calls, self.overwritten = [], []
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)
        for tensor, before in reversed(self.overwritten):
            tensor.copy_(before)

    def replay(self):
        FakeGraph.replays += 1
        for function, args, kwargs, results in self.calls:
            for result, new in zip(results, tree_leaves(function(*args, **kwargs)), strict=False):
                result.copy_(new)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(function.tags):
            is_gather = function is torch.ops.aten.index.Tensor and all(
                index is None or index.dtype is torch.int64 for index in args[1]
            )
            if not is_gather:
                raise RuntimeError(f"{function} is not permitted when stream is capturing")
        if function.is_view or function is torch.ops.aten._unsafe_view.default:
            return function(*args, **kwargs)
        if function._schema.is_mutable:
            self.calls.append((function, args, kwargs, []))
            self.overwritten.append((target := kwargs.get("out", args[0]), target.clone()))
            return function(*args, **kwargs)
        result = function(*args, **kwargs)
        self.calls.append((function, args, kwargs, tree_leaves(result)))
        return result


@contextlib.contextmanager
def fake_graphs():
    with (
        mock.patch.multiple(torch.cuda, CUDAGraph=FakeGraph, graph_pool_handle=lambda: None),
        mock.patch.object(graphs, "can_capture", lambda device: True),
    ):
        yield
