"""Lowers a path to block floating point: integers whose common scale follows the data.

Every scale comes from the weights alone. It needs no calibration data, and no sum can overflow. Values stay
integers as long as a matrix, a sum or a product follows, and are floats for whatever else comes between.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from codegen.lowering import scales
from codegen.lowering.elementwise import FixedCombine, Operand, Shift, ShiftRight
from codegen.lowering.fixed_ops import Dequantise, Quantise
from codegen.lowering.floats import lower_on_floats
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


def _scaling(factors: Floats) -> Rescale:
    return Rescale(factors, np.zeros(len(factors)))


class _Lowering(IntegerCalls):
    """`scale` is None while the values are floats. Their layers wait, since they may yet be merged."""

    def __init__(self, kernels: FixedKernels, tuning: Tuning, readers: list[Reader]) -> None:
        super().__init__(tuning, kernels.noise)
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
        elif isinstance(layer, LayerNorm) and self.tuning.family.lacks_fpu:
            scale = scale or self._to_integers(label, size, None, size)
            op, self.scale = layer_norm(label, layer, scale.repeated(size), self.tuning)
            self.ops.append(op)
            return [Step(label, Rescale(layer.scale, layer.offset)), *rest]
        elif isinstance(layer, Rescale | Activate) and scale and self._wants_integers([step, *rest]):
            rescale, activate = (
                (layer, None) if isinstance(layer, Rescale) else (_scaling(np.ones(size)), layer)
            )
            if not activate and rest and isinstance(following := rest[0].layer, Activate):
                activate, rest = following, rest[1:]
            self.scale = self.map(label, rescale, activate, scale, self._following(size, layer, rest))
        else:
            self._to_floats(size)
            self.waiting.append(step)
        return rest

    def _wants_integers(self, steps: Sequence[Step]) -> bool:
        """Whether they lead to something that gains from integers, through nothing that needs floats."""
        for _, layer in steps:
            if _matrix(layer) or (isinstance(layer, LayerNorm) and self.tuning.family.lacks_fpu):
                return True
            has_table = isinstance(layer, Activate) and layer.activation is not Activation.SIGMOID
            if not (has_table or isinstance(layer, Rescale | Combine)):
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
            self.scale = self.scale or self._standardised(
                size, shares[0] if len(shares) == len(layers) == 1 else None
            )
        self._flush()
        if not self.scale:
            return
        self.scale, self.product = self.scale.repeated(size), WORDS
        if self.scale.loose and not all(isinstance(r, Combine) and r.operation != "product" for r in layers):
            self.scale = self.normalise(shares[0] if shares else _plain_reader(size), self.scale, size)
        self.scale = self.scale._replace(loose=False)
        if self.scale.shifted:
            self.ops.append(Shift(label=label, size=size, variable=variable, operands=(Operand("shift"),)))

    def _resume(self, label: str, source: Source) -> None:
        self.scale = source.scale
        if source.shift != NO_SHIFT:
            self.ops.append(Shift(label=label, size=source.size, operands=(Operand(source.shift),)))

    def _join(self, path: Path) -> bool:
        """Brings the sources to one kind of number. It says whether that took the first step too."""
        (label, layer), sizes = path.steps[0], [source.size for source in path.sources]
        combines = isinstance(layer, Combine) and sizes == [layer.size] * 2
        on_integers = isinstance(layer, Dense | GRU) or (combines and self._wants_integers(path.steps))
        on_integers &= any(source.scale for source in path.sources)
        sources = []
        for index, source in enumerate(path.sources):
            part = _Lowering(self.kernels, self.tuning, [])
            if not on_integers:
                part._resume(label, source)
                part._to_floats(source.size)
            elif not source.scale:
                share = _share(Reader(layer, sum(sizes[:index])), source.size)
                scale, variable = (
                    part._to_integers(label, source.size, share, source.size),
                    f"{path.shift}_{index}",
                )
                part.ops.append(
                    Shift(label=label, size=source.size, variable=variable, operands=(Operand("shift"),))
                )
                source = Source(source.size, scale, variable)
            self.before += [(index, op) for op in part.ops]
            sources.append(source)
        if on_integers and isinstance(layer, Combine):
            self._combine(label, layer, sources)
        elif on_integers:
            self._align(label, layer, sources)
        return on_integers and combines

    def _share_shift(
        self, label: str, sources: list[Source], operands: list[Operand], adds: bool = False
    ) -> bool:
        """It says whether the result has a shift."""
        shifted = tuple(operand for operand in operands if operand.shift != NO_SHIFT)
        if shifted:
            self.before.append((0, Shift(label=label, size=sources[0].size, operands=shifted, adds=adds)))
        return bool(shifted)

    def _align(self, label: str, layer: Layer, sources: list[Source]) -> None:
        parts = [source.scale for source in sources if source.scale]
        coarser = scales.levelling(layer, parts)
        operands = [Operand(source.shift, bits) for source, bits in zip(sources, coarser, strict=True)]
        shifted = self._share_shift(label, sources, operands)
        for index, (source, operand) in enumerate(zip(sources, operands, strict=True)):
            others = (other for other in operands if other is not operand)
            if operand.coarser or any(other.shift != NO_SHIFT for other in others):
                op = ShiftRight(
                    label=label, size=source.size, tuning=self.tuning, shifted=shifted, operand=operand
                )
                self.before.append((index, op))
        self.scale = scales.joined(parts, coarser, shifted)

    def _combine(self, label: str, layer: Combine, sources: list[Source]) -> None:
        left, right = (source.scale for source in sources if source.scale)
        is_product, sides = layer.operation == "product", tuple(source.shift for source in sources)
        shifted = self._share_shift(label, sources, [Operand(side) for side in sides], adds=is_product)
        self.scale, multipliers = (
            scales.of_product(left, right) if is_product else scales.of_sum(left, right),
            None,
        )
        if not is_product:
            units = np.column_stack(
                [left.unit, -right.unit if layer.operation == "difference" else right.unit]
            )
            multipliers = scales.integers(units * 2**32, self.scale.unit[:, None])
        self.ops.append(
            FixedCombine(
                label=label,
                size=layer.size,
                tuning=self.tuning,
                multipliers=multipliers,
                sides=sides,
                shifted=shifted,
            )
        )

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
        if channels == size and self.tuning.family.lacks_fpu and (scale := self._standardised(size, reader)):
            return scale
        reader, unit = reader or _plain_reader(size), np.ones(channels)
        strength = scales.strengths(reader, channels)
        is_free = bool(self.waiting) and isinstance(self.waiting[-1].layer, Rescale)
        if is_free or strength.max() > self.kernels.product.imbalance * strength.min():
            factors = scales.balance(strength)
            unit = scales.counted(unit, factors)
            self.waiting = fused([*self.waiting, Step(label, _scaling(np.resize(factors, size)))])
        self._flush()
        floor = int(
            np.clip(126 + scales.floor_bits(reader, np.resize(unit, reader.input_size) / FULL), 31, 254)
        )
        self.ops.append(Guard(label=label, size=size, tuning=self.tuning))
        self.ops.append(Quantise(label=label, size=size, tuning=self.tuning, floor=floor))
        return Scale.full(unit * 2.0 ** (floor - 157), signed=True)

    def _standardised(self, size: int, reader: Layer | None) -> Scale | None:
        """Takes over a scale, and any clip after it, that the floats end in."""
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
