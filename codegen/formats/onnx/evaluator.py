"""ONNX's own reference evaluator, one node at a time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from codegen import limits
from codegen.errors import CodegenError, quoted
from codegen.formats.onnx.file import attributes, described, widened
from codegen.formats.tracing.tape import Tensor

_SHAPE_VALUES = 64  # a tensor that describes a shape is no larger


class Operation:
    def __init__(self, node: NodeProto, opset: int) -> None:
        # The evaluator's older BatchNormalization uses the batch's own statistics, unlike the specification.
        self.node, self.opset = node, max(opset, 15) if node.op_type == "BatchNormalization" else opset
        self._kernel: Any = None
        # Reading a protobuf's fields takes as long as running a small node.
        self.inputs, self.outputs = list(node.input), [name for name in node.output if name]
        self._slots, self._pools = list(node.output), node.op_type == "MaxPool"
        self.description = described(node)

    def output_shapes(self, arguments: Sequence[Tensor | None]) -> list[tuple[int, ...]]:
        """Checks the node against its specification, and tells what running it would cost."""
        given = {
            name: array for name, array in zip(self.node.input, arguments, strict=True) if array is not None
        }
        types = {
            name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in given.items()
        }
        data = {name: numpy_helper.from_array(a) for name, a in given.items() if a.size <= _SHAPE_VALUES}
        try:
            schema = onnx.defs.get_schema(self.node.op_type, self.opset)
            opsets = [helper.make_opsetid("", self.opset)]
            inferred = onnx.shape_inference.infer_node_outputs(schema, self.node, types, data, None, opsets)
            tensors = [inferred[name].tensor_type for name in self.node.output if name]
        except Exception as error:  # ONNX has no one class for its errors
            raise CodegenError(f"it is not valid ONNX: {quoted(str(error))}") from None
        if not all(
            t.HasField("shape") and all(d.HasField("dim_value") for d in t.shape.dim) for t in tensors
        ):
            raise CodegenError("the size of its result is unknown")
        shapes = [tuple(size.dim_value for size in tensor.shape.dim) for tensor in tensors]
        for shape in shapes:
            limits.require(math.prod(shape), limits.FILE_VALUES, "values")
        return shapes

    def run(self, arguments: Sequence[Tensor | None]) -> list[Tensor]:
        """One result for each output that has a name."""
        node = self.node
        if self._pools:
            node, arguments = _padded_apart(node, *arguments)
        try:
            if self._kernel is None:  # for a bare node, the evaluator would assume the newest opset
                evaluator = ReferenceEvaluator(GraphProto(node=[node]), opsets={"": self.opset})
                (self._kernel,) = evaluator.rt_nodes_  # called directly, it takes half the time
            with np.errstate(all="ignore"):
                named = dict(zip(self._slots, self._kernel.run(*arguments), strict=False))
            results = [named[name] for name in self.outputs]
        except Exception as error:
            raise CodegenError(f"ONNX's evaluator cannot run it: {quoted(str(error))}") from None
        return [widened(np.asarray(result)) for result in results]


def _padded_apart(pool: NodeProto, image: Any) -> tuple[NodeProto, list[Tensor]]:
    """The evaluator's MaxPool misreads its padding, so it gets an image that has it already."""
    given = attributes(pool)
    sides = np.reshape(given.pop("pads", [0] * 2 * (image.ndim - 2)), (2, -1)).T
    padded = np.pad(image, [(0, 0), (0, 0), *sides], constant_values=-np.inf)
    return helper.make_node(pool.op_type, pool.input, pool.output, **given), [padded]
