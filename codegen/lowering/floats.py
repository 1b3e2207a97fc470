"""The calls on floats that lie between matrices, the same for every family of kernels."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from codegen.lowering.lstm import Cells, RealCells
from codegen.lowering.ops import Affine, Array, Clamp, Columns, Guard, Op, Repeat, Sweep, running_total
from codegen.lowering.steps import Softsign
from codegen.lowering.tiling import Tuning
from codegen.lowering.windows import pooled
from codegen.model import (
    Activate,
    Activation,
    Argmax,
    Clip,
    Combine,
    L2Norm,
    LayerNorm,
    Pool,
    Rescale,
    Select,
    Softmax,
)
from codegen.model.arrays import FLOAT32_MAX, Floats
from codegen.model.rewrites import Step

# The helper that each activation's own helper calls.
_BUILT_ON = {
    Activation.SIGMOID: ("tanh",),
    Activation.GELU: ("tanh",),
    Activation.ELU: ("decay",),
    Activation.SILU: ("decay",),
    Activation.GELU_ERF: ("decay",),
    Activation.GELU_TANH: ("decay",),
}


@dataclass(frozen=True, eq=False, kw_only=True)
class RealActivation(Op):
    template, writes, has_assembly = "real_activation", "real", False

    layer: Activate

    @property
    def code_bytes(self) -> int:
        return 300

    @property
    def kernel(self) -> str:
        return f"{self.layer.activation.lower()}_{self.size}"

    @property
    def helpers(self) -> tuple[str, ...]:
        return *_BUILT_ON.get(self.layer.activation, ()), self.layer.activation.lower()

    def run(self, value: Floats) -> Floats:
        return self.layer.run(value, np.float32)


@dataclass(frozen=True, eq=False, kw_only=True)
class RealSoftsign(Sweep, RealActivation):
    """Has assembly, since no table serves it even after a matrix, and compilers branch on its sign."""

    template, has_assembly, group, bytes_each = "softsign", True, 2, 12
    operands = 1


@dataclass(frozen=True, eq=False, kw_only=True)
class RealLayerNorm(Columns):
    """Ends the step where the squares could overflow, which would hide the values."""

    template, bytes_each = "layer_norm", 14
    largest_peak = 127 + 54

    epsilon: float

    @property
    def helpers(self) -> tuple[str, ...]:
        return ("inverse_root",)

    @property
    def code_bytes(self) -> int:
        return 3 * super().code_bytes

    @property
    def constants(self) -> Array:
        return np.concatenate([[self.epsilon, 1 / self.size], self.columns.ravel()]).astype(np.float32)

    def loaded(self, words: Array, tables: Mapping[str, Array]) -> Self:
        return replace(super().loaded(words, tables), epsilon=float(words[0]))

    def run(self, value: Floats) -> Floats:
        _require_squares(value)
        moved, share = value - value[..., :1], np.float32(1 / self.size)
        centred = moved - running_total(moved) * share
        factor = 1 / np.sqrt(running_total(centred * centred) * share + np.float32(self.epsilon))
        result: Floats = centred * factor * self.columns[:, 0] + self.columns[:, 1]
        return result


@dataclass(frozen=True, eq=False, kw_only=True)
class RealCombine(Sweep):
    template, writes, bytes_each, operands = "combine", "real", 4, 1

    layer: Combine

    @property
    def kernel(self) -> str:
        return f"{self.layer.operation}_{self.size}"

    @property
    def source_sizes(self) -> tuple[int, ...]:
        return self.size, self.size

    def run(self, value: Floats) -> Floats:
        return self.layer.run(value, np.float32)


@dataclass(frozen=True, eq=False, kw_only=True)
class Plain(Op):
    """A layer without weights whose kernel is plain C."""

    writes, has_assembly, code_bytes = "real", False, 200

    layer: Select | L2Norm | Softmax | Argmax

    @property
    def source_sizes(self) -> tuple[int, ...]:
        return (self.layer.input_size,)

    @property
    def kernel(self) -> str:
        return f"{self.template}_{self.layer.input_size}"

    def run(self, value: Floats) -> Floats:
        return self.layer.run(value, np.float32)


class Gather(Plain):
    template, code_bytes = "gather", 40
    layer: Select

    @property
    def kernel(self) -> str:
        return f"gather_{self.size}"

    @property
    def constants(self) -> Array:
        return np.array(self.layer.indices)

    def loaded(self, words: Array, tables: Mapping[str, Array]) -> Self:
        return replace(self, layer=replace(self.layer, indices=words.tolist()))


class RealL2Norm(Plain):
    """Ends the step where the squares could overflow, which would hide the values."""

    template, helpers, largest_peak = "l2_norm", ("inverse_root",), RealLayerNorm.largest_peak

    def run(self, value: Floats) -> Floats:
        _require_squares(value)
        return super().run(value)


class RealSoftmax(Plain):
    template, helpers = "softmax", ("decay",)


class RealArgmax(Plain):
    template, gives_finite = "argmax", True


def _require_squares(value: Floats) -> None:
    if np.abs(value).max() >= 2.0 ** (RealLayerNorm.largest_peak - 126):
        raise OverflowError


def lower_on_floats(step: Step, tuning: Tuning) -> list[Op | Repeat]:
    """A guard comes before whatever could hide a NaN or an infinity."""
    label, layer, size = step.label, step.layer, step.layer.input_size
    guard = Guard(label=label, size=size, tuning=tuning)
    match layer:
        case Cells():
            return [RealCells(label=label, size=layer.output_size, initial=layer.initial)]
        case Combine():
            return [RealCombine(label=label, size=layer.size, layer=layer, tuning=tuning)]
        case Select():
            return [Gather(label=label, size=layer.output_size, layer=layer)]
        case L2Norm():
            return [guard, RealL2Norm(label=label, size=size, layer=layer)]
        case Softmax():
            return [guard, RealSoftmax(label=label, size=size, layer=layer)]
        case Argmax():
            return [guard, RealArgmax(label=label, size=1, layer=layer)]
        case Pool():
            pool = pooled(label, layer, "real", tuning)
            return [guard, pool] if layer.operation == "max" else [pool]
        case Softsign():
            softsign = Activate(size, Activation.SOFTSIGN)
            return [guard, RealSoftsign(label=label, size=size, layer=softsign, tuning=tuning)]
        case Activate():
            return [guard, RealActivation(label=label, size=size, layer=layer)]
        case LayerNorm(epsilon=epsilon):
            columns = _columns(layer.scale, layer.offset)
            return [
                guard,
                RealLayerNorm(label=label, size=size, tuning=tuning, columns=columns, epsilon=epsilon),
            ]
        case Clip():
            bounds = (bound.clip(-FLOAT32_MAX, FLOAT32_MAX) for bound in (layer.low, layer.high))
            return [guard, Clamp(label=label, size=size, tuning=tuning, columns=_columns(*bounds))]
    assert isinstance(layer, Rescale)
    return [_affine(label, layer, tuning)]


def _affine(label: str, layer: Rescale, tuning: Tuning) -> Affine:
    size, scale, offset = layer.input_size, layer.scale.astype(np.float64), layer.offset.astype(np.float64)
    centred = np.abs(offset) < 1e30 * np.abs(scale)
    mean = np.divide(-offset, scale, out=np.zeros(size), where=centred).astype(np.float32)
    rest = offset + scale * mean
    rest[np.abs(rest) < 1e-15 * np.abs(offset)] = 0  # that much is float64's own rounding
    terms: dict[str, Floats] = {"mean": mean, "scale": scale, "rest": rest}
    terms = {name: column for name, column in terms.items() if name == "scale" or column.any()}
    return Affine(
        label=label, size=size, tuning=tuning, terms=tuple(terms), columns=_columns(*terms.values())
    )


def _columns(*columns: Floats) -> Floats:
    return np.stack(columns, axis=1).astype(np.float32)
