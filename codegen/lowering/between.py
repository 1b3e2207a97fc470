"""What lies between matrices: calls on floats, the same for every family of kernels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from codegen.lowering.lstm import lower_lstm
from codegen.lowering.ops import Affine, Array, Clamp, Columns, Guard, Op, Sweep
from codegen.lowering.steps import Step
from codegen.lowering.tiling import Tuning
from codegen.model import LSTM, Activate, Activation, Clip, LayerNorm, Rescale
from codegen.model.arrays import FLOAT32_MAX, Floats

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
class Softsign(Sweep, RealActivation):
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

    def run(self, value: Floats) -> Floats:
        if np.abs(value).max() >= 2.0 ** (self.largest_peak - 126):
            raise OverflowError
        moved, share = value - value[..., :1], np.float32(1 / self.size)
        centred = moved - _total(moved) * share
        factor = 1 / np.sqrt(_total(centred * centred) * share + np.float32(self.epsilon))
        result: Floats = centred * factor * self.columns[:, 0] + self.columns[:, 1]
        return result


def _total(values: Floats) -> Floats:
    """One value after the other, as the kernel adds them."""
    return values.cumsum(axis=-1)[..., -1:]


def between(step: Step, tuning: Tuning, family: Callable[[list[Step]], list[Op]]) -> list[Op]:
    """`family` lowers an LSTM's matrix, from floats to floats."""
    label, layer, size = step.label, step.layer, step.layer.input_size
    guard = Guard(label=label, size=size, tuning=tuning)
    match layer:
        case LSTM():
            return lower_lstm(label, layer, family)
        case Activate(activation=Activation.SOFTSIGN):
            return [guard, Softsign(label=label, size=size, layer=layer, tuning=tuning)]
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
