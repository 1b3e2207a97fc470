"""Lowers a path to block floating point: integers whose common scale follows the data.

Every scale comes from the weights alone. It needs no calibration data, and no sum can overflow. Values stay
integers as long as a matrix, a sum or a product follows, and are floats for whatever else comes between.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from codegen.lowering import scales
from codegen.lowering.elementwise import Operand, Shift
from codegen.lowering.fixed_ops import Dequantise, Quantise
from codegen.lowering.floats import lower_on_floats
from codegen.lowering.joins import aligned, combined
from codegen.lowering.lstm import Cells, FixedCells, hidden_scale
from codegen.lowering.matrices import IntegerCalls
from codegen.lowering.normalisers import layer_norm, standardising
from codegen.lowering.ops import NO_SHIFT, Guard, Op, Repeat
from codegen.lowering.paths import Calls, Path, Reader, Source
from codegen.lowering.products import FULL, WORDS, Product
from codegen.lowering.scales import Scale
from codegen.lowering.tiling import Tuning
from codegen.model import (
    GRU,
    Activate,
    Activation,
    Clip,
    Combine,
    Convolution,
    Dense,
    Layer,
    LayerNorm,
    Pool,
    Rescale,
)
from codegen.model.arrays import Floats
from codegen.model.rewrites import Step, fused


@dataclass(frozen=True)
class FixedKernels:
    """Normalises a layer's input only where its relative rounding noise would otherwise pass `noise`.

    The layers that `closer` names take its product in place of `product`.
    """

    noise: float = 0
    product: Product = WORDS
    closer: Mapping[str, Product] = field(default_factory=dict)
    floats_between: bool = False  # for sums, products and the like; a float keeps its bits beside a huge one
    slack: float = 0  # below which a narrow product does without normalising
    has_integers = True

    def calls(self, path: Path, tuning: Tuning) -> Calls:
        return _Lowering(self, tuning, path.readers).path(path)


def _matrix(layer: Layer | None) -> Dense | GRU | None:
    inner = layer.dense if isinstance(layer, Convolution) else layer
    return inner if isinstance(inner, Dense | GRU) else None


def _share(reader: Reader, size: int) -> Dense | None:
    """The part of a matrix that reads so many values, with their part of its biases."""
    layer, start = reader
    if not isinstance(layer, Dense | GRU) or start is None:
        return None
    steady = layer.biases if isinstance(layer, Dense) else scales.steady_reach(layer)
    return Dense(scales.input_weights(layer)[:, start : start + size], steady * size / layer.input_size)


def _plain_reader(size: int) -> Dense:
    """Stands in where no matrix reads a block. It makes a full one about 2."""
    return Dense(np.full((1, size), 1 / size), np.zeros(1))


def _is_sigmoid(layer: Layer) -> bool:
    return isinstance(layer, Activate) and layer.activation is Activation.SIGMOID


def _scaling(factors: Floats) -> Rescale:
    return Rescale(factors, np.zeros(len(factors)))


class _Lowering(IntegerCalls):
    """`scale` is None while the values are floats. Their layers wait, since they may yet be merged."""

    def __init__(self, kernels: FixedKernels, tuning: Tuning, readers: list[Reader]) -> None:
        super().__init__(tuning, kernels.noise, kernels.slack)
        self.kernels, self.readers = kernels, readers
        self.scale: Scale | None = None
        self.waiting: list[Step] = []
        self.before: list[tuple[int, Op | Repeat]] = []

    def path(self, path: Path) -> Calls:
        steps, size = path.steps, sum(source.size for source in path.sources)
        label = steps[0].label if steps else "output"
        if len(path.sources) == 1:
            self._resume(label, path.sources[0])
        elif self._join(path):
            size, steps = steps[0].layer.output_size, steps[1:]
        while steps:
            label, size = steps[0].label, steps[0].layer.output_size
            steps = self._step(steps[0], steps[1:])
        self._end(label, size, path.shift)
        return Calls(self.before, self.ops, self.scale)

    def _step(self, step: Step, rest: list[Step]) -> list[Step]:
        """It gives the steps that are left."""
        label, layer = step
        size, scale = layer.input_size, self.scale
        if isinstance(layer, Convolution | Pool) and scale and not scale.repeats(layer.window.channels):
            self._to_floats(size)
        if matrix := _matrix(layer):
            channels = layer.window.channels if isinstance(layer, Convolution) else size
            scale = self.scale or self._to_integers(label, size, matrix, channels)
            self.product = self.kernels.closer.get(label, self.kernels.product)
            self.scale = self.matrix(label, layer, scale, self._following(matrix.output_size, layer, rest))
        elif isinstance(layer, Pool) and self.scale:
            self.pool(label, layer)
        elif isinstance(layer, Cells):
            curve, self.scale = self.curve(Activation.TANH), hidden_scale(np.zeros(layer.output_size))
            self.ops.append(
                FixedCells(label=label, size=layer.output_size, initial=layer.initial, curve=curve)
            )
        elif self._is_integer_norm(layer):
            assert isinstance(layer, LayerNorm)
            scale = scale or self._to_integers(label, size, None, size)
            op, self.scale = layer_norm(label, layer, scale.repeated(size), self.tuning)
            self.ops.append(op)
            return [Step(label, Rescale(layer.scale, layer.offset)), *rest]
        elif isinstance(layer, Rescale | Activate) and scale and self._wants_integers([step, *rest]):
            return self._map(step, rest, scale)
        else:
            self._to_floats(size)
            self.waiting.append(step)
        return rest

    def _map(self, step: Step, rest: list[Step], scale: Scale) -> list[Step]:
        """One call takes a scale, an activation, or both."""
        label, layer = step
        size = layer.input_size
        if _is_sigmoid(layer):
            half = np.full(size, 0.5)
            layers = _scaling(half), Activate(size, Activation.TANH), Rescale(half, half)
            return [*(Step(label, each) for each in layers), *rest]
        activate = layer if isinstance(layer, Activate) else Activate(size, Activation.IDENTITY)
        rescale = layer if isinstance(layer, Rescale) else _scaling(np.ones(size))
        if (
            rescale is layer
            and rest
            and isinstance(later := rest[0].layer, Activate)
            and not _is_sigmoid(later)
        ):
            activate, rest = later, rest[1:]
        self.scale = self.map(label, rescale, activate, scale, self._following(size, layer, rest))
        return rest

    def _is_integer_norm(self, layer: Layer) -> bool:
        return (
            isinstance(layer, LayerNorm) and self.tuning.family.lacks_fpu and not self.kernels.floats_between
        )

    def _wants_integers(self, steps: Sequence[Step]) -> bool:
        """Whether they lead to something that gains from integers, through nothing that needs floats."""
        if self.kernels.floats_between:
            return not steps and any(isinstance(layer, Cells) for layer, _ in self.readers)
        for _, layer in steps:
            if _matrix(layer) or self._is_integer_norm(layer):
                return True
            if not isinstance(layer, Rescale | Activate | Combine):
                return False
        return any(_matrix(layer) or isinstance(layer, Combine | Cells) for layer, _ in self.readers)

    def _following(self, channels: int, layer: Layer, rest: list[Step]) -> Layer | None:
        """The matrix that alone reads the layer's integers, if one does."""
        for _, later in rest:
            if isinstance(later, Convolution | Pool) and later.window.channels % channels:
                return None
            if not isinstance(later, Pool):
                return _matrix(later)
            layer = later
        return _share(self.readers[0], layer.output_size) if len(self.readers) == 1 else None

    def _end(self, label: str, size: int, variable: str) -> None:
        """Integers that others will read are normalised here, once for them all."""
        layers = [reader.layer for reader in self.readers]
        shares = [share for reader in self.readers if (share := _share(reader, size))]
        if not self._wants_integers([]):
            self._to_floats(size)
        elif self.tuning.family.lacks_fpu and all(isinstance(layer, Dense | GRU) for layer in layers):
            only = shares[0] if len(shares) == len(layers) == 1 else None
            self.scale = self.scale or self._standardised(size, only)
        self._flush()
        if not self.scale:
            return
        self.scale, self.product = self.scale.repeated(size), WORDS
        if self.scale.loose and not all(isinstance(r, Combine) and r.operation != "product" for r in layers):
            self.scale = self.normalise(shares[0] if shares else _plain_reader(size), self.scale, size)
        self.scale = self.scale._replace(loose=False)
        if self.scale.shifted:
            self._keep_shift(label, size, variable)

    def _resume(self, label: str, source: Source) -> None:
        self.scale = source.scale
        if source.shift != NO_SHIFT:
            self.ops.append(Shift(label=label, size=source.size, operands=(Operand(source.shift),)))

    def _keep_shift(self, label: str, size: int, variable: str) -> None:
        self.ops.append(Shift(label=label, size=size, variable=variable, operands=(Operand("shift"),)))

    def _join(self, path: Path) -> bool:
        """Brings the sources to one kind of number. It says whether that took the first step too."""
        (label, layer), sizes = path.steps[0], [source.size for source in path.sources]
        combines = isinstance(layer, Combine) and sizes == [layer.size] * 2
        on_integers = isinstance(layer, Dense | GRU) or (combines and self._wants_integers(path.steps))
        on_integers &= any(source.scale for source in path.sources)
        sources = list(path.sources)
        for index, (size, scale, _) in enumerate(path.sources):
            part = _Lowering(self.kernels, self.tuning, [])
            if not on_integers:
                part._resume(label, sources[index])
                part._to_floats(size)
            elif not scale:
                scale = part._to_integers(label, size, _share(Reader(layer, sum(sizes[:index])), size), size)
                sources[index] = Source(size, scale, f"{path.shift}_{index}")
                part._keep_shift(label, size, sources[index].shift)
            self.before += [(index, op) for op in part.ops]
        if not on_integers:
            return False
        if isinstance(layer, Combine):
            before, ops, self.scale = combined(label, layer, sources, self.tuning)
        else:
            before, ops, self.scale = aligned(label, layer, sources, self.tuning)
        self.before += before
        self.ops += ops
        return combines

    def _flush(self) -> None:
        self.ops += [op for step in self.waiting for op in lower_on_floats(step, self.tuning)]
        self.waiting = []

    def _to_floats(self, size: int) -> None:
        if self.scale:
            units, shifted = self.scale.repeated(size).unit.astype(np.float32)[:, None], self.scale.shifted
            self.ops.append(
                Dequantise(label="output", size=size, tuning=self.tuning, columns=units, shifted=shifted)
            )
        self.scale = None

    def _to_integers(self, label: str, size: int, reader: Layer | None, channels: int) -> Scale:
        """Scales each float by its largest weight, or millimetres would take all the bits from radians."""
        reader = reader or _plain_reader(size)
        unit: Floats = np.ones(channels)
        strength = scales.strengths(reader, channels)
        is_uneven = strength.max() > self.kernels.product.imbalance * strength.min()
        if channels == size and self.tuning.family.lacks_fpu:
            if is_uneven and not self.waiting:
                self.waiting.append(Step(label, _scaling(np.ones(size))))
            if scale := self._standardised(size, reader):
                return scale
        if is_uneven or (self.waiting and isinstance(self.waiting[-1].layer, Rescale)):
            factors = scales.balance(strength)
            unit = scales.counted(unit, factors)
            self.waiting = fused([*self.waiting, Step(label, _scaling(np.resize(factors, size)))])
        self._flush()
        bits = scales.floor_bits(reader, np.resize(unit, reader.input_size) / FULL)
        floor = int(np.clip(126 + bits, 31, 254))
        self.ops.append(Guard(label=label, size=size, tuning=self.tuning))
        self.ops.append(Quantise(label=label, size=size, tuning=self.tuning, floor=floor))
        return Scale.full(unit * 2.0 ** (floor - 157), signed=True)

    def _standardised(self, size: int, reader: Layer | None) -> Scale | None:
        """Takes over a scale, and any clip after it, that the floats end in."""
        clip: Clip | None
        match [step.layer for step in self.waiting]:
            case [*earlier, Rescale() as rescale]:
                clip = None
            case [*earlier, Rescale() as rescale, Clip() as clip]:
                pass
            case _:
                return None
        reader, label = reader or _plain_reader(size), self.waiting[len(earlier)].label
        strength = scales.strengths(reader, size)
        unit = scales.counted(np.full(size, strength.max() / FULL), strength)
        if not (
            found := standardising(
                label, rescale, clip, unit * 2.0 ** scales.floor_bits(reader, unit), self.tuning
            )
        ):
            return None
        del self.waiting[len(earlier) :]
        self._flush()
        self.ops += [Guard(label=label, size=size, tuning=self.tuning), found[0]]
        return found[1]
