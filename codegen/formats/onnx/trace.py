"""Runs the graph once. Constants are folded, and whatever depends on an input becomes a signal."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto, TensorProto

from codegen import limits
from codegen.errors import CodegenError, at, quoted
from codegen.formats.onnx.evaluator import Operation
from codegen.formats.onnx.file import (
    CUTS,
    MOVES,
    NOISE,
    RECURRENT,
    Array,
    File,
    attributes,
    branch,
    described,
)
from codegen.formats.onnx.operators import ELEMENTWISE
from codegen.formats.onnx.signals import Flow
from codegen.formats.onnx.symbolic import ALONG_AN_AXIS, REDUCTIONS, SymbolicInterpreter
from codegen.formats.windows import POOLS

Value = Array | Flow | CodegenError  # a refusal only counts if the action depends on it

_ON_SIGNALS = (
    *(*MOVES, *CUTS, *ELEMENTWISE, *RECURRENT, "Shape", "Size", "Cast", "CastLike"),
    *("Gemm", "MatMul", "BatchNormalization", "Conv", "Pad", *POOLS, *REDUCTIONS, *ALONG_AN_AXIS, *NOISE),
)
_ON_CONSTANTS = (
    *(*MOVES, *CUTS, *ELEMENTWISE, "Shape", "Size", "Cast", "CastLike"),
    *("Constant", "ConstantOfShape", "Equal", "Where", "Not", "Mod", "ReduceProd"),
    *("MatMul", "ReduceL2", *NOISE),
)


class Trace:
    def __init__(self, graph: File, observations: list[str]) -> None:
        self.graph = graph
        shapes = {name: graph.shape(name) for name in observations}
        self.interpreter = SymbolicInterpreter(shapes, graph.batch(observations))
        self.values: dict[str, Value] = {**self.interpreter.observations}
        self.values |= {
            name: self.interpreter.cell_state(name, graph.shape(name)) for name in graph.cell_states
        }
        self.operations: list[Operation] = []  # those that depend on an input, in order
        self._nodes = self._elements = 0
        self._run(graph.nodes)

    def value(self, name: str) -> Array | Flow:
        if name not in self.values:
            if name in self.graph.initializers:
                self.values[name] = self.graph.array(self.graph.initializers[name])
            elif name in self.graph.inputs:
                self.values[name] = self.interpreter.other_input(name, self.graph.shape(name))
            else:
                raise CodegenError(f"nothing gives the tensor {quoted(name)}; the file is damaged")
        if isinstance(value := self.values[name], CodegenError):
            raise value
        return value

    def _run(self, nodes: Iterable[NodeProto]) -> None:
        for node in nodes:
            self._nodes += 1
            limits.require(self._nodes, limits.FILE_ENTRIES, "entries")
            names = [name for name in node.output if name]
            try:
                arguments = [self.value(name) if name else None for name in node.input]
                if node.op_type == "If" and arguments and isinstance(condition := arguments[0], np.ndarray):
                    self._run(branch(node, bool(condition.all())))
                    continue
                with at(described(node)):
                    self.values.update(zip(names, self._results(node, arguments), strict=False))
            except CodegenError as refusal:
                self.values.update(dict.fromkeys(names, refusal))
            limits.require(self._elements, limits.GRAPH_VALUES, "values in the graph's tensors")

    def _results(self, node: NodeProto, arguments: Sequence[Array | Flow | None]) -> Sequence[Array | Flow]:
        flows = [argument for argument in arguments if isinstance(argument, Flow)]
        supported = _ON_SIGNALS if flows else _ON_CONSTANTS
        if node.domain not in ("", "ai.onnx") or node.op_type not in supported:
            raise CodegenError("this operator is not supported")
        if any(_holds_more(attribute) for attribute in node.attribute if node.op_type != "Constant"):
            raise CodegenError("it has an attribute that holds a graph or points to a file")
        if node.op_type == "Constant":
            return [self._constant(node)]
        operation = Operation(node, self.graph.opset)
        blanks = [np.broadcast_to(0.0, a.ids.shape) if isinstance(a, Flow) else a for a in arguments]
        shapes = operation.output_shapes(blanks)
        self._elements += sum(map(math.prod, shapes)) + sum(a.size for a in blanks if a is not None)
        if node.op_type in NOISE:
            return [np.zeros(shapes[0])]
        only_typed = node.op_type == "CastLike" and not isinstance(arguments[0], Flow)
        if not flows or only_typed or node.op_type in ("Shape", "Size"):
            return operation.run(blanks)
        results = self.interpreter.of(operation, attributes(node), arguments, shapes)
        if isinstance(results[0], Flow):
            self.operations.append(operation)
        return results

    def _constant(self, node: NodeProto) -> Array:
        match [(attribute.name, attribute) for attribute in node.attribute]:
            case [("value", attribute)]:
                return self.graph.array(attribute.t)
            case [("value_float" | "value_floats" | "value_int" | "value_ints" as name, attribute)]:
                values: dict[str, Any] = {
                    "value_float": attribute.f,
                    "value_floats": list(attribute.floats),
                    "value_int": attribute.i,
                    "value_ints": list(attribute.ints),
                }
                return np.array(values[name], np.float64 if "float" in name else np.int64)
        raise CodegenError("only plain numbers are supported")


def _holds_more(attribute: AttributeProto) -> bool:
    return (
        attribute.t.data_location == TensorProto.EXTERNAL
        or attribute.HasField("g")
        or bool(attribute.ref_attr_name)
    )
