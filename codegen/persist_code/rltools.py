"""RLtools' own checkpoint.h, for firmware that is already built on that library."""

from collections.abc import Iterator

import numpy as np

from codegen.errors import CodegenError
from codegen.formats.rltools.folding import folded, stored_type
from codegen.model import MLP, Example, Layer, MultiAgent, Policy, Sequential
from codegen.model.interface import environment
from codegen.options import RLtoolsLayout
from codegen.persist_code.c import description
from codegen.persist_code.rendering import render

# RLtools compiles the example's length in as the length of a recurrent sequence.
_RECURRENT_EXAMPLE, _PLAIN_EXAMPLE = (500, 2), (1, 8)


def rltools_files(policy: Policy, layout: RLtoolsLayout) -> dict[str, str]:
    dtype = stored_type(policy)
    plain = folded(policy, dtype, may_grow=True)
    actor, example = _expressible(plain.actor), plain.actor_example
    if example is None:
        steps, batch = _RECURRENT_EXAMPLE if policy.recurrent else _PLAIN_EXAMPLE
        example = Example.drawn(actor, steps, batch, dtype)
    if isinstance(actor, MultiAgent):
        if policy.recurrent:
            raise CodegenError("RLtools' multi-agent wrapper cannot run a GRU; export it as C or C++")
        # That wrapper only compiles for sequences of one step.
        example = Example(*(a.reshape(1, -1, a.shape[2]) for a in (example.observations, example.actions)))
    text = render(
        "rltools/checkpoint.h",
        actor=actor,
        example=example,
        number="float" if dtype is np.float32 else "double",
        current=layout is RLtoolsLayout.CURRENT,
        environment=environment(policy),
        **description(policy),
    )
    return {"checkpoint.h": text}


def _expressible(actor: Layer) -> Layer:
    """RLtools has an MLP, a flat sequential, and a wrapper around all of a sequential."""
    if isinstance(actor, MLP) and _is_uniform(actor):
        return actor
    counts = {agents for _, agents in actor.leaves()}
    if len(counts) > 1:
        raise CodegenError(
            "RLtools' multi-agent wrapper must hold the whole network, but here some layers lie outside it;"
            " export it as C or C++"
        )
    content, agents = Sequential(list(_flattened(actor))), counts.pop()
    return MultiAgent(content, agents) if agents > 1 or isinstance(actor, MultiAgent) else content


def _flattened(layer: Layer) -> Iterator[Layer]:
    if isinstance(layer, MultiAgent):
        yield from _flattened(layer.content)
    elif isinstance(layer, Sequential) and not (isinstance(layer, MLP) and _is_uniform(layer)):
        for child in layer.layers:
            yield from _flattened(child)
    else:
        yield layer


def _is_uniform(mlp: MLP) -> bool:
    hidden = [(layer.output_size, layer.activation) for layer in mlp.layers[:-1]]
    return len(hidden) > 1 and len(set(hidden)) == 1
