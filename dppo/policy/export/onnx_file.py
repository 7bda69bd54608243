"""Traces a policy's step into a checked ONNX model."""

import contextlib
import io
import json
import logging
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import torch
from onnxscript import opset18

from dppo.errors import InputError
from dppo.plugins import Reference
from dppo.policy.export import ports
from dppo.policy.export.graph import PolicyStep
from dppo.policy.export.samples import Trials
from dppo.policy.export.verification import verify
from dppo.policy.policy import Policy
from dppo.version import VERSION

OPSET = opset18.version
_IR_VERSION = 8  # all that the opset needs; older runtimes refuse a later one
_PRODUCER = "dppo"


class Graph(NamedTuple):
    data: bytes
    inputs: list[str]
    outputs: list[str]
    """Each as `name float32[batch, 3]`."""
    verified_actions: int


def encode(policy: Policy, greedy: bool) -> Graph:
    step = PolicyStep(policy, greedy)
    try:
        model = _trace(step, policy)
        _label(model, policy, greedy)
        verified = verify(model.SerializeToString(), step, policy)
        if not greedy:
            _draw_within(model.graph, step.uniform_size)
        onnx.checker.check_model(model)
        data = model.SerializeToString()
    except Exception as error:
        if not policy.config.encoder:
            raise
        raise InputError(
            f"the encoder {policy.config.encoder} can't be turned into ONNX ({_root_cause(error)}). Its forward "
            "must use torch's operations only, and must not branch on the values of its inputs."
        ) from error
    return Graph(data, [*map(_describe, model.graph.input)], [*map(_describe, model.graph.output)], verified)


def is_export(file: Path) -> bool:
    try:
        return bool(onnx.load_model_from_string(file.read_bytes()).producer_name == _PRODUCER)
    except Exception:  # protobuf has errors of its own
        return False


def _trace(step: PolicyStep, policy: Policy) -> onnx.ModelProto:
    trials, count = Trials(policy, seed=0), 5
    example = trials.as_inputs(trials.draw(count))
    example |= step.draw_uniform(trials.rng, count) | step.blank_state(count)
    given = [torch.from_numpy(example[name]) for name in step.input_names]
    batch = torch.export.Dim("batch")
    with _hushed(), torch.no_grad():
        # Only the strict tracer keeps `len(tensor)` symbolic.
        shapes = [{0: batch} for _ in given]
        traced = torch.export.export(step, (given,), dynamic_shapes=(shapes,), strict=True)
        program = torch.onnx.export(
            traced,
            dynamo=True,
            input_names=step.input_names,
            output_names=step.output_names,
            opset_version=OPSET,
            custom_translation_table={torch.ops.aten.column_stack.default: _column_stack},
            verbose=False,
        )
    assert program
    return program.model_proto


def _column_stack(tensors: Sequence[Any]) -> Any:
    """The exporter's own translation fails on columns of unlike types, such as those of options."""
    op: Any = opset18
    kind = next((tensor.dtype for tensor in tensors if tensor.dtype.is_floating_point()), tensors[0].dtype)
    columns = [tensor if len(tensor.shape) > 1 else op.Unsqueeze(tensor, [1]) for tensor in tensors]
    return op.Concat(*(op.Cast(column, to=kind) for column in columns), axis=1)


def _draw_within(graph: Any, size: int) -> None:
    """Puts the runtime's own random numbers in the place of their input."""
    graph.input.remove(next(port for port in graph.input if port.name == ports.UNIFORM))
    node, name = onnx.helper.make_node, ports.UNIFORM
    nodes = [
        node("Shape", [graph.input[0].name], [f"{name}_rows"], end=1),
        node("Constant", [], [f"{name}_columns"], value_ints=[size]),
        node("Concat", [f"{name}_rows", f"{name}_columns"], [f"{name}_shape"], axis=0),
        node("ConstantOfShape", [f"{name}_shape"], [f"{name}_zeros"]),
        node("RandomUniformLike", [f"{name}_zeros"], [name]),
    ]
    for place, drawing in enumerate(nodes):
        graph.node.insert(place, drawing)


def _label(model: onnx.ModelProto, policy: Policy, greedy: bool) -> None:
    """The tracer's notes go, since they hold source paths of this machine."""
    graph: Any = model.graph
    values = *graph.input, *graph.output, *graph.value_info, *graph.initializer
    for part in (model, graph, *graph.node, *values):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    graph.ClearField("value_info")
    for port in (*graph.input, *graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = "batch"
    model.ir_version = _IR_VERSION
    model.producer_name, model.producer_version = _PRODUCER, VERSION
    model.doc_string = (
        f"A {'greedy' if greedy else 'sampling'} policy: raw observations in, the env's actions out. "
        "If there is a state, pass zeros at an episode's first step and next_state after that."
    )
    notes = {
        "env": policy.body or Reference.parse(policy.config.env).name,
        "steps": str(policy.steps),
        "observation_space": str(policy.observation_space),
        "action_space": str(policy.action_space),
    }
    if agents := policy.interface.agents:
        notes["agents"] = json.dumps(agents)
    if policy.robot:
        notes["robot"] = json.dumps(policy.robot)
    key = policy.interface.mask_key
    onnx.helper.set_model_props(model, notes | ({"action_mask_key": key} if key else {}))


def _describe(port: Any) -> str:
    kind = port.type.tensor_type
    shape = ", ".join(axis.dim_param or str(axis.dim_value) for axis in kind.shape.dim)
    return f"{port.name} {onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)}[{shape}]"


def _root_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"


@contextlib.contextmanager
def _hushed() -> Iterator[None]:
    """The exporter's remarks are about torch's internals, and its failures come as exceptions."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)
