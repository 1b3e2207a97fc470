"""Layers from the tensors of a state dict, as PyTorch's modules name them."""

import re
from collections.abc import Iterator
from itertools import count, pairwise

import numpy as np

from codegen import limits
from codegen.errors import CodegenError, at, quoted
from codegen.formats.activations import Part, Slot
from codegen.formats.torch.archive import TO_ONNX, StateDict
from codegen.model import GRU, LSTM, Dense, Layer, LayerNorm, Rescale
from codegen.model.arrays import Floats, checked

_NORM_EPSILON = 1e-5  # PyTorch's default, which a state dict does not hold


class Weights:
    """Hands out each tensor once, so that none can be overlooked."""

    def __init__(self, tensors: StateDict) -> None:
        limits.require(len(tensors.names), limits.FILE_ENTRIES, "tensors")
        self._tensors = tensors
        self.left = dict.fromkeys(tensors.names)

    def find(self, pattern: str) -> str | None:
        """What the pattern's first group matches in the first name that it fits."""
        return next((match[1] for name in self.left if (match := re.fullmatch(pattern, name))), None)

    def take(self, name: str) -> Floats:
        if name not in self.left:
            raise CodegenError(f"{quoted(name)} is missing")
        del self.left[name]
        return self._tensors.tensor(name)

    def vector(self, name: str, size: int | None = None) -> Floats:
        return checked(self.take(name).ravel(), quoted(name), (size,)).astype(np.float64)

    def require_used(self, prefix: str = "", unless: str = "") -> None:
        """`unless` matches the names, past the prefix, that deterministic actions do not depend on."""
        names = [name for name in self.left if name.startswith(prefix)]
        if unknown := [name for name in names if not (unless and re.match(unless, name[len(prefix) :]))]:
            raise CodegenError(f"{quoted(min(unknown))} is unknown, and may change the actions; {TO_ONNX}")

    def dense(self, module: str) -> Dense:
        weights = self.take(_in(module, "weight"))
        has_bias = _in(module, "bias") in self.left
        biases = self.take(_in(module, "bias")) if has_bias else np.zeros(weights.shape[:1], np.float32)
        with at(quoted(module)):
            return Dense(weights, biases)

    def modules(self, prefix: str = "") -> list[str]:
        """Those with weights at or under `prefix`, in the file's order but for a Sequential's own."""
        found = (re.fullmatch(r"(?:(.*)\.)?weight(?:_ih(?:_l0)?)?", name) for name in self.left)
        names = [match[1] or "" for match in found if match]
        return in_running_order([name for name in names if f"{name}.".startswith(_in(prefix, ""))])

    def stack(self, prefix: str) -> list[Part]:
        """The modules of a Sequential, or one module, with a slot for each dense layer's activation."""
        return self.run(self.modules(prefix))

    def run(self, modules: list[str]) -> list[Part]:
        limits.require(len(modules), limits.LAYERS, "layers")
        parts: list[Part] = []
        for index, module in enumerate(modules):
            layers = self._module(module)
            if isinstance(layers[0], Dense):
                parts += [*layers, Slot()]
                continue
            gaps = [_gap(*pair) for pair in pairwise(modules[max(index - 1, 0) : index + 2])]
            if not parts or not isinstance(parts[-1], Slot) or isinstance(layers[0], GRU | LSTM):
                parts += layers
            elif gaps[0] == 1:
                parts[-1:-1] = layers
            elif gaps[0] == 2 and gaps[1:] in ([], [1], [None]):
                parts += layers
            else:
                raise CodegenError(
                    f"nothing shows whether an activation comes before or after {quoted(module)}; {TO_ONNX}"
                )
        return parts

    def recurrent(self, module: str) -> Iterator[Layer]:
        """The layers of an nn.GRU or nn.LSTM, or of their cells."""
        if f"{module}.weight_hr_l0" in self.left:
            raise CodegenError("its LSTM has a projection (proj_size), which is not supported")
        for suffix in [""] if _in(module, "weight_ih") in self.left else (f"_l{n}" for n in count()):
            if _in(module, f"weight_ih{suffix}") not in self.left:
                return
            driven, recalled = (self.take(_in(module, f"weight_{side}{suffix}")) for side in ("ih", "hh"))
            names = (_in(module, f"bias_{side}{suffix}") for side in ("ih", "hh"))
            biases = [self.take(name) if name in self.left else np.zeros(driven.shape[:1]) for name in names]
            start = np.zeros(recalled.shape[1:])
            with at(quoted(module)):
                arrays = driven, biases[0], recalled, biases[1], start
                is_gru = recalled.shape == (3 * start.size, start.size)
                layer = GRU(*arrays) if is_gru else LSTM(*arrays, start)
            yield layer

    def batch_norm(self, module: str, names: str, epsilon: float) -> Rescale:
        """`names` are those of its mean, variance, scale and offset."""
        first, *others = (_in(module, name) for name in names.split())
        mean = self.vector(first)
        variance, scale, offset = (self.vector(name, len(mean)) for name in others)
        with np.errstate(all="ignore"), at(quoted(module)):
            factor = scale / np.sqrt(variance + epsilon)
            return Rescale(factor, offset - mean * factor)

    def _module(self, module: str) -> list[Layer]:
        if _in(module, "weight") not in self.left:
            return list(self.recurrent(module))
        if _in(module, "running_mean") in self.left:
            self.left.pop(_in(module, "num_batches_tracked"), None)
            return [self.batch_norm(module, "running_mean running_var weight bias", _NORM_EPSILON)]
        rank = self._tensors.tensor(_in(module, "weight")).ndim
        if rank == 2:
            return [self.dense(module)]
        if rank == 1 and _in(module, "bias") in self.left:
            return [
                LayerNorm(self.take(_in(module, "weight")), self.take(_in(module, "bias")), _NORM_EPSILON)
            ]
        raise CodegenError(f"weights alone do not say what {quoted(module)} does; {TO_ONNX}")


def in_running_order(modules: list[str]) -> list[str]:
    """A file whose names were sorted has module 10 before module 2."""
    parents = {parent: rank for rank, parent in enumerate(dict.fromkeys(position(m)[0] for m in modules))}
    return sorted(modules, key=lambda module: (parents[position(module)[0]], position(module)[1] or 0))


def position(module: str) -> tuple[str, int | None]:
    """The Sequential that holds a module and its index there, or the module itself and None."""
    match = re.fullmatch(r"(?:(.*)\.)?([0-9]{1,6})", module)
    return (match[1] or "", int(match[2])) if match else (module, None)


def _gap(first: str, second: str) -> int | None:
    (parent, start), (other, end) = position(first), position(second)
    return None if parent != other or start is None or end is None else end - start


def _in(module: str, name: str) -> str:
    return f"{module}.{name}" if module else name
