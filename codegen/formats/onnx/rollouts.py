"""The graph's own actions, step by step, with each state output fed back to its input."""

import numpy as np

from codegen.errors import CodegenError, at
from codegen.formats.onnx.evaluator import Operation
from codegen.formats.onnx.trace import Trace
from codegen.formats.tracing.ports import Ports
from codegen.formats.tracing.tape import Tensor, is_traced
from codegen.model.arrays import Floats


class Rollouts:
    def __init__(self, trace: Trace, ports: Ports) -> None:
        self._trace, self._ports, self._batch = trace, ports, trace.batch.size
        self._operations: list[Operation] = []
        needed = {ports.action, *ports.feedback.values()}
        for operation in reversed(trace.operations):
            if needed.intersection(operation.node.output):
                needed.update(filter(None, operation.node.input))
                self._operations.insert(0, operation)
        given = {name: trace.value(name) for name in needed}
        self._start = {name: np.zeros(x.shape) if is_traced(x) else x for name, x in given.items()}
        self._axes = {name: trace.batch.axis(given[name]) for name in (*ports.observations, ports.action)}

    def run(self, observations: Floats) -> Floats:
        """[steps, sequences, in] to [steps, sequences, out], as many sequences at once as the graph takes."""
        steps, count, size = observations.shape
        sequences = observations if self._ports.feedback else observations.reshape(1, -1, size)
        padded = np.pad(
            sequences.astype(np.float64), [(0, 0), (0, -sequences.shape[1] % self._batch), (0, 0)]
        )
        actions = [self._rollout(part) for part in np.split(padded, padded.shape[1] // self._batch, axis=1)]
        return np.concatenate(actions, axis=1)[:, : sequences.shape[1]].reshape(steps, count, -1)

    def _rollout(self, observations: Floats) -> Floats:
        ports, values, actions = self._ports, dict(self._start), []
        rows = [self._trace.inputs[name] for name in ports.observations]
        columns = np.split(observations, np.cumsum([row.size for row in rows]), axis=2)
        for parts in zip(*columns, strict=True):
            for name, row, part in zip(ports.observations, rows, parts, strict=False):
                values[name] = np.concatenate(part.reshape(-1, *row.shape), self._axes[name])
            self._step(values)
            action = np.split(np.atleast_1d(values[ports.action]), self._batch, self._axes[ports.action])
            actions.append(np.reshape(action, (self._batch, -1)))
            values |= {
                name: values[after].reshape(values[name].shape) for name, after in ports.feedback.items()
            }
        return np.array(actions, np.float64)

    def _step(self, values: dict[str, Tensor]) -> None:
        for operation in self._operations:
            with at(operation.description):
                results = operation.run([values.get(name) for name in operation.inputs])
                for name, result in zip(operation.outputs, results, strict=True):
                    if result.size != self._trace.value(name).size:
                        raise CodegenError("ONNX's evaluator gives it another size than its specification")
                    values[name] = result
