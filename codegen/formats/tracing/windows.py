"""Convolutions and pooling as layers, from shapes and attributes as ONNX states them.

Its images have their channels first, and ours last.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen import limits
from codegen.errors import CodegenError
from codegen.model import Convolution, Dense, Layer, Pool, Rescale, Select, Sequential, Window

Array = NDArray[Any]
Attributes = dict[str, Any]
Shape = tuple[int, ...]


def convolution(
    given: Attributes, shape: Shape, result: Shape, weights: Array, biases: Array | None
) -> Layer:
    """Groups and dilations are spelt out with zeros."""
    outputs, each, *kernel = weights.shape
    groups, gaps = given.get("group", 1), _planar(given.get("dilations", ()), 1)
    if groups < 1 or each * groups != shape[1] or outputs % groups or min(gaps) < 1:
        raise CodegenError("the shapes of its weights and its input do not agree")
    reach = [(size - 1) * gap + 1 for size, gap in zip(_planar(kernel, 1), gaps, strict=True)]
    window = _window(given, shape, result, reach)
    limits.require(outputs * window.size, limits.PARAMETERS, "parameters")
    full = np.zeros((outputs, *reach, shape[1]))
    for row, planes in enumerate(weights.reshape(outputs, each, *_planar(kernel, 1))):
        first = row // (outputs // groups) * each
        full[row, :: gaps[0], :: gaps[1], first : first + each] = np.moveaxis(planes, 0, -1)
    return Convolution(
        Dense(full.reshape(outputs, -1), np.zeros(outputs) if biases is None else biases), window
    )


def pool(operation: str, given: Attributes, shape: Shape, result: Shape) -> Layer:
    if max(given.get("dilations", [1])) > 1:
        raise CodegenError("dilated pooling is not supported")
    window = _window(given, shape, result, _planar(given.get("kernel_shape", shape[2:]), 1))
    layer = Pool(operation, Window(window.padded, window.kernel, window.stride))
    if not any(window.padding):
        return layer
    places, sides = (
        np.arange(np.prod(window.image)).reshape(window.image),
        (window.padding[::2], window.padding[1::2], (0, 0)),
    )
    if layer.operation == "max":  # a copy of the edge never changes a window's max
        return Sequential([Select(places.size, np.pad(places, sides, "edge").ravel().tolist()), layer])
    counted = np.pad(np.ones(window.image), sides)
    if given.get("count_include_pad"):  # but not what only `ceil_mode` adds
        bottom, right = (
            window.padding[2:] if "pads" not in given else _planar(given["pads"][len(shape) - 2 :], 0)
        )
        counted[: sides[0][0] + window.image[0] + bottom, : sides[1][0] + window.image[1] + right] = 1
    padded = Select(places.size, (np.pad(places + 1, sides) - 1).ravel().tolist())
    return Sequential([padded, layer, Rescale(1 / layer.run(counted.ravel()), np.zeros(layer.output_size))])


def _window(given: Attributes, shape: Shape, result: Shape, kernel: list[int]) -> Window:
    """The padding after the image is as much as the last window needs."""
    image, stride = _planar(shape[2:], 1), _planar(given.get("strides", ()), 1)
    sizes = zip(_planar(result[2:], 1), stride, kernel, image, strict=True)
    needed = [max(0, (count - 1) * step + reach - size) for count, step, reach, size in sizes]
    before = _planar(given.get("pads", ())[: len(shape) - 2], 0)
    if (automatic := given.get("auto_pad")) in (b"SAME_UPPER", b"SAME_LOWER"):
        before = [(total + (automatic == b"SAME_LOWER")) // 2 for total in needed]
    after = [max(0, total - first) for total, first in zip(needed, before, strict=True)]
    return Window((*image, shape[1]), tuple(kernel), tuple(stride), (*before, *after))


def _planar(numbers: Shape | list[int], default: int) -> list[int]:
    """A sequence is an image of one row."""
    if len(numbers) > 2:
        raise CodegenError("only windows of one or two dimensions are supported")
    return [default, default, *numbers][-2:]
