"""Rows that several commands print."""

import json
from collections.abc import Iterable, Iterator

import numpy as np

from codegen.errors import shown
from codegen.lowering import Lowered
from codegen.lowering.steps import labelled_leaves
from codegen.model import Policy
from codegen.options import Precision
from codegen.targets import Target

Row = tuple[str, str]


def name_row(policy: Policy) -> Row:
    return "Checkpoint", shown(policy.name) or "unnamed"


def layer_rows(policy: Policy) -> Iterator[Row]:
    return (("Layers", f"{leaf.label}: {leaf}") for leaf in labelled_leaves(policy))


def included_rows(policy: Policy) -> Iterator[Row]:
    """The parts that most often get lost on the way, whether or not they are there."""
    parts = {
        "Normaliser": policy.normaliser,
        "Observation clip": _in_deviations(policy) or policy.observation_clip,
        "Action clip": policy.action_clip,
        "Action scale": policy.action_scale,
    }
    for heading, part in parts.items():
        yield heading, f"included: {part}" if part else "none"
    if policy.sampled:
        yield "Sampling", "the file adds random noise to the action; it is taken as zero"


def _in_deviations(policy: Policy) -> str | None:
    """The observation clip as trainers give it, where it is one limit on the normalised values."""
    clip, normaliser = policy.observation_clip, policy.normaliser
    if clip is None or normaliser is None or clip.input_size != normaliser.input_size:
        return None
    limits = np.concatenate([-normaliser.run(clip.low), normaliser.run(clip.high)])
    return (
        f"clip to [{-limits[0]:g}, {limits[0]:g}] once normalised" if np.allclose(limits, limits[0]) else None
    )


def example_row(policy: Policy) -> Row:
    if policy.example is None:
        return "Example", "no example in the checkpoint, so nothing proves that it was read as trained"
    steps, batch, _ = policy.example.observations.shape
    return "Example", f"{steps} x {batch} steps replayed, largest error {policy.example_error:.1e}"


def action_row(policy: Policy) -> Row:
    meaning = f" ({shown(policy.action_meaning)})" if policy.action_meaning else ""
    bounds = "bounded" if policy.bounded else "not bounded: clamp them before they reach an actuator"
    return "Actions", f"{policy.output_size}{meaning}, {bounds}"


def airframe_rows(policy: Policy) -> Iterator[Row]:
    if (frame := policy.airframe) is not None:
        facts = f"{frame.mass:.4g} kg, thrust to weight {frame.thrust_to_weight:.2f}"
        yield "Airframe", f"{shown(frame.name)}, {facts}"


def training_rows(policy: Policy) -> Iterator[Row]:
    if policy.conditions:
        yield "Trained for", str(policy.conditions)
    if policy.score:
        yield "Training score", shown(str(policy.score))
    yield from flaw_rows(policy)


def flaw_rows(policy: Policy) -> Iterator[Row]:
    if policy.flaw:
        yield "Do not fly it", policy.flaw


def _precision(lowered: Lowered, precision: str) -> str:
    """Only what bears on the speed. That float32 mostly runs on integers is no concern of the user's."""
    if lowered.fell_back:
        return f"{precision}, on slower kernels, since the faster ones lose accuracy on these weights"
    if precision != Precision.FLOAT32 and not lowered.program.uses_integers:
        return f"floats in place of {precision}, since they are faster for so few weights"
    wider = ", ".join(f"{label} has {bits} bits" for label, bits in lowered.program.wider_layers.items())
    if lowered.program.weight_bits == 32 and precision != Precision.FLOAT32 and lowered.program.uses_integers:
        wider = "every layer has 32 bits"
    return f"{precision}; to stay within the tolerance, {wider}" if wider else precision


def size_rows(lowered: Lowered, precision: str) -> list[Row]:
    program = lowered.program
    flash = f"about {program.flash_bytes:,} bytes, of which " if program.tuned else ""
    tolerance = lowered.tolerances.usual
    unit = "times the actions' size" if tolerance.is_relative else "in the action's units"
    return [
        ("Precision", _precision(lowered, precision)),
        ("Error", lowered.accuracy),
        ("Tolerance", f"{tolerance.error:g} {unit}"),
        ("Flash", f"{flash}{program.constant_bytes:,} bytes of weights and tables"),
        ("RAM", f"{program.ram_bytes:,} bytes"),
    ]


def target_row(target: Target) -> Row:
    return "Target", f"{target.name}, {'emulated' if target.core else 'run natively'}"


def print_table(rows: Iterable[Row]) -> None:
    previous = None
    for heading, text in rows:
        print(f"{heading if heading != previous else '':17}{text}")
        previous = heading


def print_json(**fields: object) -> None:
    print(json.dumps(fields, indent=2))
