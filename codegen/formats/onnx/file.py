"""The file: its nodes, its inputs and outputs, and its tensors."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import NodeProto, TensorProto, helper, numpy_helper

from codegen import limits
from codegen.errors import CodegenError, at, quoted
from codegen.formats.tracing.tape import Tensor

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
        self.has_data_file = False
        self._folder, self._values = folder, 0

    def shape(self, name: str) -> tuple[int, ...]:
        """An input's shape, with 1 for each dynamic size."""
        tensor = self.inputs[name].type.tensor_type
        if tensor.elem_type not in (TensorProto.FLOAT, TensorProto.DOUBLE):
            raise CodegenError("it is neither float32 nor float64; export the model in float32")
        if not tensor.shape.dim or tensor.shape.dim[-1].dim_value < 1:
            raise CodegenError("its last dimension has no fixed size; make only the batch dynamic")
        limits.require(len(tensor.shape.dim), 8, "dimensions")
        shape = tuple(max(size.dim_value, 1) for size in tensor.shape.dim)
        limits.require(math.prod(shape), limits.FILE_VALUES, "values")
        return shape

    def array(self, tensor: TensorProto) -> Tensor:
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


def widened(values: Tensor) -> Tensor:
    """All maths is done in float64, so that the example carries no rounding of its own."""
    if values.dtype.kind != "f" or values.dtype == np.float64:
        return values
    with np.errstate(invalid="ignore"):
        return values.astype(np.float64)


def described(node: NodeProto) -> str:
    name = node.name or next(iter(node.output), "")
    return f"node {quoted(name)} ({quoted(node.op_type)[1:-1]})"


def attributes(node: NodeProto) -> dict[str, Any]:
    try:
        return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    except ValueError:
        raise CodegenError("it has an attribute without a value") from None


def branch(node: NodeProto, taken: bool) -> list[NodeProto]:
    """The nodes that stand for an If. PyTorch writes one to squeeze a dynamic dimension."""
    name = "then_branch" if taken else "else_branch"
    graph = next((attribute.g for attribute in node.attribute if attribute.name == name), onnx.GraphProto())
    results = zip(graph.output, node.output, strict=False)
    return [*graph.node, *(NodeProto(op_type="Identity", input=[a.name], output=[b]) for a, b in results)]
