from functools import partial

import numpy as np

from codegen.model import GRU
from trainer.arrays import Array, Device
from trainer.mirrors import Mirror
from trainer.nn.slopes import SLOPES
from trainer.nn.trainable import Call, Tape, TrainableLayer, matrix_gradient, matrix_mirror


class TrainableGRU(TrainableLayer):
    """Rows come in three blocks: reset gate, update gate, candidate. A sigmoid is (1 + tanh(x / 2)) / 2."""

    layer: GRU
    learned = (
        ("weights_input", "biases_input"),
        ("weights_hidden", "biases_hidden"),
        ("initial_hidden_state",),
    )

    def __init__(self, layer: GRU, agents: int, device: Device, dtype: type) -> None:
        super().__init__(layer, agents, device, dtype)
        self.memory_size = agents * layer.output_size

    def forward(self, tape: Tape) -> list[Call]:
        size = self.layer.output_size
        tape.take_inputs(self.layer.input_size)
        tape.kept = [*(tape.zeros(3 * size) for _ in range(3)), tape.with_ones(size)]
        return [partial(self._advance, tape)]

    def backward(
        self, dy: Array, tape: Tape, to_input: bool, to_parameters: bool
    ) -> tuple[list[Call], Array]:
        d_sums, dx = tape.zeros(3 * self.layer.output_size), tape.zeros(self.layer.input_size)
        calls: list[Call] = [partial(self._go_back, dy, tape, d_sums, tape.zeros(), to_parameters)]
        if to_parameters:
            calls.append(matrix_gradient(d_sums, tape.inputs, self.gradients[0]))
        if to_input:
            calls.append(partial(np.matmul, self.matrices[0][:, :-1].T, d_sums, dx))
        return calls, dx

    def _advance(self, tape: Tape) -> None:
        (driving, recalling, initial), size = self.matrices, self.layer.output_size
        sums, recalled, outputs, before = tape.kept
        np.matmul(driving, tape.inputs, out=sums)
        hidden = memory = tape.memory.reshape(tape.y.shape[1:])
        tanh = self.layer.activation
        for step, reset in enumerate(tape.resets):
            old, total, recall, output = before[step, ..., :-1, :], sums[step], recalled[step], outputs[step]
            old[...] = hidden
            np.copyto(old, initial, where=reset)
            np.matmul(recalling, before[step], out=recall)
            gate_sums, candidate_sums = total[..., :-size, :], total[..., -size:, :]
            gate_sums += recall[..., :-size, :]
            gate_sums *= 0.5
            gates = output[..., :-size, :] = 0.5 + 0.5 * tanh(gate_sums)
            candidate_sums += gates[..., :size, :] * recall[..., -size:, :]
            candidate = output[..., -size:, :] = tanh(candidate_sums)
            change, hidden = gates[..., size:, :] * (old - candidate), tape.y[step]
            np.add(candidate, change, out=hidden)
        memory[...] = hidden

    def _go_back(self, dy: Array, tape: Tape, d_sums: Array, d_before: Array, to_parameters: bool) -> None:
        """Leaves in `d_sums` the gradient of what the input adds to each row."""
        _, d_recalling, d_initial = self.gradients
        slope = SLOPES[self.layer.activation]
        sums, recalled, outputs, before = tape.kept
        reset_sums, update_sums, candidate_sums = self._blocks(sums)
        reset, update, candidate = self._blocks(outputs)

        # How each recalled sum moves the new state. Only the state's own gradient needs a loop over time.
        to_reset, to_update, to_recalled = self._blocks(d_sums)
        to_candidate = (1 - update) * slope(candidate_sums, candidate, None)
        to_reset[...] = to_candidate * self._blocks(recalled)[2] * slope(reset_sums, 2 * reset - 1, None) / 4
        to_update[...] = (before[..., :-1, :] - candidate) * slope(update_sums, 2 * update - 1, None) / 4
        to_recalled[...] = to_candidate * reset

        blocks = d_sums.reshape(*dy.shape[:-2], 3, *dy.shape[-2:])
        backward_weights = self.matrices[1][:, :-1].T
        resets = tape.resets.astype(dy.dtype)
        for step in reversed(range(len(dy))):
            blocks[step] *= dy[step][..., None, :, :]
            d_old = np.matmul(backward_weights, d_sums[step], out=d_before[step])
            d_old += update[step] * dy[step]
            if step:
                dy[step - 1] += d_old * (1 - resets[step])

        if to_parameters:
            matrix_gradient(d_sums, before, d_recalling)()
            at_resets = d_before @ resets.reshape(len(dy), *[1] * (dy.ndim - 3), -1, 1)
            at_resets.reshape(-1, dy.shape[-2], 1).sum(0, out=d_initial)
        np.multiply(to_candidate, dy, out=to_recalled)  # the reset gate does not scale the input's share

    def mirrors(self, before: Mirror, after: Mirror) -> list[Mirror]:
        rows = Mirror.joined([after] * 3)
        return [matrix_mirror(rows, before), matrix_mirror(rows, after), after]

    def _blocks(self, rows: Array) -> list[Array]:
        size = self.layer.output_size
        return [rows[..., first : first + size, :] for first in (0, size, 2 * size)]
