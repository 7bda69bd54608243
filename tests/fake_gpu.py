"""A stand-in for a GPU. Tensors stay on the CPU, and those that were sent to `cuda` follow CUDA's rules.

It finds tensors on the wrong device, and counts what would cross between host and GPU. It says nothing of speed, or
of how a real GPU rounds.
"""

import contextlib
import sys
from collections import Counter
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

GPU = torch.device("cuda:0")
READ, BLOCKING_UPLOAD, UPLOAD = "read", "blocking upload", "upload"
_READING = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "equal", "allclose"}
_READING |= {"nonzero", "masked_select", "unique", "bincount"}
_ACROSS_DEVICES = {"__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as", "__deepcopy__"}
_NEVER_WITH_HOST_SCALARS = {"stack", "cat", "linear", "matmul"}


def _marked(tensor, mark):
    return isinstance(tensor, torch.Tensor) and getattr(tensor.untyped_storage(), mark, False)


def is_on_gpu(tensor):
    return _marked(tensor, "is_on_fake_gpu")


def _tensors_in(value):
    if isinstance(value, torch.Tensor):
        return [value]
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return [tensor for item in items for tensor in _tensors_in(item)]


def moved_to_gpu(values):
    for tensor in _tensors_in(values):
        tensor.untyped_storage().is_on_fake_gpu = True
    return values


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.is_on_gpu = torch.device(device).type == "cuda"
        return generator

    def __init__(self, device="cpu"):
        pass

    @property
    def device(self):
        return GPU if self.is_on_gpu else torch.device("cpu")


class FakeGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.counts, self.places = Counter(), Counter()
        self.current_device, self.default_generator = 0, _Generator(GPU)

    def __enter__(self):
        event = SimpleNamespace(query=lambda: True)
        stream = SimpleNamespace(record_event=lambda: event)
        self.patches = contextlib.ExitStack()
        self.patches.enter_context(mock.patch.object(torch, "Generator", _Generator))
        cuda = {
            "device_count": lambda: 1,
            "init": lambda: None,
            "default_generators": [self.default_generator],
            "current_device": lambda: self.current_device,
            "set_device": lambda device: setattr(self, "current_device", device),
            "get_device_name": lambda device: "fake",
            "get_device_properties": lambda device: SimpleNamespace(name="fake", uuid="0"),
            "current_stream": lambda device: stream,
            "Stream": lambda device: stream,
            "stream": contextlib.nullcontext,
            "synchronize": lambda device=None: self._note(READ),
        }
        self.patches.enter_context(mock.patch.multiple(torch.cuda, **cuda))
        return super().__enter__()

    def __exit__(self, *error):
        self.patches.close()
        return super().__exit__(*error)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            answers = {"device": GPU, "is_cpu": False, "is_cuda": True}
            attribute = getattr(function.__self__, "__name__", "")
            return answers[attribute] if attribute in answers and is_on_gpu(args[0]) else function(*args)
        if name in ("_parse_to", "device", "untyped_storage"):
            return function(*args, **kwargs)
        if name in ("to", "cpu", "cuda"):
            return self._move(name, args, kwargs)
        if name == "copy_":
            self._note_transfer(args[1], is_on_gpu(args[0]), kwargs.get("non_blocking"))
            return function(*args, **kwargs)
        is_pinned = kwargs.pop("pin_memory", False)
        makes_gpu_tensors = self._check(name, args, kwargs)
        result = function(*args, **kwargs)
        if is_pinned:
            result.untyped_storage().is_fake_pinned = True
        return moved_to_gpu(result) if makes_gpu_tensors else result

    def _move(self, name, args, kwargs):
        tensor, copies = args[0], kwargs.pop("copy", False)
        wants_gpu, dtype, non_blocking, layout = name == "cuda", None, False, None
        if name == "to":
            device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args[1:], **kwargs)
            like = args[1] if args[1:] and isinstance(args[1], torch.Tensor) else tensor
            wants_gpu = is_on_gpu(like) if device is None or like is not tensor else device.type == "cuda"
        self._note_transfer(tensor, wants_gpu, non_blocking)
        copies |= wants_gpu != is_on_gpu(tensor)
        result = tensor.to(dtype or tensor.dtype, copy=copies, memory_format=layout or torch.preserve_format)
        return moved_to_gpu(result) if wants_gpu else result

    def _check(self, name, args, kwargs):
        """Raises where CUDA would, and returns whether the results are on the GPU."""
        tensors = _tensors_in((args, kwargs))
        uses_gpu = any(map(is_on_gpu, tensors))
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type != "meta":
            wants_gpu, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", "cpu"
            if name in ("tensor", "as_tensor", "asarray") and not is_on_gpu(args[0]) and wants_gpu:
                self._note(BLOCKING_UPLOAD)
            if name.startswith("rand"):
                generator = kwargs["generator"] = kwargs.get("generator") or (
                    self.default_generator if wants_gpu else None
                )
                if getattr(generator, "is_on_gpu", False) != wants_gpu:
                    raise RuntimeError(f"{name}: the generator is on another device")
            return wants_gpu
        if not uses_gpu:
            return False
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in _READING:
            self._note(READ)
        elif name == "new_tensor":
            self._note(BLOCKING_UPLOAD)
        elif name in ("__getitem__", "__setitem__"):
            return self._check_indexing(*args)
        elif name not in _ACROSS_DEVICES:
            written = tensors[0] if name.endswith("_") and not name.startswith("_") else kwargs.get("out")
            on_host = [own for own in tensors if not is_on_gpu(own)]
            is_mixed = any(own.ndim or own is written or name in _NEVER_WITH_HOST_SCALARS for own in on_host)
            if is_mixed or any(isinstance(own, np.ndarray) for own in args):
                raise RuntimeError(
                    f"{name}: expected all tensors on the same device, and found cuda:0 and cpu"
                )
        return name != "__set__"

    def _check_indexing(self, tensor, index, *values):
        parts = [own for own in (index if isinstance(index, tuple) else [index]) if hasattr(own, "__len__")]
        if not is_on_gpu(tensor) and any(map(is_on_gpu, parts)):
            raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor")
        fills = values and not isinstance(values[0], torch.Tensor)
        for part in parts:
            if not is_on_gpu(part):
                self._note(BLOCKING_UPLOAD)
            elif not part.ndim or (part.dtype is torch.bool and not fills):
                self._note(READ)
        is_scatter = (
            values and not fills and any(getattr(part, "dtype", None) is torch.int64 for part in parts)
        )
        if is_scatter and is_on_gpu(tensor) and 1 < values[0].numel() != tensor[index].numel():
            raise RuntimeError("index_put: before torch 2.8, deterministic CUDA can't broadcast the values")
        if values and not fills and is_on_gpu(values[0]) != is_on_gpu(tensor):
            if parts and values[0].ndim:
                raise RuntimeError("index_put: expected all tensors on the same device")
            self._note_transfer(values[0], is_on_gpu(tensor), False)
        return is_on_gpu(tensor)

    def _note_transfer(self, source, to_gpu, non_blocking):
        if to_gpu != is_on_gpu(source) and source.numel():
            is_queued = non_blocking and _marked(source, "is_fake_pinned")
            self._note(READ if not to_gpu else UPLOAD if is_queued else BLOCKING_UPLOAD)

    def _note(self, kind):
        self.counts[kind] += 1
        frame = sys._getframe()
        while frame.f_back and ("/dppo/" not in (file := frame.f_code.co_filename) or "/device/" in file):
            frame = frame.f_back
        self.places[kind, f"{frame.f_code.co_filename.rpartition('/dppo/')[2]}:{frame.f_lineno}"] += 1
