"""Everything between sensor numbers and actuator numbers."""

import hashlib
import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from codegen import limits
from codegen.errors import CodegenError, quoted
from codegen.model.accuracy import Comparison, compare
from codegen.model.airframe import Airframe
from codegen.model.arrays import Floats, FloatType, checked
from codegen.model.containers import Sequential, in_series, walk, widest
from codegen.model.layers import Activated, Clip, Layer, Rescale, SampleAndSquash, Standardize, TD3Sampling
from codegen.model.recurrent import Recurrent
from codegen.model.terms import ErrorLimits
from codegen.model.training import Conditions, Score
from codegen.model.vectors import Argmax, L2Norm, Softmax

UNFINISHED = "UNFINISHED"  # starts the name of a policy whose training was stopped or diverged


class ExampleMismatch(CodegenError):
    pass


@dataclass(frozen=True, eq=False)
class Example:
    """Observations [steps, batch, in] and the actions that the trained policy gave for them, from reset."""

    observations: Floats
    actions: Floats

    def __post_init__(self) -> None:
        observations = checked(self.observations, "the example's input", (None, None, None))
        actions = checked(self.actions, "the example's output", (*observations.shape[:2], None))
        limits.require(len(observations), limits.EXAMPLE_STEPS, "example steps")
        object.__setattr__(self, "observations", observations)
        object.__setattr__(self, "actions", actions)

    @classmethod
    def drawn(cls, network: Layer, steps: int, batch: int, dtype: FloatType) -> Example:
        """Seeded noise through our own reference, for firmware that needs an example to test itself."""
        observations = np.random.default_rng(0).normal(size=(steps, batch, network.input_size)).astype(dtype)
        return cls(observations, network.run(observations).astype(dtype))

    def rounded(self, network: Layer, dtype: FloatType) -> Example:
        """The example for observations that arrive as `dtype`: its actions move as the network's do."""
        observations = self.observations.astype(dtype)
        if np.array_equal(observations, self.observations):
            return Example(observations, self.actions)
        return Example(
            observations, self.actions + network.run(observations) - network.run(self.observations)
        )

    def replay(self, network: Layer) -> Comparison:
        """Refuses a network that does not give these actions."""
        steps, batch, inputs = self.observations.shape
        if (inputs, self.actions.shape[2]) != (network.input_size, network.output_size):
            raise CodegenError(
                f"the example maps {inputs} values to {self.actions.shape[2]},"
                f" but the network maps {network.input_size} to {network.output_size}"
            )
        activations = steps * batch * widest(network)
        limits.require(activations, limits.EXAMPLE_ACTIVATIONS, "example rows times units of a layer")
        with np.errstate(all="ignore"):
            result = compare(network, self.observations, network.run(self.observations), self.actions)
        if not result.passed:
            raise ExampleMismatch(
                f"the network does not reproduce its own example: {result}. The file is damaged, or the"
                " trained policy did something that the file does not hold; save the checkpoint again"
            )
        return result


