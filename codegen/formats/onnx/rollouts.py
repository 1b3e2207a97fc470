"""The graph's own actions, step by step, with each state output fed back to its input."""

from collections.abc import Iterable

import numpy as np

from codegen.errors import CodegenError, at, quoted
from codegen.formats.onnx.evaluator import Operation
from codegen.formats.onnx.file import Array, described
from codegen.formats.onnx.signals import Flow, Signal
from codegen.formats.onnx.trace import Trace
from codegen.model.arrays import Floats


class Rollouts:
    def __init__(
        self, trace: Trace, action: str, signals: Iterable[Signal], cell_states: dict[str, str]
    ) -> None:
        self._flows = {name: value for name, value in trace.values.items() if isinstance(value, Flow)}
        self._constants = {
            name: value for name, value in trace.values.items() if isinstance(value, np.ndarray)
        }
        self._observations, self._action = trace.interpreter.observations, action
        self._batch = trace.interpreter.batch
        self._feedback = self._paired(trace, signals) | cell_states
        self._operations: list[Operation] = []
        needed = {action, *self._feedback.values()}
        for operation in reversed(trace.operations):
            if needed.intersection(operation.node.output):
                needed.update(filter(None, operation.node.input))
                self._operations.insert(0, operation)
        if unfed := (needed & trace.graph.inputs.keys()) - {*self._observations, *self._feedback}:
            raise CodegenError(
                f"the input {quoted(min(unfed))} is neither the observation nor a recurrent state"
            )

    def run(self, observations: Floats) -> Floats:
        """[steps, sequences, in] to [steps, sequences, out], as many sequences at once as the graph takes."""
        steps, count, size = observations.shape
        sequences = observations if self._feedback else observations.reshape(1, -1, size)
        padded = np.pad(
            sequences.astype(np.float64), [(0, 0), (0, -sequences.shape[1] % self._batch), (0, 0)]
        )
        actions = [self._rollout(part) for part in np.split(padded, padded.shape[1] // self._batch, axis=1)]
        return np.concatenate(actions, axis=1)[:, : sequences.shape[1]].reshape(steps, count, -1)

    def _rollout(self, observations: Floats) -> Floats:
        states, actions = {name: np.zeros(self._flows[name].ids.shape) for name in self._feedback}, []
        order = np.argsort(self._flows[self._action].rows.ravel(), kind="stable")
        for step in observations:
            values = self._constants | states
            values |= {name: step[flow.rows, flow.places] for name, flow in self._observations.items()}
            for operation in self._operations:
                with at(described(node := operation.node)):
                    results = operation.run([values.get(name) for name in node.input])
                    for name, result in zip(filter(None, node.output), results, strict=True):
                        if result.size != self._flows[name].ids.size:
                            raise CodegenError(
                                "ONNX's evaluator gives it another size than its specification"
                            )
                        values[name] = result
            states = {
                name: values[after].reshape(states[name].shape) for name, after in self._feedback.items()
            }
            actions.append(values[self._action].ravel()[order].reshape(self._batch, -1))
        return np.stack(actions).astype(np.float64)

    def _paired(self, trace: Trace, signals: Iterable[Signal]) -> dict[str, str]:
        """For each state input, the output that holds the next value of each of its elements."""
        inputs = {
            int(flow.numbers.flat[0]): name
            for name, flow in self._flows.items()
            if name in trace.graph.inputs and name not in self._observations
        }
        following: dict[str, Array] = {}
        for signal in signals:
            for reads, writes in trace.interpreter.loops.get(signal, []):
                read = Flow(reads)
                name = inputs.get(int(read.numbers[0]))
                if name is None or (read.numbers != read.numbers[0]).any():
                    raise CodegenError(
                        f"{signal.origin}: its state must come straight from an input of the graph"
                    )
                following.setdefault(name, np.full(self._flows[name].ids.size, -1))[read.places] = writes
        # An action that equals the hidden state must not stand in for a state output that differs from it.
        names = [name for name in trace.graph.outputs if name != self._action] or [self._action]
        outputs = {name: self._flows[name].ids.ravel() for name in names if name in self._flows}
        pairs = {}
        for name, ids in following.items():
            fitting = [output for output in outputs if np.array_equal(outputs[output], ids)]
            if not fitting:
                raise CodegenError(
                    f"no output holds the next value of the state {quoted(name)};"
                    " return each state, unchanged, beside the action"
                )
            pairs[name] = fitting[0]
        return pairs
