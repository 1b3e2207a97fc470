"""What every reader takes and gives."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from codegen.errors import CodegenError
from codegen.model import Policy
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

    def allow(self, kind: str, *names: str) -> None:
        for field in fields(self):
            if field.name not in names and getattr(self, field.name) is not None:
                hint = "; the folder is `out`" if field.name == "output" else ""
                raise CodegenError(f"`{field.name}` does not apply to {kind}, so leave it out{hint}")


class Undecided(CodegenError):
    """A question that the user can answer, or that recorded actions can settle by trying each answer."""

    def __init__(self, message: str, answers: Iterable[Answer] = ()) -> None:
        super().__init__(message)
        self.answers = answers