@dataclass(frozen=True, eq=False)
class Policy:
    """Clips the observation, runs the actor, then clips and scales the action.

    The example covers all four, and a policy that does not reproduce it cannot be built.
    """

    actor: Layer
    example: Example | None = None
    observation_clip: Clip | None = None
    action_clip: Clip | None = None
    action_scale: Rescale | None = None
    name: str = ""
    meta: str = ""  # RLtools' JSON about the environment, which holds the observation layout
    control_hz: float | None = None
    action_meaning: str = ""
    airframe: Airframe | None = None
    observations: Floats | None = None  # real ones, [steps, batch, in], which give the input range
    score: Score | None = None  # at the end of its training
    conditions: Conditions | None = None  # that it was trained and scored under
    error_limits: ErrorLimits | None = None  # a quadrotor's policy was trained within these
    sampled: bool = False  # whether its file drew noise for the action, which is left out
    example_error: float | None = field(init=False, default=None)
    file_sha256: str | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        if not any(
            leaf.parameters or isinstance(leaf, SampleAndSquash | TD3Sampling)
            for leaf, _ in self.network.leaves()
        ):
            raise CodegenError("the network has no weights")
        choices = [leaf for leaf, _ in self.network.leaves() if isinstance(leaf, Argmax)]
        if choices and (len(choices) > 1 or not self.discrete):
            raise CodegenError("an argmax must be the policy's last layer, with no clip or scale after it")
        limits.require(len(list(self.actor.leaves())), limits.LAYERS, "layers")
        limits.require(widest(self.network), limits.WIDTH, "units in one layer")
        limits.require(self.parameter_count, limits.PARAMETERS, "parameters")
        if self.control_hz is not None and not 0 < self.control_hz < math.inf:
            raise CodegenError(f"the control rate must be a positive number, not {self.control_hz}")
        if self.observations is not None:
            real = checked(self.observations, "the observations", (None, None, self.input_size))
            object.__setattr__(self, "observations", real)
        if self.example is not None:
            object.__setattr__(self, "example_error", self.example.replay(self.network).largest_error)

    def __repr__(self) -> str:
        layers = ", ".join(str(leaf) for leaf, _ in self.network.leaves())
        return f"<Policy {self.name!r}, {self.input_size} to {self.output_size}: {layers}>"

    @property
    def before(self) -> dict[str, Layer]:
        """What acts on the observation before the actor, by name."""
        return {"observation_clip": self.observation_clip} if self.observation_clip else {}

    @property
    def after(self) -> dict[str, Layer]:
        """What acts on the actor's output, by name and in order."""
        ends = {"action_clip": self.action_clip, "action_scale": self.action_scale}
        return {name: layer for name, layer in ends.items() if layer}

    @cached_property
    def network(self) -> Layer:
        """The actor with its clips and scale."""
        layers = [*self.before.values(), self.actor, *self.after.values()]
        return self.actor if len(layers) == 1 else Sequential(layers)

    @property
    def actor_example(self) -> Example | None:
        """The example as RLtools means it: without the clips and the scale."""
        if self.example is None or self.network is self.actor:
            return self.example
        observations, dtype = self.example.observations, self.example.actions.dtype
        return Example(observations, self.actor.run(observations).astype(dtype))

    @property
    def input_size(self) -> int:
        return self.network.input_size

    @property
    def output_size(self) -> int:
        return self.network.output_size

    @property
    def recurrent(self) -> bool:
        return self.actor.memory.size > 0

    @property
    def discrete(self) -> bool:
        """Whether the action is an index."""
        *_, (last, agents) = in_series(self.network)
        return isinstance(last, Argmax) and agents == 1

    @property
    def normaliser(self) -> Standardize | Rescale | None:
        """The actor's first layer, if it normalises."""
        first, _ = next(in_series(self.actor))
        return first if isinstance(first, Standardize | Rescale) else None

    @property
    def bounded(self) -> bool:
        """Whether every action stays between two bounds, whatever the observation."""
        for leaf, _ in reversed(list(in_series(self.network))):
            if isinstance(leaf, Clip) and np.isfinite(np.hstack([leaf.low, leaf.high])).all():
                return True
            if isinstance(leaf, Activated):
                return leaf.activation.bounded
            if not isinstance(leaf, Clip | Rescale | Standardize):
                return isinstance(leaf, Recurrent | SampleAndSquash | TD3Sampling | L2Norm | Softmax | Argmax)
        return False

    @property
    def unfinished(self) -> bool:
        return self.name.startswith(UNFINISHED)

    @property
    def flaw(self) -> str:
        """Why its training says that it must not be flown, if it does."""
        if self.unfinished:
            return "its training never finished"
        return self.score.flaw if self.score else ""

    def require_finished(self) -> None:
        """For whatever a firmware flies as it is."""
        if self.unfinished:
            raise CodegenError(
                f"the policy's training never finished ({quoted(self.name)}), so it is not fit for firmware;"
                " finish it with `resume=True`, or give `allow_unfinished=True`"
            )

    def require_accepted(self) -> None:
        """For RLtools' formats, whose firmware flies them with no flight before export."""
        if self.score and self.score.flaw:
            raise CodegenError(
                f"its training found that {self.score.flaw}, so it is not fit for firmware;"
                " train it again, or give `allow_unflown=True`"
            )

    @property
    def parameter_count(self) -> int:
        return sum(array.size for leaf, _ in self.network.leaves() for array in leaf.parameters.values())

    @cached_property
    def sha256(self) -> str:
        """The hash of the file that this was loaded from or, if there is none, of the layers."""
        if self.file_sha256 is not None:
            return self.file_sha256
        digest = hashlib.sha256()
        for leaf, agents in self.network.leaves():
            digest.update(f"{agents} {leaf} {leaf.input_size} {leaf.output_size};".encode())
            for array in leaf.parameters.values():
                digest.update(array.astype("<f8").tobytes())
        digest.update("".join(layer.structure for layer in walk(self.network)).encode())
        return digest.hexdigest()

    def runs_at(self, hz: float) -> bool:
        """To within what rounding a rate or a time step loses, as in 60 Hz for 0.01667 s."""
        return self.control_hz is not None and math.isclose(self.control_hz, hz, rel_tol=1e-3)

    def run(self, observations: ArrayLike) -> Floats:
        """The float64 reference: [steps, batch, in] to [steps, batch, out], from reset."""
        x = np.asarray(observations, np.float64)
        if x.ndim != 3 or x.shape[2] != self.input_size:
            raise CodegenError(
                f"observations have shape {list(x.shape)}, but [steps, batch, {self.input_size}] is needed"
            )
        return self.network.run(x)


def require_policy(given: object) -> None:
    if not isinstance(given, Policy):
        raise CodegenError(f"expected a policy, such as codegen.load(FILE) gives, not {type(given).__name__}")
