from functools import partial

import numpy as np

from codegen.model import Standardize
from trainer.arrays import Array, Device, on_host
from trainer.nn.trainable import Call, Tape, TrainableLayer


class TrainableStandardize(TrainableLayer):
    """Keeps its statistics until it is given data to `track`. Then they are those of all that data."""

    saved = ("mean", "precision", "count", "moments")

    def __init__(self, layer: Standardize, agents: int, device: Device, dtype: type) -> None:
        super().__init__(layer, agents, device, dtype)
        self.mean, self.precision = (
            device.put(array[:, None], dtype) for array in (layer.mean, layer.factor)
        )
        self.count, self.moments = 0, device.zeros(2, layer.input_size, dtype=np.float64)

    def forward(self, tape: Tape) -> list[Call]:
        x = tape.x = tape.y
        mean, precision, tracked = tape.table(), tape.table(), -1

        def standardize() -> None:
            nonlocal tracked
            if tracked != self.count:
                mean[:], precision[:], tracked = self.mean, self.precision, self.count
            np.multiply(np.subtract(x, mean, x), precision, x)

        return [standardize]

    def backward(
        self, dy: Array, tape: Tape, to_input: bool, to_parameters: bool
    ) -> tuple[list[Call], Array]:
        return [partial(np.multiply, dy, self.precision, dy)], dy

    def track(self, x: Array) -> None:
        samples = np.moveaxis(x, -2, 0).reshape(x.shape[-2], -1).astype(np.float64)
        mean, variance = self.moments
        self.count += samples.shape[1]
        share, shift = samples.shape[1] / self.count, samples.mean(1) - mean
        mean += share * shift
        variance += share * (samples.var(1) - variance + (1 - share) * shift**2)
        # An input that has not varied is left at its size, where 1 / std would blow up its first change.
        spread = np.sqrt(variance)
        self.mean[:, 0] = mean
        self.precision[:, 0] = 1 / np.where(spread > 1e-6 * np.abs(mean) + 1e-9, spread, 1)

    def frozen(self) -> Standardize:
        return Standardize(on_host(self.mean)[:, 0], on_host(self.precision)[:, 0])
