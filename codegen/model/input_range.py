"""Where a policy's inputs lie in use, since rounding errors are only worth measuring there."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from codegen.model.arrays import Floats
from codegen.model.containers import in_series
from codegen.model.layers import Clip, Dense, Layer, Rescale, Standardize, TD3Sampling
from codegen.model.recurrent import Recurrent

# Training leaves weights a few times larger or smaller than they began, which says nothing about an input.
_PLAUSIBLE_SPREADS = 1 / 16, 8
_PLAUSIBLE_BIAS = 4
_LEAST_UNITS = 8  # with fewer, an input's weights are small by chance


class InputRange(NamedTuple):
    centre: Floats
    spread: Floats
    is_from_weights: bool = False  # only inferred from them, and no sample bears it out


def input_range(network: Layer, example: Floats | None = None, real: Floats | None = None) -> InputRange:
    """By real observations, else the normaliser, else the weights, else the example, which is often noise."""
    size = network.input_size
    stated = _stated(network)
    if real is not None:
        rows = real.reshape(-1, size).astype(np.float64)
        centre, spread = rows.mean(axis=0), rows.std(axis=0)
        if stated is None or stated.is_from_weights:
            return InputRange(centre, np.where(spread > 0, spread, stated.spread if stated else 1))
        return InputRange(
            centre, np.maximum(spread, stated.spread)
        )  # one flight covers less than training did
    if example is None:
        return stated or InputRange(np.zeros(size), np.ones(size))
    rows = example.reshape(-1, size).astype(np.float64)
    if stated is not None:
        distance = np.sqrt(np.mean(((rows - stated.centre) / stated.spread) ** 2, axis=0))
        return stated._replace(is_from_weights=stated.is_from_weights and bool(_is_odd(distance).any()))
    spread = np.sqrt(np.mean(rows**2, axis=0))
    return InputRange(np.zeros(size), np.where(spread > 0, spread, 1))


def _stated(network: Layer) -> InputRange | None:
    """What the first layers imply, carried back through any change of units before them."""
    scale, offset = np.ones(network.input_size), np.zeros(network.input_size)
    found = None
    for leaf, agents in in_series(network):
        if isinstance(leaf, Clip | TD3Sampling):
            continue
        if agents * leaf.input_size != network.input_size:
            break
        if isinstance(leaf, Rescale):
            factor = np.tile(leaf.scale, agents)
            scale, offset = scale * factor, offset * factor + np.tile(leaf.offset, agents)
            found = InputRange(np.zeros(len(scale)), np.ones(len(scale)))
            continue
        if own := _of_layer(leaf):
            found = InputRange(np.tile(own.centre, agents), np.tile(own.spread, agents), own.is_from_weights)
        break
    if found is None:
        return None
    scale = np.where(scale == 0, 1, scale)
    return found._replace(centre=(found.centre - offset) / scale, spread=found.spread / np.abs(scale))


def _of_layer(layer: Layer) -> InputRange | None:
    match layer:
        case Standardize():
            spread = 1 / np.abs(layer.factor.astype(np.float64)).clip(min=1e-30)
            return InputRange(layer.mean.astype(np.float64), spread)
        case Dense():
            return _of_weights(layer.weights.astype(np.float64), layer.biases.astype(np.float64))
        case Recurrent():
            return _of_weights(layer.weights_input.astype(np.float64), layer.biases_input.astype(np.float64))
    return None


def _of_weights(weights: Floats, biases: Floats) -> InputRange | None:
    """Finds a normaliser that was folded in: a trained unit's sum is about 1, around 0, on real inputs."""
    strength = np.sqrt(np.mean(weights**2, axis=0) * weights.shape[1])
    spread = 1 / np.where(strength > 1e-12, strength, 1)
    if np.median(np.abs(biases)) > _PLAUSIBLE_BIAS:
        centre = spread * np.linalg.lstsq(weights * spread, -biases, rcond=1e-3)[0]
        return InputRange(centre, spread, is_from_weights=True)
    is_odd = _is_odd(spread) & (len(weights) >= _LEAST_UNITS)
    return InputRange(np.zeros(len(spread)), np.where(is_odd, spread, 1), True) if is_odd.any() else None


def _is_odd(spread: Floats) -> NDArray[np.bool]:
    low, high = _PLAUSIBLE_SPREADS
    return (spread < low) | (spread > high)
