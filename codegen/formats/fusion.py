"""From layers and graphs to a policy: merges neighbours, and finds the normaliser and the bounds."""

from collections.abc import Iterable

import numpy as np

from codegen.errors import CodegenError
from codegen.model import (
    Activation,
    Clip,
    Dense,
    Graph,
    Layer,
    LayerNorm,
    Policy,
    Rescale,
    Sequential,
    Standardize,
)
from codegen.model.algebra import clip_then_scale
from codegen.model.arrays import Floats
from codegen.model.containers import with_leaves
from codegen.model.rewrites import Step, fused, in_line


def fused_policy(layers: Iterable[Layer]) -> Policy:
    """Scales and clips at the start become the normaliser, and those at the end the action's."""
    line = [part for layer in layers for part in (in_line(layer) if isinstance(layer, Graph) else [layer])]
    inner = [index for index, layer in enumerate(line) if not isinstance(layer, Clip | Rescale)]
    if not inner:
        raise CodegenError("the network has no weights")
    first, last = inner[0], inner[-1] + 1
    middle = _fused(line[first:last])
    while middle and last < len(line) and _belongs_to(middle[-1], line[last]):
        middle, last = _fused([*middle, line[last]]), last + 1
    observation_clip, normaliser = _ends(line[:first])
    action_clip, action_scale = _ends(line[last:])
    actor = Sequential([_standardize(normaliser), *middle] if normaliser else middle)
    return Policy(
        with_leaves(actor, (_narrowed(leaf) for leaf, _ in actor.leaves())),
        observation_clip=observation_clip and _narrowed(observation_clip),
        action_clip=action_clip and _narrowed(action_clip),
        action_scale=action_scale and _narrowed(action_scale),
    )


def _narrowed[Kind: Layer](layer: Kind) -> Kind:
    """The same layer, with each array in float32 if that loses nothing."""
    single = {name: array.astype(np.float32) for name, array in layer.parameters.items()}
    exact = {name: array for name, array in single.items() if np.array_equal(array, layer.parameters[name])}
    narrowed: Kind = layer.with_parameters(exact)
    return narrowed


def _fused(layers: Iterable[Layer]) -> list[Layer]:
    return [step.layer for step in fused(Step("", layer) for layer in layers)]


def _ends(layers: Iterable[Layer]) -> tuple[Clip | None, Rescale | None]:
    clip, rescale = clip_then_scale(layers)
    return clip, None if rescale is None or rescale.is_identity else rescale


def _belongs_to(last: Layer, following: Layer) -> bool:
    """A layer norm's own scale, or a MatMul's bias. Any other may be the action's, and stays apart."""
    if not isinstance(following, Rescale):
        return False
    if isinstance(last, Dense) and last.activation is Activation.IDENTITY:
        return bool((following.scale == 1).all() and not last.biases.any())
    return isinstance(last, LayerNorm)


def _standardize(rescale: Rescale) -> Layer:
    if not rescale.scale.all():  # which a Standardize would take for 1
        return rescale
    mean: Floats = -rescale.offset / rescale.scale
    single = mean.astype(np.float32)
    return Standardize(single if np.allclose(single, mean, rtol=1e-15, atol=0) else mean, rescale.scale)
