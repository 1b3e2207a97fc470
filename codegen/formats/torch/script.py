"""A TorchScript module, scripted or traced, as a policy."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from codegen import limits
from codegen.errors import CodegenError
from codegen.formats import pickles
from codegen.formats.torch.archive import TO_ONNX, Archive, shape_of
from codegen.formats.torch.interpreter import Interpreter, Remembers, Script, untagged
from codegen.formats.tracing.ports import Ports
from codegen.formats.tracing.tape import Outcome, ShapeError, known
from codegen.formats.tracing.tracer import Tracer
from codegen.model import Policy, Pool, Select

_MOST_INPUTS_TRIED = 1024


def read_script(archive: Archive, output: str | None, inputs: int | None) -> Policy:
    script = Script(archive)
    if archive.has("traced_inputs.pkl") and (shapes := _traced_shapes(archive)):
        try:
            return _policy(script, [_one_row(shape, shapes[0][:1]) for shape in shapes], output)
        except ShapeError as error:  # a trace of a batch may hold that batch's size
            raise CodegenError(f"{error}; trace it with a batch of 1, or {TO_ONNX}") from None
    if inputs is not None:
        return _with_size(script, inputs, output)
    # A scripted file does not hold the observation's size, so it is the one that the layers accept.
    for size in _sizes(script):
        try:
            policy = _with_size(script, size, output)
        except ShapeError:
            continue
        # One that pools any number of neighbours fits again after one more of them.
        cuts = any(isinstance(leaf, Pool | Select) for leaf, _ in policy.actor.leaves())
        for other in range(size + 1, 2 * size + 1) if cuts else (size + 1, 2 * size):
            with suppress(ShapeError):
                _with_size(script, other, output)
                raise CodegenError(
                    "it takes observations of several sizes; show the right one with `example`"
                )
        return policy
    raise CodegenError(f"no flat observation was found that fits it; give an `example`, or {TO_ONNX}")


def _traced_shapes(archive: Archive) -> list[tuple[int, ...]]:
    with pickles.damage_refused():
        tensors = untagged(untagged(archive.unpickled("traced_inputs")).get("forward", []))
        return [shape_of(tensor) for tensor in tensors]


def _one_row(shape: tuple[int, ...], batch: tuple[int, ...]) -> tuple[int, ...]:
    """A recurrent layer's state has its batch second."""
    axis = int(len(shape) == 3 and shape[:1] != batch)
    return (*shape[:axis], 1, *shape[axis + 1 :]) if len(shape) > 1 else shape


def _sizes(script: Script) -> Iterator[int]:
    """The weights' widths are the likeliest. One value comes last, as it is broadcast to any size."""
    with suppress(CodegenError):
        _with_size(script, 1, None)  # which meets the weights
    widths = [tensor.shape[-1] for tensor in script.tensors.values() if tensor.ndim and tensor.shape[-1] > 1]
    yield from dict.fromkeys([*widths, *range(2, _MOST_INPUTS_TRIED + 1), 1])


def _with_size(script: Script, size: int, output: str | None) -> Policy:
    try:
        return _policy(script, [(1, size)], output)
    except ShapeError as error:
        with suppress(ShapeError):
            return _policy(script, [(size,)], output)
        raise error


def _policy(script: Script, shapes: Sequence[Sequence[int]], output: str | None) -> Policy:
    while True:
        tracer = Tracer()
        inputs = {f"input {index}": tracer.input(shape) for index, shape in enumerate(shapes)}
        interpreter = Interpreter(script, tracer)
        try:
            result = interpreter.forward(list(inputs.values()))
        except Remembers as found:
            script.remembered.append(found.stored)
            limits.require(len(script.remembered), limits.NESTING, "buffers of state")
            continue
        buffers = [
            (state, known(_outcome(interpreter.buffers[key]))) for key, state in interpreter.states.items()
        ]
        ports = Ports(tracer, inputs, _outputs(result), output, buffers)
        return replace(ports.policy(), sampled=interpreter.sampled)


def _outputs(result: Any) -> dict[str, Outcome]:
    """By key, or by position. An LSTM's two states may come as a pair."""
    if isinstance(result, dict):
        return {str(name): _outcome(each) for name, each in result.items()}
    parts = result if isinstance(result, list) else [result]
    flat = [each for part in parts for each in (part if isinstance(part, list) else [part])]
    return {str(index): _outcome(each) for index, each in enumerate(flat)}


def _outcome(value: Any) -> Outcome:
    is_tensor = isinstance(value, np.ndarray | CodegenError)
    return value if is_tensor else CodegenError("its action, or a state, is not a tensor")
