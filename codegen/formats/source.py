"""What every reader takes and gives."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from codegen.errors import CodegenError
from codegen.model import Policy, Standardize
from codegen.model.algebra import as_rescale
from codegen.model.probes import probes
from codegen.options import Gates

Answer = dict[str, Any]  # keywords of `load`


class Source(NamedTuple):
    """What a reader found."""

    policy: Policy
    lost_normaliser: str | None = None  # why there may have been one that the file does not hold
    self_contained: bool = True  # whether the file's hash alone identifies the policy


@dataclass(frozen=True)
class Choices:
    """What a file may leave open. None leaves it to the file and the example."""

    gru: Gates | None = None
    agents: int | None = None
    td3_clamp: bool | None = None
    output: str | None = None
    activations: str | None = None
    inputs: int | None = None  # the size of the example's observations, for a file that has none

    def allow(self, kind: str, *names: str) -> None:
        for field in fields(self):
            if field.name not in (*names, "inputs") and getattr(self, field.name) is not None:
                hint = "; the folder is `out`" if field.name == "output" else ""
                raise CodegenError(f"`{field.name}` does not apply to {kind}, so leave it out{hint}")


def exported(policy: Policy) -> Source:
    """A framework's own export of a network, which may or may not have taken the normaliser along."""
    if not np.ptp(policy.run(probes(policy, steps=3)), axis=(0, 1)).any():
        raise CodegenError(
            "the output is the same for every observation, as a log-std is; choose the action with `output`"
        )
    first = policy.normaliser
    own = as_rescale(first) if isinstance(first, Standardize) else first
    # One factor for all inputs is a change of unit, or statistics that were never filled in.
    if own is not None and (own.offset.any() or np.ptp(own.scale)):
        return Source(policy)
    return Source(policy, "the graph has no normaliser at its input, and exporters often lose it")


Reader = Callable[[Choices], Source]


class Undecided(CodegenError):
    """A question that the user can answer, or that recorded actions can settle by trying each answer."""

    def __init__(self, message: str, answers: Iterable[Answer] = (), rarer: Iterable[Answer] = ()) -> None:
        super().__init__(message)
        self.answers, self.rarer = answers, rarer  # the rarer ones are tried if no other fits
