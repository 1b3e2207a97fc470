"""Runs the graph once. Constants are folded, and whatever depends on an input is traced."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto, TensorProto

from codegen import limits
from codegen.errors import CodegenError, at, quoted
from codegen.formats.onnx import operators
from codegen.formats.onnx.batch import MIXES_ROWS, Batch
from codegen.formats.onnx.evaluator import Operation
from codegen.formats.onnx.file import File, attributes, branch, described
from codegen.formats.onnx.operators import BROADCASTING, MOVES, RECURRENT, SUPPORTED
from codegen.formats.tracing.tape import Outcome, ShapeError, Tensor, constant, is_traced, known
from codegen.formats.tracing.tracer import Tracer
from codegen.formats.tracing.windows import Shape

_NOISE = ("RandomNormal", "RandomNormalLike")
_FAULTS = ("IsNaN", "IsInf")  # the generated step refuses such values itself
_OF_SHAPES = ("Shape", "Size", *_NOISE, *_FAULTS)
_COSTLY = ("Conv", "MaxPool", "AveragePool", *RECURRENT)
_OF_CONSTANTS = (
    *_OF_SHAPES,
    *(name for name in SUPPORTED if name not in _COSTLY),
    *("Constant", "ConstantOfShape", "Range", "Equal", "Greater", "Less", "Not", "And", "Mod", "ReduceProd"),
)


class Trace:
    def __init__(self, file: File) -> None:
        self.file, self.tracer, self.batch = file, Tracer(), Batch.of(file)
        self.values: dict[str, Outcome] = {}
        self.inputs: dict[str, Tensor] = {}  # one row of each
        self.operations: list[Operation] = []  # those whose results depend on an input, in order
        self.noisy: set[str] = set()  # the tensors that noise would have reached
        self._nodes = self._elements = 0
        self._run(file.nodes)

    def value(self, name: str) -> Tensor:
        if name not in self.values:
            if name in self.file.initializers:
                self.values[name] = self.file.array(self.file.initializers[name])
            elif name in self.file.inputs:
                with at(f"the input {quoted(name)}"):
                    shape = self.file.shape(name)
                    self.inputs[name] = self.tracer.input(self.batch.row_shape(shape))
                self.values[name] = self.batch.repeated(self.inputs[name], shape)
            else:
                raise CodegenError(f"nothing gives the tensor {quoted(name)}; the file is damaged")
        return known(self.values[name])

    def output(self, name: str) -> Outcome:
        try:
            return self.batch.row(self.value(name))
        except CodegenError as refusal:
            return refusal

    def _run(self, nodes: Iterable[NodeProto]) -> None:
        for node in nodes:
            self._nodes += 1
            limits.require(self._nodes, limits.FILE_ENTRIES, "entries")
            names = [name for name in node.output if name]
            if node.op_type in _NOISE or (node.op_type != "Shape" and self.noisy.intersection(node.input)):
                self.noisy.update(names)
            try:
                if (zeros := self._absorbing(node)) is not None:
                    self.values.update(dict.fromkeys(names, zeros))
                    continue
                arguments = [self.value(name) if name else None for name in node.input]
                if node.op_type == "If" and arguments and not is_traced(arguments[0]):
                    self._run(branch(node, bool(np.all(arguments[0]))))
                    continue
                with self.tracer.at(described(node)):
                    self.values.update(zip(names, self._results(node, arguments), strict=False))
            except CodegenError as refusal:
                self.values.update(dict.fromkeys(names, refusal))
            limits.require(self._elements, limits.GRAPH_VALUES, "values in the graph's tensors")

    def _absorbing(self, node: NodeProto) -> Tensor | None:
        """Noise that is zero, or a fault that is absent, decides a result whatever else it meets."""
        given = [self.values.get(name) for name in node.input]
        if node.op_type in ("Mul", "And") and any(isinstance(each, CodegenError) for each in given):
            return next((x for x in given if isinstance(x, np.ndarray) and x.ndim and not x.any()), None)
        return None

    def _results(self, node: NodeProto, arguments: list[Any]) -> Sequence[Tensor]:
        operator = node.op_type
        read = arguments[:1] if operator == "CastLike" else [] if operator in _OF_SHAPES else arguments
        depends = any(map(is_traced, read))
        if node.domain not in ("", "ai.onnx") or operator not in (SUPPORTED if depends else _OF_CONSTANTS):
            raise CodegenError("this operator is not supported")
        if operator == "Constant":
            return [self._constant(node)]
        if any(map(_holds_more, node.attribute)):
            raise CodegenError("it has an attribute that holds a graph or points to a file")
        moved = arguments[MOVES.get(operator, slice(None))]
        if sum(map(is_traced, arguments)) > sum(map(is_traced, moved)):
            raise CodegenError("its indices or its condition depend on an input, and must be constant")
        operation = Operation(node, self.file.opset)
        blanks = [np.broadcast_to(0.0, x.shape) if is_traced(x) else x for x in arguments]
        shapes = operation.output_shapes(blanks)
        self._elements += sum(map(math.prod, shapes)) + sum(x.size for x in blanks if x is not None)
        if operator in _NOISE:
            return [np.zeros(shapes[0])]
        if not depends:
            return operation.run(blanks)
        operators.check_attributes(operator, attributes(node))
        if operator in MOVES:
            arguments[MOVES[operator]] = [x.astype(complex, copy=False) for x in moved]
            results = operation.run(arguments)
        else:
            results = self._computed(node, arguments, shapes)
        if any(map(is_traced, results)):
            self.operations.append(operation)
        return [x if is_traced(x) else constant(x) for x in results]

    def _computed(self, node: NodeProto, arguments: list[Any], shapes: list[Shape]) -> list[Tensor]:
        operator, given, batch = node.op_type, attributes(node), self.batch
        joins_axes = operator.endswith("Softmax") and self.file.opset < 13
        if joins_axes and given.get("axis", 1) not in (-1, arguments[0].ndim - 1):
            raise CodegenError(
                "before opset 13 it joins axes, which is not supported; export with a later one"
            )
        rows = batch.rows(arguments) if operator in BROADCASTING else [*map(batch.row, arguments)]
        try:
            if operator in RECURRENT:
                ports = operators.recurrent(self.tracer, operator, given, rows)
                results = list(compress(ports, node.output))
            elif len(shapes) > 1:
                raise CodegenError("only its first output is supported; export the model in eval mode")
            else:
                results = [operators.result(self.tracer, operator, given, rows, shapes[0])]
        except ShapeError as error:
            raise CodegenError(MIXES_ROWS if batch.size > 1 else str(error)) from None
        except (ValueError, IndexError, TypeError, AttributeError) as error:
            raise CodegenError(f"it is not valid ONNX: {quoted(str(error))}") from None
        return [batch.repeated(x, shape) for x, shape in zip(results, shapes, strict=True)]

    def _constant(self, node: NodeProto) -> Tensor:
        match list(attributes(node).items()):
            case [("value", TensorProto() as tensor)]:
                return self.file.array(tensor)
            case [("value_float" | "value_floats" | "value_int" | "value_ints" as name, numbers)]:
                with suppress(ValueError, TypeError):
                    return np.array(numbers, np.float64 if "float" in name else np.int64)
        raise CodegenError("only plain numbers are supported")


def _holds_more(attribute: AttributeProto) -> bool:
    return attribute.t.data_location == TensorProto.EXTERNAL or attribute.HasField("g")
