"""Exact ways to move a scale and offset past, or into, a neighbouring layer. All work in float64."""

from dataclasses import replace
from typing import Any

import numpy as np

from codegen.model.layers import Clip, Dense, Rescale
from codegen.model.recurrent import GRU, LSTM


def fold_forward(before: Rescale, layer: Dense | GRU | LSTM) -> Dense | GRU | LSTM:
    """One layer that does `before`, then `layer`."""
    names = ("weights", "biases") if isinstance(layer, Dense) else ("weights_input", "biases_input")
    weights, biases = (layer.parameters[name].astype(np.float64) for name in names)
    folded: dict[str, Any] = {names[0]: weights * before.scale, names[1]: biases + weights @ before.offset}
    return replace(layer, **folded)


def fold_backward(linear: Dense, after: Rescale) -> Dense:
    """One layer that does `linear`, which has no activation, then `after`."""
    scale = after.scale.astype(np.float64)
    return replace(linear, weights=linear.weights * scale[:, None], biases=after.run(linear.biases))


def clip_after(clip: Clip, rescale: Rescale) -> Clip:
    """The clip that, placed after `rescale`, does what `clip` did before it."""
    ends = [rescale.run(np.where(rescale.scale == 0, 0, bound)) for bound in (clip.low, clip.high)]
    return Clip(np.minimum(*ends), np.maximum(*ends))
