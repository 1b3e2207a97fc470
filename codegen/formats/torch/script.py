"""A TorchScript module, scripted or traced, as a policy."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from codegen import limits
from codegen.errors import CodegenError, quoted
from codegen.formats import pickles
from codegen.formats.fusion import fused_policy
from codegen.formats.source import Undecided
from codegen.formats.torch.archive import Archive, shape_of
from codegen.formats.torch.interpreter import Interpreter, Remembers, Script, untagged
from codegen.formats.tracing import ShapeError, Tensor, Tracer
from codegen.model import Policy

_MOST_INPUTS_TRIED = 1024


def read_script(archive: Archive, output: str | None, inputs: int | None) -> Policy:
    script = Script(archive)
    if archive.has("traced_inputs.pkl") and (shapes := _traced_shapes(archive)):
        with suppress(ShapeError):  # a trace of a batch may hold that batch's size
            return _policy(script, [(1, *shape[1:]) if len(shape) > 1 else shape for shape in shapes], output)
    if inputs is not None:
        return _with_size(script, inputs, output)
    # A scripted file does not hold the observation's size, so it is the one that the layers accept.
    for size in _sizes(script):
        try:
            policy = _with_size(script, size, output)
        except ShapeError:
            continue
        for other in (size + 1, 2 * size):
            with suppress(ShapeError):
                _with_size(script, other, output)
                raise CodegenError(
                    "it takes observations of several sizes; show the right one with `example`"
                )
        return policy
    raise CodegenError(
        "no flat observation was found that fits it; give an `example`, or save it with torch.jit.trace"
    )


def _traced_shapes(archive: Archive) -> list[tuple[int, ...]]:
    with pickles.damage_refused():
        tensors = untagged(untagged(archive.unpickled("traced_inputs")).get("forward", []))
        return [shape_of(tensor) for tensor in tensors]


def _sizes(script: Script) -> Iterator[int]:
    """The first attempt meets the weights, whose widths are the likeliest sizes."""
    yield 1
    widths = [tensor.shape[-1] for tensor in script.tensors.values() if tensor.ndim]
    yield from dict.fromkeys([*filter(None, widths), *range(2, _MOST_INPUTS_TRIED + 1)])


def _with_size(script: Script, size: int, output: str | None) -> Policy:
    try:
        return _policy(script, [(1, size)], output)
    except ShapeError as error:
        with suppress(ShapeError):
            return _policy(script, [(size,)], output)
        raise error


def _policy(script: Script, shapes: Sequence[Sequence[int]], output: str | None) -> Policy:
    while True:
        tracer = Tracer(shapes)
        interpreter = Interpreter(script, tracer)
        try:
            result = interpreter.forward(tracer.inputs)
        except Remembers as found:
            script.remembered.append(found.stored)
            limits.require(len(script.remembered), limits.NESTING, "buffers of state")
            continue
        action = _action(result, output)
        interpreter.memory.close([_tensor(buffer) for buffer in interpreter.buffers.values()])
        return replace(fused_policy([tracer.graph(action)]), sampled=interpreter.sampled)


def _action(result: Any, output: str | None) -> Tensor:
    if not isinstance(result, list | dict):
        if output is not None:
            raise CodegenError("it has only one output, so leave `output` out")
        return _tensor(result)
    named = result if isinstance(result, dict) else {str(index): each for index, each in enumerate(result)}
    if output in named or (output is None and len(named) == 1):
        return _tensor(named[next(iter(named)) if output is None else output])
    if mismatch := next((each for each in named.values() if isinstance(each, ShapeError)), None):
        raise mismatch
    shapes = {name: list(each.shape) for name, each in named.items() if isinstance(each, np.ndarray)}
    listed = ", ".join(f"{quoted(str(name))} {shapes.get(name, '')}".strip() for name in list(named)[:32])
    raise Undecided(
        f"it has several outputs; choose the action with `output=NAME`, from {listed}",
        [{"output": name} for name in shapes if output is None],
    )


def _tensor(value: Any) -> Tensor:
    if isinstance(value, CodegenError):
        raise value
    if not isinstance(value, np.ndarray):
        raise CodegenError("its action, or a state, is not a tensor")
    return value
