"""Puts the policy together, and holds it to the actions of ONNX's own evaluator."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from codegen.errors import CodegenError, at, quoted
from codegen.formats.fusion import fused_policy
from codegen.formats.onnx.file import File
from codegen.formats.onnx.network import graph, needed
from codegen.formats.onnx.rollouts import Rollouts
from codegen.formats.onnx.signals import Flow, Signal
from codegen.formats.onnx.trace import Trace
from codegen.formats.source import Source, exported
from codegen.model import Example
from codegen.model.probes import USUAL_SEQUENCES, compare_on_probes, probes

_EXAMPLE_STEPS, _EXTREME_STEPS = 24, 3


def read_model(content: bytes, folder: Path, output: str | None) -> Source:
    file = File(content, folder)
    action = file.action(output)
    with np.errstate(all="ignore"):  # a layer refuses whatever is not finite, by name
        trace = Trace(file, file.observations(action))
        signal = _signal(trace, action)
        states = {_signal(trace, name): name for name in file.cell_states}
        following = {state: _signal(trace, file.cell_states[name]) for state, name in states.items()}
        network = graph(trace.interpreter.signals[0], signal, following)
        policy = fused_policy([network])
        used = needed(signal, following)
    feedback = {name: file.cell_states[name] for state, name in states.items() if state in used}
    rollouts = Rollouts(trace, action, used, feedback)
    usual, extreme = probes(policy, _EXAMPLE_STEPS)[:, :USUAL_SEQUENCES], probes(policy, _EXTREME_STEPS)
    with np.errstate(all="ignore"):
        outcome = compare_on_probes(policy, extreme, rollouts.run(extreme))
    if not outcome.passed:
        raise CodegenError(f"ONNX's evaluator gives other actions than the layers that were read: {outcome}")
    policy = replace(policy, example=Example(usual, rollouts.run(usual)), sampled=file.has_noise(action))
    return exported(policy)._replace(self_contained=not file.has_data_file)


def _signal(trace: Trace, name: str) -> Signal:
    flow = trace.value(name)
    with at(f"the output {quoted(name)}"):
        if not isinstance(flow, Flow):
            raise CodegenError(
                "it is the same for every observation, as a log-std is; choose another with `output`"
            )
        return trace.interpreter.whole(flow)
