"""Puts the policy together, and holds it to the actions of ONNX's own evaluator."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from codegen.errors import CodegenError
from codegen.formats.onnx.file import File
from codegen.formats.onnx.rollouts import Rollouts
from codegen.formats.onnx.trace import Trace
from codegen.formats.source import Source, exported
from codegen.formats.tracing.ports import Ports
from codegen.model import Example
from codegen.model.probes import USUAL_SEQUENCES, compare_on_probes, probes

_EXAMPLE_STEPS, _EXTREME_STEPS = 24, 3


def read_model(content: bytes, folder: Path, output: str | None) -> Source:
    file = File(content, folder)
    with np.errstate(all="ignore"):  # a layer refuses whatever is not finite, by name
        trace = Trace(file)
        outputs = {name: trace.output(name) for name in file.outputs}
        inputs = {name: trace.inputs[name] for name in file.inputs if name in trace.inputs}
        ports = Ports(trace.tracer, inputs, outputs, output)
        policy = ports.policy()
    rollouts = Rollouts(trace, ports)
    usual, extreme = probes(policy, _EXAMPLE_STEPS)[:, :USUAL_SEQUENCES], probes(policy, _EXTREME_STEPS)
    with np.errstate(all="ignore"):
        outcome = compare_on_probes(policy, extreme, rollouts.run(extreme))
    if not outcome.passed:
        raise CodegenError(f"ONNX's evaluator gives other actions than the layers that were read: {outcome}")
    policy = replace(policy, example=Example(usual, rollouts.run(usual)), sampled=ports.action in trace.noisy)
    return exported(policy)._replace(self_contained=not file.has_data_file)
