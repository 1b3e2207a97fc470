import numpy as np

from codegen.cli.options import Json, Tuning
from codegen.cli.reports import (
    action_row,
    airframe_rows,
    example_row,
    included_rows,
    layer_rows,
    name_row,
    print_json,
    print_table,
    size_rows,
    training_rows,
)
from codegen.cli.source import Source
from codegen.errors import at, shown
from codegen.lowering import Lowered
from codegen.lowering.steps import labelled_leaves
from codegen.model import Policy
from codegen.model.interface import observation_layout, observation_string
from codegen.options import DEFAULT_PRECISION

EXAMPLE = "checkpoint.h5"


def run(source: Source, json: Json = False) -> None:
    """Show the layers, the observation layout, flash and RAM."""
    policy = source.load()
    with at(source.path):
        _report(policy, Tuning().lower(policy), json)


def _report(policy: Policy, lowered: Lowered, as_json: bool) -> None:
    if as_json:
        layers = [
            {
                "name": label,
                "kind": str(layer),
                "inputs": layer.input_size,
                "outputs": layer.output_size,
                "agents": agents,
            }
            for label, layer, agents in labelled_leaves(policy)
        ]
        print_json(
            name=policy.name,
            sha256=policy.sha256,
            input_dim=policy.input_size,
            output_dim=policy.output_size,
            parameters=policy.parameter_count,
            recurrent=policy.recurrent,
            bounded=policy.bounded,
            layers=layers,
            observation=observation_string(policy) or None,
            control_hz=policy.control_hz,
            action_meaning=policy.action_meaning or None,
            airframe=policy.airframe
            and {name: np.asarray(value).tolist() for name, value in vars(policy.airframe).items()},
            conditions=policy.conditions and vars(policy.conditions),
            success=policy.score and policy.score.success,
            do_not_fly=policy.flaw or None,
            example_error=policy.example_error,
            flash=lowered.program.flash_bytes,
            ram=lowered.program.ram_bytes,
        )
        return
    layout = [f"{part.span:8}{shown(part.name)}".strip() for part in observation_layout(policy)]
    print_table(
        [
            name_row(policy),
            ("SHA-256", policy.sha256),
            *layer_rows(policy),
            *included_rows(policy),
            ("Parameters", f"{policy.parameter_count:,}"),
            *(("Observation", line) for line in layout or [f"{policy.input_size} values of unknown meaning"]),
            action_row(policy),
            ("Rate", f"{policy.control_hz:g} Hz" if policy.control_hz else "not stored"),
            *airframe_rows(policy),
            example_row(policy),
            *size_rows(lowered, DEFAULT_PRECISION),
            *training_rows(policy),
        ]
    )
