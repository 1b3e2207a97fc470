"""A tree of layers, made trainable."""

import math
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike

import numpy as np

import codegen
from codegen.errors import CodegenError
from codegen.model import GRU, MLP, Activation, Dense, Layer, MultiAgent, Sequential, Standardize
from codegen.model.containers import in_series, walk, with_leaves
from trainer.arrays import CPU, Array, Device, on_host
from trainer.mirrors import Mirror
from trainer.nn.trainable import Tape, TrainableLayer
from trainer.nn.trainable_dense import TrainableDense
from trainer.nn.trainable_gru import TrainableGRU
from trainer.nn.trainable_standardize import TrainableStandardize

_TRAINABLES: dict[type, type[TrainableLayer]] = {
    Dense: TrainableDense,
    GRU: TrainableGRU,
    Standardize: TrainableStandardize,
}


class _Pass:
    """The layers, each with a tape that fits the last input."""

    def __init__(
        self, trainables: list[TrainableLayer], device: Device, dtype: type, recurrent: bool
    ) -> None:
        self.taped = [(trainable, Tape(device, dtype)) for trainable in trainables]
        self._recurrent, self._shape = recurrent, tuple[int, ...]()

    def run(self, x: Array) -> Array:
        if x.shape != self._shape:
            self._fit(x.shape)
        for trainable, tape in self.taped:
            tape.x = x = x.reshape(tape.input_shape)
            tape.y = x = trainable.forward(x, tape)
        return x

    def _fit(self, shape: tuple[int, ...]) -> None:
        """Each agent's slice gets an axis, which matrix products pass over."""
        inputs = self.taped[0][0].agents * self.taped[0][0].layer.input_size
        if len(shape) not in (2, 3) or shape[-2] != inputs:
            raise CodegenError(f"the input is {list(shape)}, not [steps, {inputs}, batch]")
        steps = math.prod(shape[:-2])
        time = [steps] if steps > 1 or self._recurrent else []
        for trainable, tape in self.taped:
            agents = [trainable.agents] if trainable.agents > 1 else []
            tape.fit((*time, *agents, trainable.layer.input_size, shape[-1]))
        self._shape = shape


