"""Exact ways to move a scale and offset past, or into, a neighbouring layer. All work in float64."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from codegen.model.arrays import FLOAT32_MAX
from codegen.model.layers import Clip, Dense, Layer, Rescale, Standardize
from codegen.model.recurrent import GRU, LSTM


def as_rescale(standardize: Standardize) -> Rescale:
    factor = standardize.factor.astype(np.float64)
    return Rescale(factor, -standardize.mean * factor)


def fold_forward[Matrix: Dense | GRU | LSTM](before: Rescale, layer: Matrix) -> Matrix:
    """One layer that does `before`, then `layer`."""
    names = ("weights", "biases") if isinstance(layer, Dense) else ("weights_input", "biases_input")
    weights, biases = (layer.parameters[name].astype(np.float64) for name in names)
    folded: Matrix = layer.with_parameters(
        {names[0]: weights * before.scale, names[1]: biases + weights @ before.offset}
    )
    return folded


def fold_backward(linear: Dense, after: Rescale) -> Dense:
    """One layer that does `linear`, which has no activation, then `after`."""
    scale = after.scale.astype(np.float64)
    return replace(linear, weights=linear.weights * scale[:, None], biases=after.run(linear.biases))


def clip_after(clip: Clip, rescale: Rescale) -> Clip:
    """The clip that, placed after `rescale`, does what `clip` did before it."""
    ends = [rescale.run(np.where(rescale.scale == 0, 0, bound)) for bound in (clip.low, clip.high)]
    return Clip(np.minimum(*ends), np.maximum(*ends))


def chained(first: Rescale, second: Rescale) -> Rescale:
    return Rescale(first.scale.astype(np.float64) * second.scale, second.run(first.offset))


def clip_then_scale(run: Iterable[Layer]) -> tuple[Clip | None, Rescale | None]:
    """One clip and then one scale that do what any run of clips and scales does."""
    clip, rescale = None, None
    for layer in run:
        if isinstance(layer, Rescale):
            rescale = chained(rescale, layer) if rescale else layer
            continue
        assert isinstance(layer, Clip)
        if rescale:
            # A value that is scaled by 0 is a constant, which is clipped here and now.
            flat = rescale.scale == 0
            scale = np.where(flat, 1, rescale.scale).astype(np.float64)
            rescale = Rescale(rescale.scale, np.where(flat, layer.run(rescale.offset), rescale.offset))
            ends = [(bound - rescale.offset.astype(np.float64)) / scale for bound in (layer.low, layer.high)]
            ends = [np.where(np.abs(end) > FLOAT32_MAX, np.copysign(np.inf, end), end) for end in ends]
            layer = Clip(np.minimum(*ends), np.maximum(*ends))
        clip = Clip(layer.run(clip.low), layer.run(clip.high)) if clip else layer
    return clip, rescale
