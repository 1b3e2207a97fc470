"""From RLtools' tree to a policy: the layers, and what the layout leaves open about them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

from codegen.errors import CodegenError, at, quoted
from codegen.formats.rltools.layout import (
    AIRFRAME_ARRAYS,
    AIRFRAME_NUMBERS,
    GRAPH_VERSION,
    OWN_GROUP,
    OWN_LAYERS,
)
from codegen.formats.rltools.read_layers import LayerReader
from codegen.formats.rltools.records import read_record
from codegen.formats.rltools.tree import Group, whole_number
from codegen.formats.source import Choices, Undecided
from codegen.model import GRU, MLP, Airframe, Example, Layer, MultiAgent, Policy, Sequential, TD3Sampling
from codegen.model.containers import appended, walk, with_leaves
from codegen.model.policy import ExampleMismatch
from codegen.model.terms import ErrorLimits
from codegen.model.training import Conditions, Score
from codegen.options import Gates

Candidate = tuple[tuple[bool, ...], bool]  # which GRUs are fast, and whether a TD3 clamp follows

_OWN_CHILDREN = {*OWN_LAYERS, "actor", "example_output", "observations", "airframe"}
_FIRST_STEPS = 16  # enough to rule out wrong gates without replaying a long example
_MIXED_GRUS = 4  # past this many, only all exact and all fast are tried


def read_policy(root: Group, choices: Choices, *, may_hide_clamp: bool = False) -> Policy:
    """`may_hide_clamp` is for tar, where RLtools leaves no trace of a final TD3 sampling layer."""
    if not isinstance(root.find("actor"), Group):
        raise CodegenError("this is not an RLtools checkpoint: it has no group 'actor'")
    own = _own_group(root)
    with at(OWN_GROUP):
        fast, agents = _numbers(own, "fast_gates"), _numbers(own, "agents")
        inputs = next(iter(_numbers(own, "inputs")), None)
        clamp = _numbers(own, "td3_clamp") or ([] if may_hide_clamp and not own.attributes else [0])
    is_own = "actor" in own.children
    reader = LayerReader(iter(agents or ([] if choices.agents is None else [choices.agents])), is_own)
    example = _example(root, reader)
    group = root.group("actor")
    path = f"{OWN_GROUP}/actor" if is_own else "actor"
    actor = reader.layer(root.group(path), path, inputs if example is None else example.observations.shape[2])
    wrappers = [node.agents for node in walk(actor) if isinstance(node, MultiAgent)]
    if choices.agents is not None and wrappers[:1] != [choices.agents]:
        raise CodegenError(f"`agents={choices.agents}` contradicts the file; leave it out")
    grus = sum(isinstance(node, GRU) for node in walk(actor))
    candidates = product(_gate_choices(grus, fast, choices.gru), _clamp_choices(actor, clamp, choices))
    policy = _settle(actor, example, list(candidates))
    with at(OWN_GROUP):
        extras = _extras(own, reader, example)
    if extras:
        policy = replace(policy, **extras)
    # Set in place, because building a policy again would replay its example again.
    object.__setattr__(policy, "name", group.attributes.get("checkpoint_name", ""))
    object.__setattr__(policy, "meta", group.attributes.get("meta", own.attributes.get("meta", "")))
    return policy


def _own_group(root: Group) -> Group:
    if root.find(OWN_GROUP) is None:
        return Group()
    own = root.group(OWN_GROUP)
    with at(OWN_GROUP):
        version = whole_number(own.attribute("version"), "version")
        if not 1 <= version <= GRAPH_VERSION:
            raise CodegenError(f"it has version {version}; this release reads 1 to {GRAPH_VERSION}; upgrade")
        if unknown := own.children.keys() - _OWN_CHILDREN:
            raise CodegenError(f"{quoted(min(unknown))} is unknown, and may change the actions")
    return own


def _numbers(own: Group, name: str) -> list[int]:
    return [whole_number(text, name) for text in own.attributes.get(name, "").split()]


def _example(root: Group, reader: LayerReader) -> Example | None:
    if root.find("example") is None or not root.group("example").children:
        return None
    paths = ("inputs/0", "outputs/0") if root.find("example/inputs") else ("input", "output")
    arrays = [reader.array(root, f"example/{path}") for path in paths]
    return Example(*(array[None] if array.ndim == 2 else array for array in arrays))


def _extras(own: Group, reader: LayerReader, example: Example | None) -> dict[str, Any]:
    extras: dict[str, Any] = {}
    for name, (kind, parts) in OWN_LAYERS.items():
        if name in own.children:
            with at(name):
                extras[name] = kind(*(reader.array(own.group(name), part) for part in parts))
    if extras and example is not None:
        extras["example"] = Example(example.observations, reader.array(own, "example_output"))
    if "observations" in own.children:
        extras["observations"] = reader.array(own, "observations")
    if "action_meaning" in own.attributes:
        extras["action_meaning"] = own.attributes["action_meaning"]
    if "control_hz" in own.attributes:
        extras["control_hz"] = own.number("control_hz")
    for name, record in (("score", Score), ("conditions", Conditions), ("error_limits", ErrorLimits)):
        if name in own.attributes:
            with at(name):
                extras[name] = read_record(record, own.attributes[name])
    if "airframe" in own.children:
        with at("airframe"):
            extras["airframe"] = _airframe(own.group("airframe"), reader)
    return extras


def _airframe(group: Group, reader: LayerReader) -> Airframe:
    fields: dict[str, Any] = {name: group.number(name) for name in AIRFRAME_NUMBERS}
    fields |= {name: reader.array(group, name) for name in AIRFRAME_ARRAYS}
    if "latency" in group.attributes:
        fields["latency"] = group.number("latency")
    return Airframe(group.attribute("name"), **fields)


def _gate_choices(grus: int, stored: list[int], chosen: Gates | None) -> list[tuple[bool, ...]]:
    """The ways in which the GRUs may be fast or exact."""
    wanted = (chosen is Gates.FAST,) * grus
    if stored:
        known = tuple(map(bool, stored))
        if len(known) != grus:
            raise CodegenError(f"{OWN_GROUP}: fast_gates describes {len(known)} GRUs, but there are {grus}")
        if chosen is not None and known != wanted:
            raise CodegenError(f"`gru='{chosen}'` contradicts the file; leave it out")
        return [known]
    if chosen is not None:
        return [wanted]
    return list(product((False, True), repeat=grus)) if grus <= _MIXED_GRUS else [wanted, (True,) * grus]


def _clamp_choices(actor: Layer, stored: list[int], choices: Choices) -> list[bool]:
    """Whether a TD3 clamp may follow the stored layers."""
    if stored:
        clamped = bool(stored[0]) or isinstance([*walk(actor)][-1], TD3Sampling)
        if choices.td3_clamp not in (None, clamped):
            raise CodegenError("the TD3 clamp option contradicts the file; leave it out")
        return [bool(stored[0])]
    if choices.td3_clamp is not None:
        return [choices.td3_clamp]
    return [False] if Policy(actor).bounded else [False, True]


def _settle(actor: Layer, example: Example | None, candidates: list[Candidate]) -> Policy:
    """The one candidate that replays the example."""
    if example is not None and len(example.actions) > _FIRST_STEPS and len(candidates) > 1:
        start = Example(example.observations[:_FIRST_STEPS], example.actions[:_FIRST_STEPS])
        with suppress(ExampleMismatch):
            gates_left = {gates for gates, _ in _fitting(actor, start, candidates)}
            candidates = [candidate for candidate in candidates if candidate[0] in gates_left]
    fitting = _fitting(actor, example, candidates)
    why = "there is no example" if example is None else "the example fits both"
    if len({gates for gates, _ in fitting}) > 1:
        raise Undecided(
            f"RLtools does not store whether a GRU is exact or fast, and {why};"
            " give `gru='exact'` or `gru='fast'`",
            [{"gru": gates} for gates in Gates],
        )
    if len(fitting) > 1:
        raise Undecided(
            f"a tar does not store whether TD3's clamp to [-1, 1] ends the network, and {why};"
            " give `td3_clamp=True` or `td3_clamp=False`",
            [{"td3_clamp": True}, {"td3_clamp": False}],
        )
    return next(iter(fitting.values()))


def _fitting(actor: Layer, example: Example | None, candidates: list[Candidate]) -> dict[Candidate, Policy]:
    fitting, mismatches = {}, []
    for gates, clamp in candidates:
        if clamp and (gates, False) in fitting and not _shaped_like_td3(actor):
            continue
        candidate = _with_gates(actor, iter(gates))
        if clamp:
            candidate = appended(candidate, TD3Sampling(actor.output_size))
        try:
            fitting[gates, clamp] = Policy(candidate, example)
        except ExampleMismatch as mismatch:
            mismatches.append(mismatch)
    if not fitting:
        raise mismatches[0]
    return fitting


def _shaped_like_td3(actor: Layer) -> bool:
    """TD3's actor is a plain MLP and the clamp; a sequential of that MLP alone would be pointless."""
    layers = actor.layers if type(actor) is Sequential else ()
    return len(layers) == 1 and isinstance(layers[0], MLP) and layers[0].log_std is None


def _with_gates(actor: Layer, fast: Iterator[bool]) -> Layer:
    leaves = (replace(leaf, fast=next(fast)) if isinstance(leaf, GRU) else leaf for leaf, _ in actor.leaves())
    return with_leaves(actor, leaves)
