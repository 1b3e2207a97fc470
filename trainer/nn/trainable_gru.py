import numpy as np

from codegen.model import GRU
from trainer.arrays import Array, Device
from trainer.mirrors import Mirror
from trainer.nn.slopes import SLOPES
from trainer.nn.trainable import Tape, TrainableLayer, differentiate, matrix_mirror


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

    def forward(self, x: Array, tape: Tape) -> None:
        (driving, recalling, initial), size = self.matrices, self.layer.output_size
        sums, recalled, outputs, before = self._buffers(tape)
        if x is not tape.x:
            tape.x[...] = x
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

    def backward(self, dy: Array, tape: Tape, to_input: bool, to_parameters: bool) -> Array:
        (driving, recalling, _), (d_driving, d_recalling, d_initial) = self.matrices, self.gradients
        slope = SLOPES[self.layer.activation]
        sums, recalled, outputs, before = self._buffers(tape)
        reset_sums, update_sums, candidate_sums = self._blocks(sums)
        reset, update, candidate = self._blocks(outputs)

        # How each recalled sum moves the new state. Only the state's own gradient needs a loop over time.
        d_sums = tape["d_sums", sums.shape[-2]]
        to_reset, to_update, to_recalled = self._blocks(d_sums)
        to_candidate = (1 - update) * slope(candidate_sums, candidate, None)
        to_reset[...] = to_candidate * self._blocks(recalled)[2] * slope(reset_sums, 2 * reset - 1, None) / 4
        to_update[...] = (before[..., :-1, :] - candidate) * slope(update_sums, 2 * update - 1, None) / 4
        to_recalled[...] = to_candidate * reset

        blocks = d_sums.reshape(*dy.shape[:-2], 3, *dy.shape[-2:])
        d_before, backward_weights = tape["d_before", dy.shape[-2]], recalling[:, :-1].T
        resets = tape.resets.astype(dy.dtype)
        for step in reversed(range(len(dy))):
            blocks[step] *= dy[step][..., None, :, :]
            d_old = np.matmul(backward_weights, d_sums[step], out=d_before[step])
            d_old += update[step] * dy[step]
            if step:
                dy[step - 1] += d_old * (1 - resets[step])

        if to_parameters:
            differentiate(d_recalling, d_sums, before)
            at_resets = d_before @ resets.reshape(len(dy), *[1] * (dy.ndim - 3), -1, 1)
            at_resets.reshape(-1, dy.shape[-2], 1).sum(0, out=d_initial)
        np.multiply(to_candidate, dy, out=to_recalled)  # the reset gate does not scale the input's share
        if to_parameters:
            differentiate(d_driving, d_sums, tape.inputs)
        dx = tape["dx", self.layer.input_size]
        return np.matmul(driving[:, :-1].T, d_sums, out=dx) if to_input else dy

    def mirrors(self, before: Mirror, after: Mirror) -> list[Mirror]:
        rows = Mirror.joined([after] * 3)
        return [matrix_mirror(rows, before), matrix_mirror(rows, after), after]

    def _buffers(self, tape: Tape) -> list[Array]:
        size = self.layer.output_size
        before = tape["before", size + 1]
        before[..., -1, :] = 1
        return [*(tape[name, 3 * size] for name in ("sums", "recalled", "outputs")), before]

    def _blocks(self, rows: Array) -> list[Array]:
        size = self.layer.output_size
        return [rows[..., first : first + size, :] for first in (0, size, 2 * size)]
