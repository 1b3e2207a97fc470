"""A tree of layers, made trainable."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from os import PathLike

import numpy as np

import codegen
from codegen.errors import CodegenError
from codegen.model import GRU, MLP, Activation, Dense, Layer, MultiAgent, Sequential, Standardize
from codegen.model.containers import in_series, walk, with_leaves
from trainer.arrays import CPU, Array, Device, adjoining, on_host
from trainer.mirrors import Mirror
from trainer.nn.passes import Passes
from trainer.nn.products import Products, TrainableProducts
from trainer.nn.trainable import TrainableLayer
from trainer.nn.trainable_dense import TrainableDense
from trainer.nn.trainable_gru import TrainableGRU
from trainer.nn.trainable_standardize import TrainableStandardize

_TRAINABLES: dict[type, type[TrainableLayer]] = {
    Dense: TrainableDense,
    GRU: TrainableGRU,
    Products: TrainableProducts,
    Standardize: TrainableStandardize,
}
_SHAPES_KEPT = 6


class Network:
    """Maps [steps, inputs, batch] to [steps, outputs, batch]. With the batch last, small layers run fastest.

    One step may also be given as [inputs, batch].

    `parameters` and `gradient` are flat vectors, so one call adds, copies, scales or compares all of them.
    `log_std` is learned if the last MLP has one, or if `std` is given.
    """

    saved = ("parameters", "trainables")
    passes: Passes  # of the last `forward`

    def __init__(
        self, layers: Layer, *, std: float | None = None, device: Device = CPU, dtype: type = np.float32
    ) -> None:
        self.layers, self.device = layers, device
        self.trainables = [_trainable(leaf, agents, device, dtype) for leaf, agents in in_series(layers)]
        self._mirrors: list[tuple[Array, Array]] = []

        initial = [matrix for trainable in self.trainables for matrix in trainable.initial_matrices()]
        stored = [n.log_std for n in walk(layers) if isinstance(n, MLP) and n.log_std is not None]
        size = self.trainables[-1].layer.output_size
        log_std = np.full(size, np.log(std)) if std else stored[-1] if stored else np.zeros(0)
        self._shapes = [matrix.shape for matrix in initial]
        self.parameters = device.put(np.concatenate([a.ravel() for a in (*initial, log_std)]), dtype)
        self.gradient, self._latest = np.zeros_like(self.parameters), np.zeros_like(self.parameters)
        for trainable, matrices in self.matrices(self.parameters).items():
            trainable.matrices = matrices
        for trainable, matrices in self.matrices(self._latest).items():
            trainable.gradients = matrices
        first = len(self.parameters) - len(log_std)
        self.log_std, self.log_std_gradient = self.parameters[first:], self.gradient[first:]

        self._memory_rows = adjoining(trainable.memory_size for trainable in self.trainables)
        self.recurrent = self._memory_rows[-1].stop > 0
        passes = partial(Passes, self.trainables, device, dtype)
        self._kept, self._passing = (lru_cache(_SHAPES_KEPT)(passes) for _ in range(2))

    def matrices(self, flat: Array) -> dict[TrainableLayer, list[Array]]:
        """Each layer's views of a vector that is laid out like `parameters`."""
        parts = adjoining(map(math.prod, self._shapes))
        views = [flat[part].reshape(shape) for part, shape in zip(parts, self._shapes, strict=True)]
        return {trainable: [views.pop(0) for _ in trainable.learned] for trainable in self.trainables}

    def memory(self, batch: int) -> Array:
        """The recurrent state at the start of an episode: [values, batch]."""
        memory = self.device.zeros(self._memory_rows[-1].stop, batch, dtype=self.parameters.dtype)
        for trainable, rows in zip(self.trainables, self._memory_rows, strict=True):
            if trainable.memory_size:
                memory[rows].reshape(trainable.agents, -1, batch)[:] = trainable.matrices[-1]
        return memory

    def evaluate(self, x: Array, memory: Array | None = None, resets: Array | None = None) -> Array:
        """Keeps nothing for `backward`. It advances `memory`, and starts from reset without one.

        Where `resets` [steps, batch] is true, the memory is reset before that step.
        """
        return self._run(self._passing(x.shape), x, memory, resets)

    step = evaluate

    def forward(self, x: Array, memory: Array | None = None, resets: Array | None = None) -> Array:
        """Like `evaluate`, but it leaves `memory` as it was."""
        self.passes = self._kept(x.shape)
        return self._run(self.passes, x, memory if memory is None else memory.copy(), resets)

    def backward(self, dy: Array, *, to_input: bool = False, to_parameters: bool = True) -> Array | None:
        """Adds to `gradient`, returns the input's gradient, or both, for the last `forward`."""
        dx = self.passes.backward(dy, to_input, to_parameters)
        if to_parameters:
            self.add_layer_gradients()
        return dx

    def add_layer_gradients(self) -> None:
        self.gradient += self._latest

    def _run(self, passes: Passes, x: Array, memory: Array | None, resets: Array | None) -> Array:
        if self.recurrent:
            begins = self.device.zeros(math.prod(x.shape[:-2]), x.shape[-1], dtype=bool)
            if resets is not None:
                begins[:] = resets
            if memory is None:
                memory, begins[0] = self.memory(x.shape[-1]), True
            for tape, rows in zip(passes.tapes.values(), self._memory_rows, strict=True):
                tape.memory, tape.resets = memory[rows], begins
        return passes.forward(x)

    def track(self, x: Array) -> None:
        """Adds inputs to the running statistics of the first layer, if that standardizes."""
        if isinstance(first := self.trainables[0], TrainableStandardize):
            first.track(x.reshape(len(x), first.agents, -1, x.shape[-1]))

    def zero_gradient(self) -> None:
        self.gradient.fill(0)

    def gradient_norm(self) -> Array:
        result: Array = np.sqrt(self.gradient.dot(self.gradient))
        return result

    def clip_gradient(self, norm: float) -> None:
        if (found := float(self.gradient_norm())) > norm:
            self.gradient *= norm / found

    def step_shares(self, inputs: int) -> Array:
        """For each parameter 1, or less for a later layer that has more than `inputs` inputs.

        Adam moves all of a unit's weights by about the same step. After a ReLU their effects add up, and in
        a wide layer they would push units to where they never fire again.
        """
        shares = np.ones_like(self.parameters)
        for trainable, matrices in [each for each in self.matrices(shares).items() if each[1]][1:]:
            for view in trainable.named(matrices).values():
                view[...] = min(inputs / view.shape[1], 1)
        return shares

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
                    parts += trainable.mirrors(before, after)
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
        gradient = self.gradient
        for order, signs in self._mirrors:
            gradient += signs * gradient[order]
        if self._mirrors:
            gradient *= 0.5 ** len(self._mirrors)

    def tied_groups(self, trainable: TrainableLayer) -> Array | None:
        """A row for each group of the layer's parameters that move as one, with their signs."""
        if not self._mirrors:
            return None
        own = self.matrices(np.arange(len(self.parameters)))[trainable][0].ravel()
        groups = np.eye(len(own), dtype=np.float32)
        for order, signs in self._mirrors:
            groups += on_host(signs)[own] * groups[:, on_host(order)[own] - own[0]]
        is_first = np.abs(groups).argmax(1) == np.arange(len(own))
        return self.device.put(np.sign(groups[is_first]))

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
