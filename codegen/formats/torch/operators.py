"""What each of TorchScript's operators does, to plain values and to traced tensors."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from codegen import limits
from codegen.errors import CodegenError
from codegen.formats.torch.memory import Memory
from codegen.formats.tracing import ShapeError, Tensor, Tracer, broadcast, constant, is_traced
from codegen.formats.windows import Attributes
from codegen.model import Activate, Activation, Argmax, L2Norm, LayerNorm, Rescale, Softmax

_FLOAT_TYPES = (None, 6, 7)  # TorchScript's numbers for float32 and float64
_TO_EVAL = "it was saved in training mode; call eval() on the model before saving it"


class Magnitude(NamedTuple):
    """The start of an L2 norm's or a softsign's denominator, which only a division can use."""

    kind: str
    of: Tensor
    floor: float = 0


def _zeros(size: Sequence[int], *_: Any, fill: float = 0, dtype: int | None = None, **__: Any) -> Tensor:
    limits.require(math.prod(size), 4 * limits.WIDTH, "values in one tensor")
    return np.full(size, fill, complex if dtype in _FLOAT_TYPES else np.int64)


def _slice(x: Any, *bounds: int | None) -> Any:
    if not isinstance(x, np.ndarray):
        return x[slice(*[*bounds, None, None][:3])]
    axis, *rest = bounds or (0,)
    return _along(x, axis or 0, slice(*[*rest, None, None][:3]))


def _along(x: Tensor, axis: int, index: Any) -> Tensor:
    picked: Tensor = x[(*[slice(None)] * range(x.ndim)[axis], index, ...)]
    return picked


def _indices(indices: Sequence[Tensor | None]) -> tuple[Any, ...]:
    given = broadcast(*(index for index in indices if index is not None))
    limits.require(given[0].size, limits.WIDTH, "indices")
    return tuple(slice(None) if index is None else constant(index) for index in indices)


def _copy(target: Tensor, source: Any, _: bool = False, *, where: Any = ...) -> Tensor:
    if is_traced(source) and target.dtype.kind != "c":
        raise CodegenError("it writes the observation into a tensor that is no buffer of floats")
    target[where] = source if target.dtype.kind == "c" else constant(source)
    return target


def _index_put(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, adds: bool = False) -> Tensor:
    if adds:
        raise CodegenError("accumulating is not supported")
    return _copy(x.astype(complex), values, where=_indices(indices))


def _cast(x: Tensor, *arguments: Any, dtype: Any = None, **_: Any) -> Tensor:
    wanted = next((each for each in (dtype, *arguments) if type(each) is int), None)
    if wanted in _FLOAT_TYPES:
        return x if wanted is None or x.dtype.kind in "fc" else x.astype(np.float64)
    if wanted not in (3, 4):
        raise CodegenError("only float32 and float64 are supported")
    return constant(x).astype(np.int64)


def _flatten(x: Tensor, start: int = 0, end: int = -1) -> Tensor:
    return x.reshape(*x.shape[:start], -1, *x.shape[range(x.ndim)[end] + 1 :])


def _expand(x: Tensor, size: Sequence[int], **_: Any) -> Tensor:
    shape = [1 if each == -1 else each for each in size]
    return broadcast(x, np.broadcast_to(0, shape))[0]


def _split(x: Tensor, sizes: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    if isinstance(sizes, int):
        return np.split(x, list(range(sizes, x.shape[axis], sizes)), axis)
    if sum(sizes) != x.shape[axis]:
        raise ShapeError(f"pieces of {list(sizes)} do not make up {x.shape[axis]} values")
    return np.split(x, np.cumsum(sizes)[:-1], axis)


def _joined(join: Callable[..., Tensor], tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    limits.require(sum(x.size for x in tensors), 4 * limits.WIDTH, "values in one tensor")
    return join(tensors, axis)


def _dropout(x: Tensor, probability: float, training: bool) -> Tensor:
    if probability and training:
        raise CodegenError(_TO_EVAL)
    return x


def _of_constants(function: Callable[..., Any]) -> Callable[..., Any]:
    def run(*arguments: Any) -> Any:
        if any(isinstance(each, np.ndarray) for each in arguments):
            return np.asarray(function(*broadcast(*map(constant, arguments))))
        if function in (operator.eq, operator.ne):
            return function(*(_flat(each) if isinstance(each, list | tuple) else each for each in arguments))
        return np.asarray(function(*map(_number, arguments))).item()

    return run


def _flat(values: Sequence[Any]) -> list[Any]:
    return [value if isinstance(value, str) else _number(value) for value in values]


def _number(value: Any) -> Any:
    if not isinstance(value, int | float) or (isinstance(value, int) and abs(value) >= 2**63):
        raise CodegenError("it is only supported on numbers and tensors")
    return value


def _append(values: list[Any], value: Any) -> list[Any]:
    values.append(value)
    return values


def _same(x: Any, *_: Any, **__: Any) -> Any:
    return x


PLAIN: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("detach", "contiguous", "cpu", "type_as", "list", "format", "device"), _same),
    **dict.fromkeys(("dropout", "feature_dropout", "alpha_dropout"), _dropout),
    **dict.fromkeys(("view", "reshape"), lambda x, shape: x.reshape(shape)),
    **dict.fromkeys(("split", "split_with_sizes", "unsafe_split"), _split),
    **dict.fromkeys(("cat", "concat"), partial(_joined, np.concatenate)),
    **{
        name: _of_constants(getattr(operator, name))
        for name in ("eq", "ne", "lt", "le", "gt", "ge", "floordiv")
    },
    **{name: _of_constants(getattr(np, name)) for name in ("sqrt", "exp", "log", "square", "remainder")},
    "floor_divide": _of_constants(operator.floordiv),
    "pow": _of_constants(np.float_power),
    "rsqrt": _of_constants(lambda x: 1 / np.sqrt(x)),
    "reciprocal": _of_constants(lambda x: 1 / x),
    "__is__": operator.is_,
    "__isnot__": operator.is_not,
    "__not__": operator.not_,
    "__contains__": lambda values, value: _flat([value])[0] in _flat(list(values)),
    "len": len,
    "append": _append,
    "dim": lambda x: x.ndim,
    "numel": lambda x: x.size,
    "size": lambda x, axis=None: list(x.shape) if axis is None else x.shape[axis],
    "dtype": lambda x: 6 if x.dtype.kind in "fc" else 4,
    "NumToTensor": lambda number: np.array(_number(number)),
    "tensor": lambda values, **_: np.array(_flat(values) if isinstance(values, list) else _number(values)),
    "zeros": _zeros,
    "ones": partial(_zeros, fill=1),
    "zeros_like": lambda x, **_: _zeros(x.shape),
    "ones_like": lambda x, **_: _zeros(x.shape, fill=1),
    "zero": lambda x: _zeros(x.shape),
    "fill": lambda target, value: _copy(target.astype(complex), value),
    "clone": lambda x, **_: x.astype(complex if x.dtype.kind == "f" else x.dtype),
    "copy": lambda target, source, _=False: _copy(target.astype(complex), source),
    "to": _cast,
    "slice": _slice,
    "select": _along,
    "narrow": lambda x, axis, start, length: _along(x, axis, slice(start, start + length or None)),
    "index": lambda x, indices: x[_indices(indices)],
    "index_select": lambda x, axis, index: _along(x, axis, _indices([index])[0]),
    "index_put": _index_put,
    "chunk": lambda x, count, axis=0: _split(x, -(-x.shape[axis] // count), axis),
    "unbind": lambda x, axis=0: [_along(x, axis, index) for index in range(x.shape[axis])],
    "stack": partial(_joined, np.stack),
    "flatten": _flatten,
    "unflatten": lambda x, axis, sizes: x.reshape(*x.shape[:axis], *sizes, *x.shape[axis:][1:]),
    "squeeze": lambda x, axis=None: x.squeeze(axis) if axis is None or x.shape[axis] == 1 else x,
    "unsqueeze": np.expand_dims,
    "permute": np.transpose,
    "transpose": np.swapaxes,
    "t": lambda x: x.T,
    "roll": lambda x, shifts, axes=(): np.roll(x, shifts, axes or None),
    "flip": lambda x, axes: np.flip(x, axes).copy(),
    "expand": _expand,
    "expand_as": lambda x, other: x if isinstance(x, Magnitude) else _expand(x, other.shape),
}


class Operators:
    """Each public method is the operator of that name."""

    def __init__(self, tracer: Tracer, memory: Memory) -> None:
        self._tracer = tracer
        self._table: dict[str, Callable[..., Any]] = {
            **PLAIN,
            **{name: getattr(self, name) for name in vars(Operators) if not name.startswith("_")},
            **{
                name: partial(tracer.activate, name=name)
                for name in ("relu", "tanh", "sigmoid", "silu", "selu")
            },
            **{name: getattr(memory, name) for name in ("gru", "lstm", "gru_cell", "lstm_cell")},
            "linear": tracer.dense,
            "mm": self.matmul,
            "clip": self.clamp,
            "linalg_vector_norm": self.norm,
            **dict.fromkeys(("conv1d", "_convolution_mode"), self.conv2d),
            "max_pool1d": self.max_pool2d,
            "avg_pool1d": self.avg_pool2d,
            "adaptive_avg_pool1d": self.adaptive_avg_pool2d,
            "_convolution": self._traced_convolution,
        }

    def __call__(self, name: str, *arguments: Any, **keywords: Any) -> Any:
        plain = name[:-1] if is_in_place(name) else name
        if plain not in self._table:
            raise CodegenError("this operator is not supported")
        try:
            result = self._table[plain](*arguments, **keywords)
            return result if plain == name else _copy(arguments[0], result)
        except (ValueError, IndexError) as error:
            raise ShapeError(f"the shapes do not fit ({str(error)[:80]})") from None
        except TypeError, AttributeError, LookupError, ArithmeticError:
            raise CodegenError("this use of it is not supported") from None

    def add(self, a: Any, b: Any, alpha: float = 1) -> Any:
        if isinstance(a, list) and isinstance(b, list):
            limits.require(len(a) + len(b), limits.WIDTH, "entries in a list")
            return a + b
        if isinstance(a, Magnitude) and a.kind == "abs":
            return a._replace(floor=a.floor + alpha * constant(b).item())
        return self._arithmetic("sum", operator.add, a, b if alpha == 1 else self.mul(b, alpha))

    def sub(self, a: Any, b: Any, alpha: float = 1) -> Any:
        return self._arithmetic("difference", operator.sub, a, b if alpha == 1 else self.mul(b, alpha))

    def rsub(self, a: Any, b: Any, alpha: float = 1) -> Any:
        return self.sub(b, a, alpha)

    def mul(self, a: Any, b: Any) -> Any:
        return self._arithmetic("product", operator.mul, a, b)

    def neg(self, x: Any) -> Any:
        return self.mul(x, -1)

    def div(self, a: Any, b: Any) -> Any:
        if not isinstance(b, Magnitude):
            return self._arithmetic("quotient", operator.truediv, a, b)
        if np.array_equal(a, b.of) and b.kind == "norm":
            return self._tracer.by_row(L2Norm(a.shape[-1], b.floor or 1e-18), a)
        if np.array_equal(a, b.of) and b.floor == 1:
            return self._tracer.activate(a, "softsign")
        raise CodegenError("it may only divide a value by its own length, or as softsign does")

    def abs(self, x: Any) -> Any:
        return Magnitude("abs", x.copy()) if is_traced(x) else _of_constants(np.abs)(x)

    def norm(self, x: Tensor, power: float, axes: Sequence[int], keep: bool = False) -> Magnitude:
        if power != 2 or not keep or list(axes) not in ([-1], [x.ndim - 1]):
            raise CodegenError("only the L2 norm of the last axis is supported, as in F.normalize")
        return Magnitude("norm", x.copy())

    def clamp(self, x: Any, low: Any = None, high: Any = None) -> Any:
        if isinstance(x, Magnitude) and x.kind == "norm" and high is None:
            return x._replace(floor=max(x.floor, low))
        return self._tracer.clip(x, low, high)

    def clamp_min(self, x: Any, low: Any) -> Any:
        return self.clamp(x, low)

    def clamp_max(self, x: Any, high: Any) -> Any:
        return self.clamp(x, None, high)

    def hardtanh(self, x: Tensor, low: float = -1, high: float = 1) -> Any:
        return self.clamp(x, low, high)

    def relu6(self, x: Tensor) -> Any:
        return self.clamp(x, 0, 6)

    def maximum(self, a: Tensor, b: Tensor) -> Any:
        return self.clamp(b, a) if is_traced(b) else self.clamp(a, b)

    def minimum(self, a: Tensor, b: Tensor) -> Any:
        return self.clamp(b, None, a) if is_traced(b) else self.clamp(a, None, b)

    def min(self, a: Tensor, b: Any) -> Any:
        if not isinstance(b, np.ndarray):
            raise CodegenError("only the smaller of a value and a constant tensor is supported")
        return self.minimum(a, b)

    def max(self, x: Tensor, other: Any, keep: bool = False) -> Any:
        if isinstance(other, np.ndarray):
            return self.maximum(x, other)
        return self.amax(x, [other], keep), CodegenError("torch.max gives no index here; use torch.argmax")

    def amax(self, x: Tensor, axes: Sequence[int], keep: bool = False) -> Tensor:
        return self._tracer.reduce("max", x, axes, keep)

    def mean(self, x: Tensor, axes: Sequence[int], keep: bool = False) -> Tensor:
        return self._tracer.reduce("mean", x, axes, keep)

    def sum(self, x: Tensor, axes: Sequence[int], keep: bool = False) -> Any:
        return self.mul(self.mean(x, axes, keep), math.prod(x.shape[axis] for axis in axes))

    def matmul(self, x: Tensor, weights: Tensor) -> Tensor:
        return self._tracer.dense(x, constant(weights).T)

    def addmm(self, biases: Tensor, x: Tensor, weights: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
        return self._tracer.dense(x, constant(weights).T * alpha, constant(biases) * beta)

    def elu(self, x: Tensor, alpha: float = 1) -> Tensor:
        return self._tracer.each(lambda: Activate(x.size, Activation.ELU, alpha), x)

    def leaky_relu(self, x: Tensor, alpha: float = 0.01) -> Tensor:
        return self._tracer.each(lambda: Activate(x.size, Activation.LEAKY_RELU, alpha), x)

    def gelu(self, x: Tensor, approximate: str = "none") -> Tensor:
        return self._tracer.activate(x, {"none": "gelu", "tanh": "gelu_tanh"}[approximate])

    def softmax(self, x: Tensor, axis: int, dtype: None = None) -> Tensor:
        return np.moveaxis(self._tracer.by_row(Softmax(x.shape[axis]), np.moveaxis(x, axis, -1)), -1, axis)

    def argmax(self, x: Tensor, axis: int | None = None, keep: bool = False) -> Tensor:
        if axis is not None and x.shape[axis] != x.size:
            raise CodegenError("only one discrete action is supported")
        return self._tracer.apply(Argmax(x.size), x)

    def layer_norm(
        self,
        x: Tensor,
        shape: Sequence[int],
        scale: Any = None,
        offset: Any = None,
        epsilon: float = 1e-5,
        *_: Any,
    ) -> Tensor:
        if list(x.shape[-len(shape) :]) != list(shape):
            raise ShapeError(f"it takes {list(shape)}, but is given {list(x.shape)}")
        size = math.prod(shape)
        scale = np.ones(size) if scale is None else constant(scale).ravel()
        offset = np.zeros(size) if offset is None else constant(offset).ravel()
        return self._tracer.by_row(LayerNorm(scale, offset, epsilon), x.reshape(-1, size)).reshape(x.shape)

    def batch_norm(self, x: Tensor, *settings: Any) -> Tensor:
        scale, offset, mean, variance, training, _, epsilon, _ = settings
        if training:
            raise CodegenError(_TO_EVAL)
        factor = (1 if scale is None else constant(scale)) / np.sqrt(
            constant(variance).astype(float) + epsilon
        )
        shift = (0 if offset is None else constant(offset)) - constant(mean) * factor
        if x.shape[1] != len(factor):
            raise ShapeError(f"it takes {len(factor)} channels, but is given {x.shape[1]}")
        return self._tracer.each(Rescale, x.swapaxes(1, -1), factor, shift).swapaxes(1, -1)

    def conv2d(
        self,
        x: Tensor,
        weights: Tensor,
        biases: Any = None,
        stride: Sequence[int] = (1, 1),
        padding: Sequence[int] | str = (0, 0),
        dilation: Sequence[int] = (1,),
        groups: int = 1,
    ) -> Tensor:
        given: Attributes = {"group": groups, "dilations": _each(dilation, x)}
        if isinstance(padding, str):
            given["auto_pad"], padding = b"SAME_UPPER" if padding == "same" else None, [0]
        given |= {"strides": _each(stride, x), "pads": 2 * _each(padding, x)}
        counts = (
            x.shape[2:] if given.get("auto_pad") else _counts(x, weights.shape[2:], given, rounds_up=False)
        )
        return self._tracer.convolve(x, (1, len(weights), *counts), given, weights, biases)

    def max_pool2d(self, x: Tensor, kernel: Sequence[int], stride: Sequence[int] = (), *rest: Any) -> Tensor:
        padding, dilation, rounds_up = _filled(rest, [0], [1], False)
        if set(dilation) != {1}:
            raise CodegenError("dilated pooling is not supported")
        return self._pool("MaxPool", x, kernel, stride, padding, rounds_up)

    def avg_pool2d(self, x: Tensor, kernel: Sequence[int], stride: Sequence[int] = (), *rest: Any) -> Tensor:
        padding, rounds_up, counts_padding, divisor = _filled(rest, [0], False, True, None)
        if divisor is not None:
            raise CodegenError("divisor_override is not supported")
        return self._pool("AveragePool", x, kernel, stride, padding, rounds_up, counts_padding)

    def adaptive_avg_pool2d(self, x: Tensor, sizes: Sequence[int]) -> Tensor:
        kernel, rest = zip(*map(divmod, x.shape[2:], _each(sizes, x), strict=True), strict=True)
        if any(rest):
            raise ShapeError("only pooling over windows of one size is supported")
        return self.avg_pool2d(x, kernel)

    def _pool(self, name: str, x: Tensor, kernel: Sequence[int], *settings: Any) -> Tensor:
        stride, padding, rounds_up, *counts_padding = settings
        given: Attributes = {"kernel_shape": _each(kernel, x), "strides": _each(stride or kernel, x)}
        given |= {"pads": 2 * _each(padding, x), "count_include_pad": any(counts_padding)}
        counts = _counts(x, given["kernel_shape"], given, rounds_up)
        return self._tracer.pool(x, (1, x.shape[1], *counts), given, name)

    def _traced_convolution(self, *arguments: Any) -> Tensor:
        x, weights, biases, stride, padding, dilation, transposed, _, groups = arguments[:9]
        if transposed:
            raise CodegenError("a transposed convolution is not supported")
        return self.conv2d(x, weights, biases, stride, padding, dilation, groups)

    def _arithmetic(self, operation: str, function: Callable[..., Any], a: Any, b: Any) -> Any:
        if isinstance(a, Magnitude) or isinstance(b, Magnitude):
            raise CodegenError("a norm or an absolute value may only divide its own input")
        if is_traced(a) or is_traced(b):
            return self._tracer.arithmetic(operation, a, b)
        result = _of_constants(function)(*(x.astype(complex) if _is_float(x) else x for x in (a, b)))
        return result.astype(complex) if _is_float(result) else result


def is_in_place(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__")


def _is_float(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind == "f"


def _filled(given: Sequence[Any], *defaults: Any) -> list[Any]:
    return [*given, *defaults[len(given) :]]


def _each(values: Sequence[int], x: Tensor) -> list[int]:
    """One for each axis of an image or a sequence."""
    return [values[0], values[-1]][: x.ndim - 2]


def _counts(x: Tensor, kernel: Sequence[int], given: Attributes, rounds_up: bool) -> list[int]:
    """Of windows along each axis. None may start in the padding at the end."""
    counts = []
    for axis, size in enumerate(x.shape[2:]):
        step, padding, gap = given["strides"][axis], given["pads"][axis], given.get("dilations", [1, 1])[axis]
        room = size + 2 * padding - gap * (kernel[axis] - 1) - 1
        whole = room // step + 1
        counts.append(whole + 1 if rounds_up and room % step and whole * step < size + padding else whole)
    return counts
