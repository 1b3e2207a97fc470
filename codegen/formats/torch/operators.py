"""What each of TorchScript's operators does, to plain values and to traced tensors."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched
from typing import Any

import numpy as np

from codegen import limits
from codegen.errors import CodegenError
from codegen.formats.tracing.tape import (
    KEEP_STATE,
    ShapeError,
    Tensor,
    broadcast,
    constant,
    is_traced,
    padded,
)
from codegen.formats.tracing.tracer import FUNCTIONS, Tracer
from codegen.formats.tracing.windows import Attributes

_FLOAT_TYPES = (None, 6, 7)  # TorchScript's numbers for float32 and float64
_ACTIVATIONS = ("relu", "tanh", "sigmoid", "silu", "selu", "mish", "hardswish", "hardsigmoid")
_PADDINGS = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_TO_EVAL = "it was saved in training mode; call eval() on the model before saving it"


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


def _repeat(x: Tensor, counts: Sequence[int]) -> Tensor:
    limits.require(x.size * math.prod(counts), 4 * limits.WIDTH, "values in one tensor")
    return np.tile(x, counts)


def _pad(x: Tensor, widths: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """PyTorch lists the last axis first."""
    sides = [(0, 0)] * (x.ndim - len(widths) // 2) + list(batched(widths, 2, strict=True))[::-1]
    if mode == "constant":
        return padded(x, sides, constant_values=value or 0)
    return padded(x, sides, mode=_PADDINGS[mode])


def _weight_norm(direction: Tensor, length: Tensor, axis: int = 0) -> Tensor:
    weights = constant(direction).astype(np.float64)
    others = tuple(other for other in range(weights.ndim) if other != axis)
    squares: Tensor = np.square(weights).sum(others, keepdims=True)
    scaled: Tensor = weights * constant(length) / np.sqrt(squares)
    return scaled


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
    **dict.fromkeys(("detach", "cpu", "type_as", "list", "format", "device"), _same),
    "contiguous": lambda x, **_: np.asarray(x, order="C"),
    "nan_to_num": lambda x, *_, **__: x.copy(),  # the generated step refuses such values itself
    **dict.fromkeys(("dropout", "feature_dropout", "alpha_dropout"), _dropout),
    **dict.fromkeys(("view", "reshape"), lambda x, shape: x.reshape(shape)),
    **dict.fromkeys(("split", "split_with_sizes", "unsafe_split"), _split),
    **dict.fromkeys(("cat", "concat"), partial(_joined, np.concatenate)),
    **{
        name: _of_constants(getattr(operator, name))
        for name in ("eq", "ne", "lt", "le", "gt", "ge", "floordiv")
    },
    "remainder": _of_constants(np.remainder),
    "floor_divide": _of_constants(operator.floordiv),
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
    "full": lambda size, fill, **named: _zeros(size, fill=_number(fill), **named),
    "new_zeros": lambda _, size, **named: _zeros(size, **named),
    "zeros_like": lambda x, **_: _zeros(x.shape),
    "ones_like": lambda x, **_: _zeros(x.shape, fill=1),
    "zero": lambda x: _zeros(x.shape),
    "fill": lambda target, value: _copy(target.astype(complex), value),
    "clone": lambda x, **_: x.astype(complex if x.dtype.kind == "f" else x.dtype),
    "copy": lambda target, source, _=False: _copy(target.astype(complex), source),
    "slice": _slice,
    "select": _along,
    "narrow": lambda x, axis, start, length: _along(x, axis, slice(start, start + length or None)),
    "index": lambda x, indices: x[_indices(indices)],
    "index_select": lambda x, axis, index: _along(x, axis, _indices([index])[0]),
    "index_put": _index_put,
    **dict.fromkeys(
        ("chunk", "unsafe_chunk"), lambda x, count, axis=0: _split(x, -(-x.shape[axis] // count), axis)
    ),
    "hstack": lambda tensors: _joined(np.concatenate, tensors, min(1, tensors[0].ndim - 1)),
    "repeat": _repeat,
    "pad": _pad,
    "constant_pad_nd": lambda x, widths, value=0: _pad(x, widths, value=value),
    "where": lambda mask, *options: np.where(*broadcast(constant(mask), *options)).astype(complex),
    "_weight_norm": _weight_norm,
    "unbind": lambda x, axis=0: [_along(x, axis, index) for index in range(x.shape[axis])],
    "stack": partial(_joined, np.stack),
    "flatten": _flatten,
    "unflatten": lambda x, axis, sizes: x.reshape(*x.shape[:axis], *sizes, *x.shape[axis:][1:]),
    "squeeze": lambda x, axis=None: x.squeeze(axis) if axis is None or x.shape[axis] == 1 else x,
    "unsqueeze": np.expand_dims,
    "permute": np.transpose,
    "transpose": np.swapaxes,
    **dict.fromkeys(("t", "numpy_T"), lambda x: x.T),
    **dict.fromkeys(("view_as", "reshape_as"), lambda x, other: x.reshape(other.shape)),
    "roll": lambda x, shifts, axes=(): np.roll(x, shifts, axes or None),
    "flip": lambda x, axes: np.flip(x, axes).copy(),
    "expand": _expand,
    "expand_as": lambda x, other: _expand(x, other.shape),
}


class Operators:
    """Each public method is the operator of that name."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._table: dict[str, Callable[..., Any]] = {
            **PLAIN,
            **{name: getattr(self, name) for name in vars(Operators) if not name.startswith("_")},
            **{name: partial(tracer.activate, name) for name in _ACTIVATIONS},
            **{name: partial(self._function, name) for name in FUNCTIONS.keys() - {"softplus"}},
            **{name: getattr(tracer, name) for name in ("elu", "leaky_relu", "maximum", "minimum")},
            **{name: getattr(tracer, name) for name in ("softmax", "log_softmax")},
            **{name: partial(self._reduce, name) for name in ("mean", "sum")},
            **dict.fromkeys(("matmul", "mm", "bmm"), tracer.matmul),
            **dict.fromkeys(("clamp", "clip", "clamp_min"), tracer.clip),
            **dict.fromkeys(("gru", "lstm"), self._layers),
            "clamp_max": lambda x, high: tracer.clip(x, None, high),
            "hardtanh": lambda x, low=-1, high=1: tracer.clip(x, low, high),
            "relu6": lambda x: tracer.clip(x, 0, 6),
            "linear": tracer.dense,
            "amax": partial(self._reduce, "max"),
            "linalg_vector_norm": self.norm,
            **dict.fromkeys(("conv1d", "_convolution_mode"), self.conv2d),
            "max_pool1d": self.max_pool2d,
            "avg_pool1d": self.avg_pool2d,
            **dict.fromkeys(("adaptive_avg_pool1d", "adaptive_avg_pool2d"), partial(self._adaptive, "mean")),
            **dict.fromkeys(
                ("adaptive_max_pool1d", "adaptive_max_pool2d"),
                lambda x, sizes: [self._adaptive("max", x, sizes), CodegenError("it gives no indices")],
            ),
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
        return self._arithmetic(self._tracer.add, operator.add, a, b if alpha == 1 else self.mul(b, alpha))

    def sub(self, a: Any, b: Any, alpha: float = 1) -> Any:
        return self._arithmetic(
            self._tracer.subtract, operator.sub, a, b if alpha == 1 else self.mul(b, alpha)
        )

    def rsub(self, a: Any, b: Any, alpha: float = 1) -> Any:
        return self.sub(b, a, alpha)

    def mul(self, a: Any, b: Any) -> Any:
        return self._arithmetic(self._tracer.multiply, operator.mul, a, b)

    def div(self, a: Any, b: Any) -> Any:
        return self._arithmetic(self._tracer.divide, operator.truediv, a, b)

    def pow(self, x: Any, exponent: Any) -> Any:
        return self._arithmetic(self._tracer.power, np.float_power, x, exponent)

    def neg(self, x: Any) -> Any:
        return self.mul(x, -1)

    def square(self, x: Any) -> Any:
        return self.mul(x, x)

    def abs(self, x: Any) -> Any:
        return self._arithmetic(self._tracer.absolute, np.abs, x)

    def norm(self, x: Tensor, power: float = 2, axes: Sequence[int] = (), keep: bool = False) -> Tensor:
        if power != 2:
            raise CodegenError("only the L2 norm is supported")
        return self._reduce("length", x, axes, keep)

    def min(self, a: Tensor, b: Any) -> Tensor:
        if not isinstance(b, np.ndarray):
            raise CodegenError("only the smaller of two tensors is supported")
        return self._tracer.minimum(a, b)

    def max(self, x: Tensor, other: Any, keep: bool = False) -> Any:
        if isinstance(other, np.ndarray):
            return self._tracer.maximum(x, other)
        return [self._reduce("max", x, [other], keep), self.argmax(x, other, keep)]

    def argmax(self, x: Tensor, axis: int | None = None, keep: bool = False) -> Tensor:
        return self._tracer.argmax(x.ravel() if axis is None else x, axis or 0, keep)

    def to(self, x: Tensor, *arguments: Any, dtype: Any = None, **_: Any) -> Tensor:
        wanted = next((each for each in (dtype, *arguments) if type(each) is int), None)
        if wanted in _FLOAT_TYPES:
            return x if wanted is None or x.dtype.kind in "fc" else x.astype(np.float64)
        if wanted not in (3, 4):
            raise CodegenError("only float32 and float64 are supported")
        return x if is_traced(x) and self._tracer.is_index(x) else constant(x).astype(np.int64)

    def addmm(self, biases: Tensor, x: Tensor, weights: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
        return self._tracer.dense(x, constant(weights).T * alpha, constant(biases) * beta)

    def gelu(self, x: Tensor, approximate: str = "none") -> Tensor:
        return self._tracer.activate({"none": "gelu", "tanh": "gelu_tanh"}[approximate], x)

    def prelu(self, x: Tensor, slopes: Tensor) -> Tensor:
        return self._tracer.leaky_relu(x, slopes.reshape(-1, *[1] * (x.ndim - 2)))

    def glu(self, x: Tensor, axis: int = -1) -> Tensor:
        values, gates = np.split(x, 2, axis)
        return self._tracer.multiply(values, self._tracer.activate("sigmoid", gates))

    def layer_norm(self, x: Tensor, shape: Sequence[int], *settings: Any) -> Tensor:
        scale, offset, epsilon, _ = _filled(settings, None, None, 1e-5, True)
        return self._tracer.layer_norm(x, _first_axis(x, shape), epsilon, scale, offset)

    def rms_norm(self, x: Tensor, shape: Sequence[int], scale: Any = None, epsilon: Any = None) -> Tensor:
        return self._tracer.rms_norm(x, _first_axis(x, shape), 2**-23 if epsilon is None else epsilon, scale)

    def group_norm(self, x: Tensor, groups: int, *settings: Any) -> Tensor:
        scale, offset, epsilon, _ = _filled(settings, None, None, 1e-5, True)
        normalised = self._tracer.layer_norm(x.reshape(len(x), groups, -1), 2, epsilon)
        return self._tracer.by_channel(normalised.reshape(x.shape), scale, offset)

    def batch_norm(self, x: Tensor, *settings: Any) -> Tensor:
        *parameters, training, _, epsilon, _ = settings
        if training:
            raise CodegenError(_TO_EVAL)
        return self._tracer.batch_norm(x, epsilon, *parameters)

    def gru_cell(self, x: Tensor, hidden: Tensor, *weights: Any) -> Tensor:
        return self.lstm_cell(x, [hidden], *weights)[0]

    def lstm_cell(self, x: Tensor, states: Sequence[Tensor], *weights: Any) -> list[Tensor]:
        driven, recalled, *given = _filled(weights, None, None, None, None)
        biases = [np.zeros(len(driven)) if each is None else each for each in given]
        return self._tracer.cell(x, states, driven, biases[0], recalled, biases[1])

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
        return self._tracer.convolve(x, (len(x), len(weights), *counts), given, weights, biases)

    def max_pool2d(self, x: Tensor, kernel: Sequence[int], stride: Sequence[int] = (), *rest: Any) -> Tensor:
        padding, dilation, rounds_up = _filled(rest, [0], [1], False)
        if set(dilation) != {1}:
            raise CodegenError("dilated pooling is not supported")
        return self._pool("max", x, kernel, stride, padding, rounds_up)

    def avg_pool2d(self, x: Tensor, kernel: Sequence[int], stride: Sequence[int] = (), *rest: Any) -> Tensor:
        padding, rounds_up, counts_padding, divisor = _filled(rest, [0], False, True, None)
        if divisor is not None:
            raise CodegenError("divisor_override is not supported")
        return self._pool("mean", x, kernel, stride, padding, rounds_up, counts_padding)

    def _adaptive(self, operation: str, x: Tensor, sizes: Sequence[int]) -> Tensor:
        kernel, rest = zip(*map(divmod, x.shape[2:], _each(sizes, x), strict=True), strict=True)
        if any(rest):
            raise ShapeError("only pooling over windows of one size is supported")
        return self._pool(operation, x, kernel, kernel, [0], False)

    def _pool(self, operation: str, x: Tensor, kernel: Sequence[int], *settings: Any) -> Tensor:
        stride, padding, rounds_up, *counts_padding = settings
        given: Attributes = {"kernel_shape": _each(kernel, x), "strides": _each(stride or kernel, x)}
        given |= {"pads": 2 * _each(padding, x), "count_include_pad": any(counts_padding)}
        counts = _counts(x, given["kernel_shape"], given, rounds_up)
        return self._tracer.pool(operation, x, (*x.shape[:2], *counts), given)

    def _traced_convolution(self, *arguments: Any) -> Tensor:
        x, weights, biases, stride, padding, dilation, transposed, _, groups = arguments[:9]
        if transposed:
            raise CodegenError("a transposed convolution is not supported")
        return self.conv2d(x, weights, biases, stride, padding, dilation, groups)

    def _layers(self, x: Tensor, state: Any, *settings: Any) -> list[Tensor]:
        """nn.GRU, or nn.LSTM with its two states."""
        weights, has_biases, layers, dropout, training, both_ways, _ = settings
        states, each = state if isinstance(state, list) else [state], 4 if has_biases else 2
        if both_ways or len(weights) != each * layers or (dropout and training):
            raise CodegenError("it runs both ways, has a projection, or was saved in training mode")
        if x.shape[:-1] != (1, 1):
            raise CodegenError(f"it takes a sequence or a batch; {KEEP_STATE}")
        results: list[list[Tensor]] = []
        for index, own in enumerate(batched(weights, each, strict=True)):
            results.append(self.lstm_cell(x, [state[index] for state in states], *own))
            x = results[-1][0]
        return [x[None].copy(), *map(np.stack, zip(*results, strict=True))]

    def _reduce(
        self, operation: str, x: Tensor, axes: Sequence[int] | None = None, keep: bool = False
    ) -> Tensor:
        return self._tracer.reduce(operation, x, axes or [], keep)

    def _function(self, name: str, x: Any) -> Any:
        return self._arithmetic(partial(self._tracer.function, name), FUNCTIONS[name], x)

    def _arithmetic(self, traced: Callable[..., Tensor], plain: Callable[..., Any], *operands: Any) -> Any:
        if any(map(is_traced, operands)):
            return traced(*operands)
        result = _of_constants(plain)(*(x.astype(complex) if _is_float(x) else x for x in operands))
        return result.astype(complex) if _is_float(result) else result


def is_in_place(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__")


def _is_float(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind == "f"


def _first_axis(x: Tensor, shape: Sequence[int]) -> int:
    if list(x.shape[-len(shape) :]) != list(shape):
        raise ShapeError(f"it takes {list(shape)}, but is given {list(x.shape)}")
    return -len(shape)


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
