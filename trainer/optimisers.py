"""Optimisers. A step follows a network's gradient, and then zeroes it."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from trainer.arrays import Array
from trainer.nn import Network
from trainer.nn.whitening import Whitening


class Optimiser(ABC):
    """Weight decay is decoupled from the gradient, as in AdamW, and spares `log_std`."""

    def __init__(
        self, network: Network, rate: float, *, weight_decay: float = 0, gradient_norm: float = math.inf
    ) -> None:
        self.network, self.rate = network, rate
        self.weight_decay, self.gradient_norm = weight_decay, gradient_norm
        self.shares: Array | None = None  # of the rate, for each parameter

    def step(self) -> None:
        network = self.network
        network.tie_gradient()
        if self.gradient_norm < math.inf:
            network.clip_gradient(self.gradient_norm)
        if self.weight_decay:
            network.parameters[: len(network.parameters) - len(network.log_std)] *= (
                1 - self.rate * self.weight_decay
            )
        change = self._change(network.gradient)
        network.parameters -= change if self.shares is None else change * self.shares
        network.zero_gradient()

    @abstractmethod
    def _change(self, gradient: Array) -> Array:
        """May overwrite the gradient."""


class SGD(Optimiser):
    def _change(self, gradient: Array) -> Array:
        gradient *= self.rate
        return gradient


class Adam(Optimiser):
    saved: ClassVar[tuple[str, ...]] = ("steps", "sums", "squares")

    def __init__(
        self,
        network: Network,
        rate: float = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.99),
        epsilon: float = 1e-8,
        weight_decay: float = 0,
        gradient_norm: float = math.inf,
    ) -> None:
        super().__init__(network, rate, weight_decay=weight_decay, gradient_norm=gradient_norm)
        self.betas, self.epsilon = betas, epsilon
        self._kept = [network.device.put(beta, network.gradient.dtype) for beta in betas]
        self.reset()

    def reset(self) -> None:
        self.steps = 0
        self.sums, self.squares = (np.zeros_like(self.network.gradient) for _ in range(2))

    def _change(self, gradient: Array) -> Array:
        self.steps += 1
        # The moments are kept as decaying sums. These factors make unbiased means of them.
        first, second = [(1 - beta) / (1 - beta**self.steps) for beta in self.betas]
        sums, squares, (sums_kept, squares_kept) = self.sums, self.squares, self._kept
        sums *= sums_kept
        sums += gradient
        gradient *= gradient
        squares *= squares_kept
        squares += gradient
        np.sqrt(squares, gradient)
        gradient += self.epsilon / math.sqrt(second)
        np.divide(sums, gradient, gradient)
        gradient *= self.rate * first / math.sqrt(second)
        return gradient


class WhitenedAdam(Adam):
    saved = (*Adam.saved, "whitening")

    def reset(self) -> None:
        super().reset()
        self.whitening = Whitening(self.network)

    def _change(self, gradient: Array) -> Array:
        super()._change(gradient)
        self.whitening.apply()
        self.network.tie_gradient()  # a batch of inputs is not quite its own mirror image
        return gradient
