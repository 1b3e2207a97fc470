"""The file: its nodes, its tensors, and which inputs and outputs are the policy's."""

import math
import re
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import permutations, product
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from codegen import limits
from codegen.errors import CodegenError, at, quoted
from codegen.formats.source import Undecided

Array = NDArray[Any]

RECURRENT = ("GRU", "LSTM")
NOISE = ("RandomNormal", "RandomNormalLike")
# These only move their first input's values, or Concat all of its inputs'.
MOVES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand")
CUTS = ("Slice", "Split", "Gather", "Concat")

_GATING = ("Add", "Sub", "Mul", "Tanh", "Sigmoid", *MOVES, *CUTS)
_DIRECTIONS = re.compile(r"^(next|new|out|in)_|_?(next|new|out|in)$")
_OLDEST_OPSET = 7  # before it, broadcasting had other rules


class File:
    def __init__(self, content: bytes, folder: Path) -> None:
        try:
            model = onnx.load_model_from_string(content)
        except DecodeError:
            raise CodegenError("this ONNX file is cut short or damaged; copy it again") from None
        versions = [opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx")]
        if not versions or not model.graph.output:
            raise CodegenError("this ONNX file is cut short or damaged; copy it again")
        self.opset, newest = versions[0], onnx.defs.onnx_opset_version()
        if not _OLDEST_OPSET <= self.opset <= newest:
            raise CodegenError(
                f"it has opset {self.opset}; export it with one from {_OLDEST_OPSET} to {newest}"
            )
        limits.require(len(model.graph.node) + len(model.graph.initializer), limits.FILE_ENTRIES, "entries")
        self.nodes = list(model.graph.node)
        self.initializers = {tensor.name: tensor for tensor in model.graph.initializer}
        self.inputs: dict[str, onnx.ValueInfoProto] = {
            value.name: value for value in model.graph.input if value.name not in self.initializers
        }
        self.outputs: list[str] = [value.name for value in model.graph.output]
        self._stated_shapes = {value.name: _stated_shape(value) for value in model.graph.output}
        self.has_data_file = False
        self._folder, self._values = folder, 0
        self._producers = {name: node for node in _with_branches(self.nodes) for name in node.output if name}

    def action(self, wanted: str | None) -> str:
        """The output that the user chose, or the only one that is no recurrent state."""
        limits.require(len(self.outputs), limits.LAYERS, "outputs")
        ports = {name: self._recurrent_ports(name) for name in self.outputs}
        offered = [name for name in ports if not ports[name] and name not in self.cell_states.values()]
        offered = offered or [name for name in ports if ports[name] == {0}] or self.outputs
        choices = [name for name in offered if self._sources(name) & self.inputs.keys()] or offered
        if wanted in offered or (wanted is None and len(choices) == 1):
            return choices[0] if wanted is None else wanted
        if wanted in self.outputs and ports[wanted] == {0}:
            return wanted
        problem = "it has several outputs" if wanted is None else f"it has no output {quoted(wanted)}"
        if wanted in self.outputs:
            problem = f"{quoted(str(wanted))} is a recurrent state"
        listed = ", ".join(quoted(name) + self._stated_shapes[name] for name in choices)
        answers = [{"output": name} for name in choices if wanted is None]
        raise Undecided(f"{problem}; choose the action with `output=NAME`, from {listed}", answers)

    def observations(self, action: str) -> list[str]:
        """The inputs that reach the action other than as a recurrent state, in the file's order."""
        states = [output for output in self.cell_states.values() if self._feeds(output, action)]
        seen = self._sources(action).union(*map(self._sources, states))
        found = [name for name in self.inputs if name in seen and name not in self.cell_states]
        if not found:
            raise CodegenError(
                f"the output {quoted(action)} depends on no input; choose another with `output`"
            )
        for name, output in product(found if len(found) > 1 else [], self.outputs):
            if _DIRECTIONS.sub("", name) == _DIRECTIONS.sub("", output) and output != action:
                raise CodegenError(
                    f"{quoted(name)} and {quoted(output)} look like a recurrent state, but not a GRU's or an"
                    " LSTM's, which alone are supported; if the input is an observation, leave the output out"
                )
        return found

    def has_noise(self, action: str) -> bool:
        return any(node.op_type in NOISE for node in self._makers(self._sources(action)))

    @cached_property
    def cell_states(self) -> dict[str, str]:
        """For each input that is the state of a GRUCell or an LSTMCell, the output that holds its next value.

        Such an output carries its input over through a gate, and another output is computed from it.
        An LSTM's hidden state follows from its cell, and lies on the same side of it among the inputs.
        """
        limits.require(len(self.inputs) + len(self.outputs), limits.LAYERS, "inputs and outputs")
        inputs, pairs = list(self.inputs), {}
        fed = [name for name in self.outputs if any(self._feeds(name, other) for other in self.outputs)]
        gated = {name: self._sources(name, lambda node: node.op_type in _GATING) for name in fed}
        for output, sources in gated.items():
            carried = [name for name in inputs if name in sources and self._fits(name, output)]
            if len(carried) == 1 and any(node.op_type == "Sigmoid" for node in self._makers(sources)):
                pairs[output] = carried[0]
        for hidden, cell in permutations(list(pairs), 2):
            if pairs[hidden] == pairs[cell] and self._feeds(cell, hidden):
                beside = inputs.index(pairs[cell]) + self.outputs.index(hidden) - self.outputs.index(cell)
                if not 0 <= beside < len(inputs) or not self._fits(inputs[beside], hidden):
                    raise CodegenError(
                        "give an LSTM cell's two states in the same order as inputs and as outputs"
                    )
                pairs[hidden] = inputs[beside]
        return {name: output for output, name in pairs.items()}

    def _fits(self, name: str, output: str) -> bool:
        """Exporters leave some of an output's sizes open."""
        shapes = _stated_shape(self.inputs[name]), self._stated_shapes[output]
        return all(
            a == b or "n" in (a, b)
            for a, b in zip(*(re.findall(r"\w+", s)[::-1] for s in shapes), strict=False)
        )

    def _feeds(self, output: str, other: str) -> bool:
        """Whether `other` is computed from values that `output` holds."""
        held = self._sources(output, lambda node: node.op_type in (*MOVES, *CUTS))
        computed = {n for n in held if n in self._producers and self._producers[n].op_type != "Constant"}
        return output != other and bool(computed & self._sources(other))

    def _makers(self, names: Iterable[str]) -> list[NodeProto]:
        return [self._producers[name] for name in names if name in self._producers]

    def _sources(self, name: str, through: Callable[[NodeProto], bool] = lambda _: True) -> set[str]:
        """The tensors whose values it comes from, other than through a recurrent node's state."""
        seen, pending = set(), [name]
        while pending:
            if (name := pending.pop()) not in seen:
                seen.add(name)
                node = self._producers.get(name)
                if node and node.op_type not in ("Shape", "Size") and through(node):
                    pending += node.input[:1] if node.op_type in (*RECURRENT, *MOVES) else node.input
        return seen

    def shape(self, name: str) -> tuple[int, ...]:
        """An input's shape, with 1 for each dynamic size."""
        tensor = self.inputs[name].type.tensor_type
        with at(f"the input {quoted(name)}"):
            if tensor.elem_type not in (TensorProto.FLOAT, TensorProto.DOUBLE):
                raise CodegenError("it is neither float32 nor float64; export the model in float32")
            if not tensor.shape.dim or tensor.shape.dim[-1].dim_value < 1:
                raise CodegenError("its last dimension has no fixed size; make only the batch dynamic")
            limits.require(len(tensor.shape.dim), 8, "dimensions")
            shape = tuple(max(size.dim_value, 1) for size in tensor.shape.dim)
            limits.require(math.prod(shape), limits.FILE_VALUES, "values")
        return shape

    def batch(self, observations: list[str]) -> int:
        """The first dimension or, in PyTorch's [1 step, batch, values], the second, as in the states."""
        shape = self.shape(observations[0])
        others = (
            value.type.tensor_type.shape.dim
            for name, value in self.inputs.items()
            if name not in observations
        )
        if (
            len(shape) == 3
            and shape[0] == 1
            and any(len(d) == 3 and d[1].dim_value == shape[1] for d in others)
        ):
            return shape[1]
        return shape[0] if len(shape) > 1 else 1

    def array(self, tensor: TensorProto) -> Array:
        with at(f"the tensor {quoted(tensor.name)}"):
            limits.require(len(tensor.dims), 8, "dimensions")
            self._values += abs(math.prod(tensor.dims))
            limits.require(self._values, limits.FILE_VALUES, "values in one file")
            try:
                if tensor.data_location == TensorProto.EXTERNAL:
                    data = self._external(tensor)
                    tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
                values = numpy_helper.to_array(tensor)
            except ValueError, TypeError, KeyError, OverflowError:
                raise CodegenError("its data is cut short or damaged; export it again") from None
            if values.dtype.kind not in "fiub":
                raise CodegenError(f"it holds {values.dtype}; export the model in float32")
        return widened(values)

    def _external(self, tensor: TensorProto) -> bytes:
        where = {entry.key: entry.value for entry in tensor.external_data}
        folder, location = self._folder.resolve(), where["location"]
        size: int = math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        if size < 0 or int(where.get("length", size)) != size:
            raise ValueError
        try:
            path = (folder / location).resolve()
            if not path.is_relative_to(folder):
                raise CodegenError(f"its data is in {quoted(location)}, outside the model's folder")
            if not path.is_file():
                raise CodegenError(
                    f"its data is in {quoted(location)}, which is missing; copy it beside the model"
                )
            self.has_data_file = True
            with path.open("rb") as stream:
                stream.seek(int(where.get("offset", 0)))
                data: bytes = stream.read(size)
                return data
        except (OSError, RuntimeError) as error:
            raise CodegenError(f"cannot read {quoted(location)}: {error}") from None

    def _recurrent_ports(self, output: str) -> set[int]:
        """Which outputs of recurrent nodes this one consists of; none if it holds anything else."""
        ports, seen, pending = set(), set(), [output]
        while pending:
            if (name := pending.pop()) in seen:
                continue
            seen.add(name)
            node = self._producers.get(name)
            if node is None or node.op_type not in (*RECURRENT, *MOVES, *CUTS):
                return set()
            if node.op_type in RECURRENT:
                ports.add(list(node.output).index(name))
            else:
                pending += node.input if node.op_type == "Concat" else node.input[:1]
        return ports


def widened(values: Array) -> Array:
    """All maths is done in float64, so that the example carries no rounding of its own."""
    with np.errstate(invalid="ignore"):
        return values.astype(np.float64, copy=False) if values.dtype.kind == "f" else values


def _stated_shape(value: onnx.ValueInfoProto) -> str:
    sizes = [str(size.dim_value or "n") for size in value.type.tensor_type.shape.dim[:8]]
    return f" [{', '.join(sizes)}]" if sizes else ""


def described(node: NodeProto) -> str:
    name = node.name or next(iter(node.output), "")
    return f"node {quoted(name)} ({quoted(node.op_type)[1:-1]})"


def attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def branch(node: NodeProto, taken: bool) -> list[NodeProto]:
    """The nodes that stand for an If. PyTorch writes one to squeeze a dynamic dimension."""
    name = "then_branch" if taken else "else_branch"
    graph = next((attribute.g for attribute in node.attribute if attribute.name == name), onnx.GraphProto())
    results = zip(graph.output, node.output, strict=False)
    return [*graph.node, *(NodeProto(op_type="Identity", input=[a.name], output=[b]) for a, b in results)]


def _with_branches(nodes: Iterable[NodeProto]) -> Iterable[NodeProto]:
    for node in nodes:
        yield from _with_branches(branch(node, True)) if node.op_type == "If" else [node]
