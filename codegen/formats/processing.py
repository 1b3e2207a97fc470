"""What a file left outside: a normaliser, and the action's clip, scale and offset."""

from collections.abc import Sized
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from codegen.errors import CodegenError, at
from codegen.formats.normalizers import read_normalizer
from codegen.formats.source import Source, Undecided
from codegen.model import Clip, Example, Layer, Policy, Rescale, Sequential, Standardize
from codegen.model.algebra import as_rescale, clip_then_scale
from codegen.model.arrays import Floats, checked


@dataclass(frozen=True)
class Processing:
    normalizer: str | PathLike[str] | None
    action_clip: tuple[ArrayLike, ArrayLike] | None
    action_scale: ArrayLike | None
    action_offset: ArrayLike | None
    normalises_twice: bool = False  # only recorded actions can show that this is meant

    def complete(self, source: Source) -> Policy:
        policy = source.policy
        if self.normalizer is None and source.lost_normaliser:
            raise Undecided(
                f"{source.lost_normaliser}. Without its normaliser a policy gives wrong actions and no error:"
                " give `normalizer=FILE`, or `normalizer='none'` if it takes raw observations",
                [{"normalizer": "none"}],
            )
        if self.normalizer is not None and self.normalizer != "none":
            with at(self.normalizer):
                before = read_normalizer(Path(self.normalizer), policy.input_size)
            may_follow = self.normalises_twice or source.lost_normaliser
            if before and not may_follow and _repeats(policy, before.standardize):
                raise Undecided(
                    "it has a normaliser already, and would normalise twice; leave `normalizer` out,"
                    " or prove that both are meant with an `example` that holds actions",
                    [{"normalises_twice": True}],
                )
            policy = _normalised(policy, *before) if before else policy
        after = self._after(policy.output_size)
        return _followed(policy, after) if after else policy

    def _after(self, size: int) -> list[Layer]:
        layers: list[Layer] = []
        if self.action_clip is not None:
            with at("`action_clip`"):
                if not isinstance(self.action_clip, Sized) or len(self.action_clip) != 2:
                    raise CodegenError("give a pair, (low, high)")
                layers.append(Clip(*(_each(bound, size, bounds=True) for bound in self.action_clip)))
        if self.action_scale is not None or self.action_offset is not None:
            with at("`action_scale`"):
                scale = _each(1 if self.action_scale is None else self.action_scale, size)
            with at("`action_offset`"):
                offset = _each(0 if self.action_offset is None else self.action_offset, size)
            layers.append(Rescale(scale, offset))
        return layers


def _repeats(policy: Policy, added: Standardize) -> bool:
    """Statistics shift the inputs. A scale alone is a change of units, unless it is the added one."""
    if (first := policy.normaliser) is None:
        return False
    own = as_rescale(first) if isinstance(first, Standardize) else first
    return bool(own.offset.any() or (not own.is_identity and np.allclose(own.scale, added.factor, rtol=0.01)))


def _each(values: ArrayLike, size: int, bounds: bool = False) -> Floats:
    given = checked(np.atleast_1d(values), "the value", (None,), bounds=bounds)
    if len(given) not in (1, size):
        raise CodegenError(f"{len(given)} values were given; give one, or one for each of the {size} actions")
    return np.broadcast_to(given, size)


def _normalised(policy: Policy, standardize: Standardize, limit: Floats) -> Policy:
    """The clips move in front of the normaliser. The example's observations become raw ones."""
    spread = 1 / standardize.precision
    limited = [Clip(-limit, limit)] if np.isfinite(limit).any() else []
    clip, _ = clip_then_scale([as_rescale(standardize), *limited, *policy.before.values()])
    layers = policy.actor.layers if type(policy.actor) is Sequential else [policy.actor]
    example = policy.example
    if example is not None:
        raw = (standardize.mean + spread * example.observations).astype(np.float32)
        seen = standardize.run(raw).clip(-limit, limit)
        # Where rounding or the clip moves an observation, the action moves as the network's does.
        example = Example(raw, example.actions + policy.run(seen) - policy.run(example.observations))
    observations = None if policy.observations is None else standardize.mean + spread * policy.observations
    actor = Sequential([standardize, *layers])
    return replace(policy, actor=actor, observation_clip=clip, example=example, observations=observations)


def _followed(policy: Policy, after: list[Layer]) -> Policy:
    clip, scale = clip_then_scale([*policy.after.values(), *after])
    example = policy.example and Example(
        policy.example.observations, Sequential(after).run(policy.example.actions)
    )
    return replace(policy, action_clip=clip, action_scale=scale, example=example)
