"""Mirror symmetries. A network whose weights respect them learns from each sample and its images at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trainer.arrays import Array


class Mirror(NamedTuple):
    """Maps a vector x to `signs * x[order]`. Applied twice, it changes nothing."""

    order: Array
    signs: Array

    @classmethod
    def flipping(cls, *signs: float) -> Mirror:
        return cls(np.arange(len(signs)), np.array(signs, float))

    @classmethod
    def swapping(cls, size: int, number: int) -> Mirror:
        """Pairs hidden units, in a way that commutes with the other numbers' pairings."""
        units = np.arange(size)
        return cls(np.where(units < size - size % 4, units ^ (1 << number), units), np.ones(size))

    @classmethod
    def joined(cls, parts: Sequence[Mirror]) -> Mirror:
        firsts = np.cumsum([0, *(len(part.order) for part in parts)])
        order = np.concatenate([part.order + first for part, first in zip(parts, firsts, strict=False)])
        return cls(order, np.concatenate([part.signs for part in parts]))

    def unsigned(self) -> Mirror:
        """For sizes, such as a spread, which change places but not signs."""
        return Mirror(self.order, np.abs(self.signs))

    def outer(self, columns: Mirror) -> Mirror:
        """The mirror of a flattened matrix whose rows follow this one."""
        order = self.order[:, None] * len(columns.order) + columns.order
        return Mirror(order.ravel(), np.outer(self.signs, columns.signs).ravel())


class Symmetry(NamedTuple):
    """One reflection of a task. It changes no reward, and no probability."""

    observation: Mirror
    privileged: Mirror
    action: Mirror
