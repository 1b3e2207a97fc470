"""Which of a trace's inputs and outputs are the observation, the action and the states; and its policy."""

import re
from collections.abc import Mapping, Sequence
from itertools import permutations, product

import numpy as np

from codegen import limits
from codegen.errors import CodegenError, quoted
from codegen.formats.fusion import fused_policy
from codegen.formats.source import Undecided
from codegen.formats.tracing.cells import with_whole_cells
from codegen.formats.tracing.formulas import Recipe, Recipes
from codegen.formats.tracing.tape import KEEP_STATE, Outcome, ShapeError, Tape, Tensor, is_traced, known
from codegen.model import (
    Activate,
    Activation,
    Combine,
    Graph,
    GraphBuilder,
    Layer,
    Policy,
    Rescale,
    Select,
    State,
    Value,
)

_DIRECTIONS = re.compile(r"^(next|new|out|in)_|_?(next|new|out|in)$")


class Ports:
    """`buffers` are states that the module keeps itself, each as it was before the step and after it."""

    def __init__(
        self,
        tape: Tape,
        inputs: Mapping[str, Tensor],
        outputs: Mapping[str, Outcome],
        wanted: str | None,
        buffers: Sequence[tuple[Tensor, Tensor]] = (),
    ) -> None:
        limits.require(len(inputs) + len(outputs), limits.LAYERS, "inputs and outputs")
        self._tape, self._inputs, self._outputs = tape, inputs, outputs
        self._values = {name: tape.value(x) for name, x in inputs.items()}
        self._traced = {name: known(x) for name, x in outputs.items() if is_traced(x)}
        feedback = self._spelt_out_states() | self._layer_states(wanted)
        self.action = self._chosen(wanted, set(feedback.values()))
        self._following: dict[Value, Value] = {}  # each state that no layer keeps, and its next value
        self._kept: set[Value] = set()
        for before, after in [*buffers, *((inputs[a], self._traced[b]) for a, b in feedback.items())]:
            self._carry(before, after)
        links = {state: [after] for state, after in self._following.items()} | tape.cells
        used = tape.behind(tape.sources(self._traced[self.action]), links=links)
        if any(not self._kept.issuperset(tape.cells[cell]) for cell in used & tape.cells.keys()):
            raise CodegenError(
                "a recurrent state is changed between steps, or no output holds its next value;"
                f" {KEEP_STATE}, unchanged"
            )
        self.feedback = {name: after for name, after in feedback.items() if self._values[name] in used}
        self.observations = [name for name in inputs if name not in feedback and self._values[name] in used]
        self._check_observations()

    def policy(self) -> Policy:
        return fused_policy([with_whole_cells(self._graph())])

    def _graph(self) -> Graph:
        action, parts = (
            self._tape.value(self._traced[self.action]),
            [self._values[n] for n in self.observations],
        )
        limits.require(size := sum(part.size for part in parts), limits.WIDTH, "inputs")
        builder, start = GraphBuilder(size), 0
        values = {state: state for state in self._following}
        for part in parts:
            span, start = Select(size, range(start, start + part.size)), start + part.size
            values[part] = builder.add(span, builder.input) if len(parts) > 1 else builder.input
        recipes = self._recipes(action)
        for value in filter(recipes.__contains__, self._tape.nodes):
            layers, reads = recipes[value]
            inputs = [values[read] for read in reads]
            for layer in layers:
                inputs = [builder.add(layer, *inputs)]
            values[value] = inputs[0]
        for state, after in self._following.items():
            if after in values:
                builder.states.append(State(state, self._tape.initial[state], values[after]))
        return builder.graph(values[action])

    def _recipes(self, action: Value) -> dict[Value, Recipe]:
        """How to make each value that the action depends on."""
        book, recipes, pending = Recipes(self._tape.nodes), dict[Value, Recipe](), [action]
        observed = {self._values[name] for name in self.observations}
        while pending:
            if (value := pending.pop()) in recipes or value in observed:
                continue
            if value in self._following:
                recipes[value] = [], (self._following[value],)
            elif value in self._tape.nodes:
                recipes[value] = book.of(self._tape.nodes[value])
            else:
                raise CodegenError("it reads a GRU's or an LSTM's state, which only that layer may do")
            pending += recipes[value][1]
        return recipes

    def _chosen(self, wanted: str | None, states: set[str]) -> str:
        """The output that the user chose, or the only one that is neither a state nor a constant."""
        outputs = self._outputs
        refusals = {name: x for name, x in outputs.items() if isinstance(x, CodegenError)}
        if len(outputs) == 1:  # which may be a hidden state as well
            states = set()
        choices = [n for n in outputs if n in refusals or (n in self._traced and n not in states)]
        if wanted in choices or (wanted is None and len(choices) == 1):
            known(outputs[name := wanted or choices[0]])
            return name
        for refusal in refusals.values():
            if isinstance(refusal, ShapeError) or len(refusals) == len(choices):
                raise refusal
        if not choices:
            raise CodegenError("each output is a recurrent state, or is the same for every observation")
        if wanted is None:
            problem = "it has several outputs"
        elif wanted in states:
            problem = f"{quoted(wanted)} is a recurrent state"
        elif wanted in outputs:
            problem = f"{quoted(wanted)} is the same for every observation, as a log-std is"
        else:
            problem = f"it has no output {quoted(wanted)}"
        shaped = {
            n: quoted(n) + (f" {list(x.shape)}" if isinstance(x, np.ndarray) else "")
            for n, x in outputs.items()
        }
        listed = ", ".join(shaped[name] for name in choices[:8])
        if constants := [shaped[name] for name in outputs if name not in (*refusals, *self._traced)]:
            listed += f". Constant: {', '.join(constants[:8])}"
        answers = [{"output": name} for name in choices if wanted is None]
        raise Undecided(f"{problem}; choose the action with `output=NAME`, from {listed}", answers)

    def _layer_states(self, wanted: str | None) -> dict[str, str]:
        """For each input that a GRU or an LSTM takes as its state, the output that holds its next value."""
        pairs = {}
        for name, state in self._inputs.items():
            expected = self._successors(state)
            fitting = [output for output, x in self._traced.items() if x.ravel().tolist() == expected]
            # The action may equal the hidden state. It then has another shape, or comes first.
            fitting.sort(key=lambda output: (output != wanted, self._traced[output].shape == state.shape))
            if fitting and (fitting[-1] != wanted or len(self._outputs) == 1):
                pairs[name] = fitting[-1]
        return pairs

    def _spelt_out_states(self) -> dict[str, str]:
        """The same for a GRUCell or an LSTMCell that is written node by node.

        Such an output carries its input over through a gate, and another output is computed from it.
        An LSTM's hidden state follows from its cell, and lies on the same side of it among the inputs.
        """
        tape, inputs, outputs, pairs = self._tape, list(self._inputs), list(self._outputs), {}
        read = {name: tape.sources(x) for name, x in self._traced.items() if self._is_read(name)}
        for output, sources in read.items():
            near = tape.behind(sources, lambda layer: isinstance(layer, Combine | Rescale | Select))
            carried = [name for name in inputs if self._values[name] in near and self._fits(name, output)]
            layers = [tape.nodes[value].layer for value in near if value in tape.nodes]
            if len(carried) == 1 and any(map(_is_gate, layers)) and any(map(_is_sum, layers)):
                pairs[output] = carried[0]
        for hidden, cell in permutations(read, 2):
            near = tape.behind(read[hidden], lambda layer: isinstance(layer, Combine | Activate | Select))
            if cell in pairs and hidden not in pairs and near.issuperset(read[cell]):
                beside = inputs.index(pairs[cell]) + outputs.index(hidden) - outputs.index(cell)
                if not 0 <= beside < len(inputs) or not self._fits(inputs[beside], hidden):
                    raise CodegenError(
                        "give an LSTM cell's two states in the same order as inputs and as outputs"
                    )
                pairs[hidden] = inputs[beside]
        return {name: output for output, name in pairs.items()}

    def _is_read(self, output: str) -> bool:
        """Whether another output is computed from this one."""
        sources = {name: self._tape.sources(x) for name, x in self._traced.items()}
        others = [value for name in sources if name != output for value in sources[name]]
        return not self._tape.behind(others).isdisjoint(sources[output])

    def _fits(self, name: str, output: str) -> bool:
        return self._inputs[name].squeeze().shape == self._traced[output].squeeze().shape

    def _successors(self, state: Tensor) -> list[complex | None]:
        return [self._tape.successors.get(element) for element in state.ravel().tolist()]

    def _carry(self, before: Tensor, after: Tensor) -> None:
        if before.size != after.size:
            raise ShapeError("a state changes its size")
        if not any(expected := self._successors(before)):
            self._following[self._tape.value(before)] = self._tape.value(after)
        elif expected == after.ravel().tolist():
            self._kept.add(self._tape.value(before))

    def _check_observations(self) -> None:
        if not self.observations:
            raise CodegenError(f"the output {quoted(self.action)} depends on no observation")
        for name, output in product(self.observations if len(self.observations) > 1 else [], self._outputs):
            if _DIRECTIONS.sub("", name) == _DIRECTIONS.sub("", output) and output != self.action:
                raise CodegenError(
                    f"{quoted(name)} and {quoted(output)} look like a recurrent state, but not a GRU's or an"
                    " LSTM's, which alone are supported; if the input is an observation, leave the output out"
                )


def _is_gate(layer: Layer) -> bool:
    return isinstance(layer, Activate) and layer.activation is Activation.SIGMOID


def _is_sum(layer: Layer) -> bool:
    return isinstance(layer, Combine) and layer.operation == "sum"
