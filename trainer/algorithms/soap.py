"""After SOAP (Vyas and others, 2024): Adam, along the principal axes of each layer's recent gradients.

A controller's weights matter in combinations, some thousands of times more than others, and Adam scales each
weight alone. The axes cost two eigendecompositions a layer, which is little beside a rollout.
"""

import numpy as np

from trainer.arrays import Array
from trainer.nn import Network
from trainer.optimisers import Adam

_AXES_DECAY = 0.97
_AXES_INTERVAL = 4  # steps
# A direction's step grows with this power of its usual gradient. At 0, as in SOAP, the many directions that
# hold only noise drown the few that a new policy needs.
_EMPHASIS = 0.3


class _Basis:
    """The principal axes of a run of matrices' columns."""

    saved = ("products", "axes")

    def __init__(self, size: int) -> None:
        self.products, self.axes = np.zeros((size, size)), np.eye(size)

    def follow(self, matrix: Array, *, is_due: bool) -> Array:
        self.products *= _AXES_DECAY
        self.products += matrix @ matrix.T
        if is_due:
            self.axes[:] = np.linalg.eigh(self.products).eigenvectors
        return self.axes


class SOAP(Adam):
    saved = (*Adam.saved, "rows", "columns")

    def __init__(
        self, network: Network, betas: tuple[float, float], weight_decay: float, gradient_norm: float
    ) -> None:
        super().__init__(network, betas=betas, weight_decay=weight_decay, gradient_norm=gradient_norm)
        indices = network.matrices(np.arange(len(network.parameters))).values()
        # Each layer as one matrix of indices. A GRU's third, its initial state, has no gradient.
        self._layers = [np.hstack(matrices[:2]) for matrices in indices if matrices]
        self.rows, self.columns = ([_Basis(layer.shape[side]) for layer in self._layers] for side in (0, 1))

    def _change(self, gradient: Array) -> Array:
        self.steps += 1
        is_due = self.steps < _AXES_INTERVAL or self.steps % _AXES_INTERVAL == 0
        first, second = [(1 - beta) / (1 - beta**self.steps) for beta in self.betas]
        self.sums *= self.betas[0]
        self.sums += gradient
        for layer, rows, columns in zip(self._layers, self.rows, self.columns, strict=True):
            matrix = gradient[layer]
            left, right = rows.follow(matrix, is_due=is_due), columns.follow(matrix.T, is_due=is_due)
            self.squares[layer] = squares = (
                self.betas[1] * self.squares[layer] + (left.T @ matrix @ right) ** 2
            )
            usual = np.sqrt(second * squares) + self.epsilon
            weights = usual**_EMPHASIS
            weights *= self.rate * first / np.sqrt(np.mean(weights * weights))
            gradient[layer] = left @ (left.T @ self.sums[layer] @ right * weights / usual) @ right.T
        self.network.tie_gradient()  # rounding gives the other directions a gradient too
        return gradient
