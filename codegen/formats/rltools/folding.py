"""A policy for RLtools and PX4, which run the actor and ignore our own group."""

from dataclasses import replace

import numpy as np

from codegen.errors import CodegenError
from codegen.formats.rltools.layout import unknown_to_rltools
from codegen.model import GRU, Activation, Dense, Example, Layer, Policy, Rescale, Standardize
from codegen.model.algebra import clip_after, fold_backward, fold_forward
from codegen.model.arrays import FloatType
from codegen.model.containers import appended, cast, with_leaves
from codegen.model.probes import compare_on_probes, probes

_REMEDY = "; save it as .h5, or export it as C or C++"


def stored_type(policy: Policy) -> FloatType:
    """RLtools uses one number type throughout: float, unless every layer was trained in double."""
    types = {array.dtype.type for leaf, _ in policy.actor.leaves() for array in leaf.parameters.values()}
    return np.float64 if types == {np.float64} else np.float32


def folded(policy: Policy, dtype: FloatType, *, may_grow: bool) -> Policy:
    """The same actions from the actor alone, but for a final clamp to [-1, 1], which firmware applies.

    `may_grow` allows one more layer, for formats that carry the network's shape with them.
    """
    if (unknown := unknown_to_rltools(policy.actor)) is not None:
        raise CodegenError(f"RLtools has no such layer as this policy's {unknown}{_REMEDY}")
    if policy.observation_clip is not None:
        raise CodegenError(f"RLtools has no observation clip, and this policy needs one{_REMEDY}")
    actor, clip = policy.actor, policy.action_clip
    if policy.action_scale is not None:
        actor = _scaled(actor, policy.action_scale, may_grow)
        clip = clip and clip_after(clip, policy.action_scale)
    if clip is not None and not ((clip.low == -1) & (clip.high == 1)).all():
        raise CodegenError(f"RLtools only clamps actions to [-1, 1], and this policy must {clip}{_REMEDY}")
    result = replace(policy, actor=_rounded(actor, dtype), action_clip=clip, action_scale=None, example=None)
    observations = probes(policy, steps=8)
    outcome = compare_on_probes(policy, observations, result.run(observations))
    if not outcome.passed:
        raise CodegenError(f"RLtools cannot hold this policy in {dtype.__name__}: {outcome}{_REMEDY}")
    if policy.example is None:
        return result
    example = policy.example.rounded(policy.network, dtype)
    return replace(result, example=Example(example.observations, example.actions.astype(dtype)))


def _scaled(actor: Layer, rescale: Rescale, may_grow: bool) -> Layer:
    *others, (last, agents) = actor.leaves()
    scale, offset = (array.reshape(agents, -1) for array in (rescale.scale, rescale.offset))
    shared = (scale == scale[0]).all() and (offset == offset[0]).all()
    if isinstance(last, Dense) and last.activation is Activation.IDENTITY and shared:
        leaves = [*(leaf for leaf, _ in others), fold_backward(last, Rescale(scale[0], offset[0]))]
        return with_leaves(actor, iter(leaves))
    if not may_grow:
        raise CodegenError(f"the action scale cannot be folded into the last layer ({last}){_REMEDY}")
    return appended(actor, Dense(np.diag(rescale.scale), rescale.offset))


def _rounded(actor: Layer, dtype: FloatType) -> Layer:
    """What a normaliser's mean loses to rounding moves into the next layer's biases."""
    leaves: list[Layer] = []
    lost = None
    for leaf, _ in actor.leaves():
        if lost is not None and isinstance(leaf, Dense | GRU) and leaf.input_size == len(lost):
            leaf = fold_forward(Rescale(np.ones_like(lost), lost), leaf)
        lost = None
        if isinstance(leaf, Standardize) and (leaf.mean != leaf.mean.astype(dtype)).any():
            lost = leaf.run(leaf.mean.astype(dtype))
        leaves.append(leaf)
    return cast(with_leaves(actor, iter(leaves)), dtype)
