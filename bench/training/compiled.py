"""A policy as the header that export writes, compiled for this machine."""

from collections.abc import Callable

from codegen.evaluation.controllers import Library
from codegen.lowering import lower
from codegen.model import Policy
from codegen.options import DEFAULT_TARGET
from codegen.targets import TARGETS
from trainer.arrays import Array


def compiled(policy: Policy) -> Callable[[int], Callable[[Array], Array]]:
    """The result starts any number of instances of it."""
    library = Library(policy, lower(policy, TARGETS[DEFAULT_TARGET], "float32").program)

    def start(count: int) -> Callable[[Array], Array]:
        step = library.compiled(count)
        return lambda observations: step(observations)[0].copy()

    return start