class Network:
    """Maps [steps, inputs, batch] to [steps, outputs, batch]. With the batch last, small layers run fastest.

    One step may also be given as [inputs, batch].

    `parameters` and `gradient` are flat vectors, so one call adds, copies, scales or compares all of them.
    `log_std` is learned if the last MLP has one, or if `std` is given.
    """

    saved = ("parameters", "trainables")

    def __init__(
        self, layers: Layer, *, std: float | None = None, device: Device = CPU, dtype: type = np.float32
    ) -> None:
        self.layers, self.device = layers, device
        self.trainables = [_trainable(leaf, agents, device, dtype) for leaf, agents in in_series(layers)]
        self._mirrors: list[tuple[Array, Array]] = []

        arrays = [
            getattr(trainable.layer, name) for trainable in self.trainables for name in trainable.learned
        ]
        stored = [n.log_std for n in walk(layers) if isinstance(n, MLP) and n.log_std is not None]
        size = self.trainables[-1].layer.output_size
        log_std = np.full(size, np.log(std)) if std else stored[-1] if stored else np.zeros(0)
        self.parameters = device.put(np.concatenate([a.ravel() for a in (*arrays, log_std)]), dtype)
        self.gradient, self._latest = np.zeros_like(self.parameters), np.zeros_like(self.parameters)
        first = 0
        for trainable in self.trainables:
            for name in trainable.learned:
                array = getattr(trainable.layer, name)
                for views, flat in (
                    (trainable.parameters, self.parameters),
                    (trainable.gradients, self._latest),
                ):
                    views[name] = flat[first : first + array.size].reshape(len(array), -1)
                first += array.size
        self.log_std, self.log_std_gradient = self.parameters[first:], self.gradient[first:]

        ends = np.cumsum([trainable.memory_size for trainable in self.trainables]).tolist()
        self._memory_rows = [
            slice(end - s.memory_size, end) for s, end in zip(self.trainables, ends, strict=True)
        ]
        self.recurrent = ends[-1] > 0
        self._kept, self._passing = (_Pass(self.trainables, device, dtype, self.recurrent) for _ in range(2))
        self.taped = self._kept.taped
        self._first_learned = next((i for i, trainable in enumerate(self.trainables) if trainable.learned), 0)

    def memory(self, batch: int) -> Array:
        """The recurrent state at the start of an episode: [values, batch]."""
        memory = self.device.zeros(self._memory_rows[-1].stop, batch, dtype=self.parameters.dtype)
        for trainable, rows in zip(self.trainables, self._memory_rows, strict=True):
            if trainable.memory_size:
                memory[rows].reshape(trainable.agents, -1, batch)[:] = trainable.parameters[
                    "initial_hidden_state"
                ]
        return memory

    def evaluate(self, x: Array, memory: Array | None = None, resets: Array | None = None) -> Array:
        """Keeps nothing for `backward`. It advances `memory`, and starts from reset without one.

        Where `resets` [steps, batch] is true, the memory is reset before that step.
        """
        return self._run(self._passing, x, memory, resets)

    step = evaluate

    def forward(self, x: Array, memory: Array | None = None, resets: Array | None = None) -> Array:
        """Like `evaluate`, but it leaves `memory` as it was. Do not change `x` before `backward`."""
        return self._run(self._kept, x, memory if memory is None else memory.copy(), resets)

    def backward(self, dy: Array, *, to_input: bool = False, to_parameters: bool = True) -> Array | None:
        """Adds to `gradient`, returns the input's gradient, or both, for the last `forward`."""
        shape, dy = dy.shape, dy.astype(self.parameters.dtype, order="C")
        taped = self.taped[0 if to_input else self._first_learned :]
        for trainable, tape in reversed(taped):
            goes_on = to_input or trainable is not taped[0][0]
            dy = trainable.backward(dy.reshape(tape.y.shape), tape, goes_on, to_parameters)
        if to_parameters:
            self.add_layer_gradients()
        return dy.reshape(*shape[:-2], -1, shape[-1]).copy() if to_input else None

    def add_layer_gradients(self) -> None:
        self.gradient += self._latest

    def _run(self, through: _Pass, x: Array, memory: Array | None, resets: Array | None) -> Array:
        shape = x.shape
        if self.recurrent:
            begins = self.device.zeros(math.prod(shape[:-2]), shape[-1], dtype=bool)
            if resets is not None:
                begins[:] = resets
            if memory is None:
                memory, begins[0] = self.memory(shape[-1]), True
            for (_, tape), rows in zip(through.taped, self._memory_rows, strict=True):
                tape.memory, tape.resets = memory[rows], begins
        return through.run(x).reshape(*shape[:-2], -1, shape[-1]).copy()

    def track(self, x: Array) -> None:
        """Adds inputs to the running statistics of the first layer, if that standardizes."""
        if isinstance(first := self.trainables[0], TrainableStandardize):
            first.track(x.reshape(len(x), first.agents, -1, x.shape[-1]))

    def zero_gradient(self) -> None:
        self.gradient.fill(0)

    def gradient_norm(self) -> Array:
        result: Array = np.sqrt(self.gradient @ self.gradient)
        return result

    def clip_gradient(self, norm: float) -> None:
        self.gradient *= norm / np.maximum(self.gradient_norm(), norm)

    def step_shares(self, inputs: int) -> Array:
        """For each parameter 1, or less for a later layer that has more than `inputs` inputs.

        Adam moves all of a unit's weights by about the same step. After a ReLU their effects add up, and in
        a wide layer they would push units to where they never fire again.
        """
        shares = [
            np.full(array.size, min(inputs / array.shape[1], 1) if index > self._first_learned else 1)
            for index, trainable in enumerate(self.trainables)
            for array in trainable.parameters.values()
        ]
        return self.device.put(np.concatenate([*shares, np.ones(len(self.log_std))]))

    def tie(self, mirrors: Sequence[tuple[Mirror, Mirror]]) -> None:
        """Makes a mirrored input give the mirrored output, for up to two (input, output) pairs.

        `tie_gradient` then keeps it so. A standardize layer must itself be symmetric.
        """
        last = max(index for index, trainable in enumerate(self.trainables) if trainable.learned)
        for number, (before, output) in enumerate(mirrors):
            parts: list[Mirror] = []
            for index, trainable in enumerate(self.trainables):
                if trainable.learned:
                    after = output if index == last else Mirror.swapping(trainable.layer.output_size, number)
                    parts += trainable.mirrors(before, after).values()
                    before = after
            if len(self.log_std):
                parts.append(output.unsigned())
            order, signs = Mirror.joined(parts)
            values, places = on_host(self.parameters), np.arange(len(order))
            values = np.where(places <= order, values, signs * values[order])
            values[(places == order) & (signs < 0)] = 0  # each is its own negative
            self.parameters[:] = self.device.put(values, values.dtype)
            self._mirrors.append((self.device.put(order, np.intp), self.device.put(signs)))

    def tie_gradient(self) -> None:
        """Averages the gradient with those that the mirrored samples would give."""
        for order, signs in self._mirrors:
            self.gradient += signs * self.gradient.take(order)
            self.gradient *= 0.5

    def copy(self) -> Network:
        twin = Network(self.frozen(), device=self.device, dtype=self.parameters.dtype.type, std=self._any_std)
        twin.parameters[:], twin._mirrors = self.parameters, list(self._mirrors)
        for theirs, ours in zip(twin.trainables, self.trainables, strict=True):
            if isinstance(theirs, TrainableStandardize) and isinstance(ours, TrainableStandardize):
                theirs.count, theirs.moments[:] = ours.count, ours.moments
        return twin

    @property
    def _any_std(self) -> float | None:
        return 1.0 if len(self.log_std) else None

    def _numbers(self) -> Array:
        statistics = (s for s in self.trainables if isinstance(s, TrainableStandardize))
        return np.concatenate(
            [self.parameters, *(a.ravel() for s in statistics for a in (s.mean, s.precision))]
        )

    def difference(self, other: Network) -> float:
        """The sum of the absolute differences of all parameters and statistics."""
        return float(np.abs(self._numbers() - other._numbers()).sum())

    def is_finite(self) -> bool:
        return bool(np.isfinite(self._numbers()).all())

    def frozen(self) -> Layer:
        """The layers with today's values."""
        layers = with_leaves(self.layers, (trainable.frozen() for trainable in self.trainables))
        return _with_log_std(layers, on_host(self.log_std))

    def save(self, path: str | PathLike[str]) -> None:
        codegen.save(codegen.Policy(self.frozen()), path)

    @classmethod
    def load(cls, path: str | PathLike[str], device: Device = CPU) -> Network:
        policy = codegen.load(path)
        if policy.network is not policy.actor:
            raise CodegenError(
                f"{path} also clips or scales, which a network alone would lose; use codegen.load"
            )
        return cls(policy.actor, device=device)


def _trainable(leaf: Layer, agents: int, device: Device, dtype: type) -> TrainableLayer:
    if type(leaf) not in _TRAINABLES:
        raise CodegenError(f"the trainer has no backward pass for a layer of the kind '{leaf}'")
    if isinstance(leaf, Dense) and leaf.activation is Activation.GELU_ERF and device.xp is not np:
        raise CodegenError("gelu_erf runs only on the CPU; use gelu_tanh")
    return _TRAINABLES[type(leaf)](leaf, agents, device, dtype)


def _with_log_std(layer: Layer, log_std: Array) -> Layer:
    if isinstance(layer, MLP):
        return layer if layer.log_std is None else replace(layer, log_std=log_std)
    if isinstance(layer, Sequential):
        return Sequential([*layer.layers[:-1], _with_log_std(layer.layers[-1], log_std)])
    return (
        replace(layer, content=_with_log_std(layer.content, log_std))
        if isinstance(layer, MultiAgent)
        else layer
    )
