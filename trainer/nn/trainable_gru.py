import numpy as np

from codegen.model import GRU
from trainer.arrays import Array, Device
from trainer.mirrors import Mirror
from trainer.nn.slopes import SLOPES
from trainer.nn.trainable import Tape, TrainableLayer


class TrainableGRU(TrainableLayer):
    """Rows come in three blocks: reset gate, update gate, candidate. A sigmoid is (1 + tanh(x / 2)) / 2."""

    layer: GRU
    learned = ("weights_input", "biases_input", "weights_hidden", "biases_hidden", "initial_hidden_state")

    def __init__(self, layer: GRU, agents: int, device: Device, dtype: type) -> None:
        super().__init__(layer, agents, device, dtype)
        self.memory_size = agents * layer.output_size

    def forward(self, x: Array, tape: Tape) -> Array:
        p, size, tanh = self.parameters, self.layer.output_size, self.layer.activation
        sums, recalled, outputs, before, after = self._buffers(tape)
        np.matmul(p["weights_input"], x, out=sums)
        sums += p["biases_input"]
        hidden = memory = tape.memory.reshape(before.shape[1:])
        for step, reset in enumerate(tape.resets):
            old, total, recall, output = before[step], sums[step], recalled[step], outputs[step]
            old[...] = hidden
            np.copyto(old, p["initial_hidden_state"], where=reset)
            np.matmul(p["weights_hidden"], old, out=recall)
            recall += p["biases_hidden"]
            gate_sums, candidate_sums = total[..., :-size, :], total[..., -size:, :]
            gate_sums += recall[..., :-size, :]
            gate_sums *= 0.5
            gates = output[..., :-size, :] = 0.5 + 0.5 * tanh(gate_sums)
            candidate_sums += gates[..., :size, :] * recall[..., -size:, :]
            candidate = output[..., -size:, :] = tanh(candidate_sums)
            hidden = np.add(candidate, gates[..., size:, :] * (old - candidate), out=after[step])
        memory[...] = hidden
        return after

    def backward(self, dy: Array, tape: Tape, to_input: bool, to_parameters: bool) -> Array:
        p, slope = self.parameters, SLOPES[self.layer.activation]
        sums, recalled, outputs, before, _ = self._buffers(tape)
        reset_sums, update_sums, candidate_sums = self._blocks(sums)
        reset, update, candidate = self._blocks(outputs)

        # How each recalled sum moves the new state. Only the state's own gradient needs a loop over time.
        d_sums = tape["d_sums", sums.shape[-2]]
        to_reset, to_update, to_recalled = self._blocks(d_sums)
        to_candidate = (1 - update) * slope(candidate_sums, candidate, None)
        to_reset[...] = to_candidate * self._blocks(recalled)[2] * slope(reset_sums, 2 * reset - 1, None) / 4
        to_update[...] = (before - candidate) * slope(update_sums, 2 * update - 1, None) / 4
        to_recalled[...] = to_candidate * reset

        blocks = d_sums.reshape(*dy.shape[:-2], 3, *dy.shape[-2:])
        d_before, backward_weights = tape["d_before", dy.shape[-2]], p["weights_hidden"].T
        resets = tape.resets.astype(dy.dtype)
        for step in reversed(range(len(dy))):
            blocks[step] *= dy[step][..., None, :, :]
            d_old = np.matmul(backward_weights, d_sums[step], out=d_before[step])
            d_old += update[step] * dy[step]
            if step:
                dy[step - 1] += d_old * (1 - resets[step])

        if to_parameters:
            self.differentiate("weights_hidden", "biases_hidden", d_sums, before, tape)
            at_resets = d_before @ resets.reshape(len(dy), *[1] * (dy.ndim - 3), -1, 1)
            at_resets.reshape(-1, dy.shape[-2], 1).sum(0, out=self.gradients["initial_hidden_state"])
        np.multiply(to_candidate, dy, out=to_recalled)  # the reset gate does not scale the input's share
        if to_parameters:
            self.differentiate("weights_input", "biases_input", d_sums, tape.x, tape)
        dx = tape["dx", self.layer.input_size]
        return np.matmul(p["weights_input"].T, d_sums, out=dx) if to_input else dy

    def mirrors(self, before: Mirror, after: Mirror) -> dict[str, Mirror]:
        rows = Mirror.joined([after] * 3)
        return dict(
            zip(self.learned, (rows.outer(before), rows, rows.outer(after), rows, after), strict=True)
        )

    def _buffers(self, tape: Tape) -> list[Array]:
        blocks = {"sums": 3, "recalled": 3, "outputs": 3, "before": 1, "after": 1}
        return [tape[name, count * self.layer.output_size] for name, count in blocks.items()]

    def _blocks(self, rows: Array) -> list[Array]:
        size = self.layer.output_size
        return [rows[..., first : first + size, :] for first in (0, size, 2 * size)]
