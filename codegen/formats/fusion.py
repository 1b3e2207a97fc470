"""From a plain run of layers to a policy: merges neighbours, and finds the normaliser and the bounds."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from codegen.errors import CodegenError
from codegen.model import (
    GRU,
    LSTM,
    Activate,
    Activation,
    Clip,
    Dense,
    Layer,
    LayerNorm,
    Policy,
    Rescale,
    Sequential,
    Standardize,
)
from codegen.model.algebra import chained, clip_then_scale, fold_backward, fold_forward
from codegen.model.arrays import Floats


def fused_policy(layers: Iterable[Layer]) -> Policy:
    """Scales and clips at the start become the normaliser, and those at the end the action's."""
    merged: list[Layer] = []
    for layer in layers:
        _append(merged, layer)
    inner = [index for index, layer in enumerate(merged) if not isinstance(layer, Clip | Rescale)]
    if not inner:
        raise CodegenError("the network has no weights")
    first, last = inner[0], inner[-1] + 1
    observation_clip, normaliser = clip_then_scale(merged[:first])
    action_clip, action_scale = clip_then_scale(merged[last:])
    start = [_standardize(normaliser)] if normaliser else []
    actor = Sequential([_narrowed(layer) for layer in (*start, *_folded(merged[first:last]))])
    return Policy(
        actor,
        observation_clip=observation_clip and _narrowed(observation_clip),
        action_clip=action_clip and _narrowed(action_clip),
        action_scale=action_scale and _narrowed(action_scale),
    )


def _narrowed[Kind: Layer](layer: Kind) -> Kind:
    """The same layer, with each array in float32 if that loses nothing."""
    single = {name: array.astype(np.float32) for name, array in layer.parameters.items()}
    exact = {name: array for name, array in single.items() if np.array_equal(array, layer.parameters[name])}
    return type(layer)(**vars(layer) | exact)


def _append(done: list[Layer], layer: Layer) -> None:
    match done[-1] if done else None, layer:
        case _, Rescale(is_identity=True):
            pass
        case Rescale() as first, Rescale() as second:
            done.pop()
            _append(done, chained(first, second))
        case Dense(activation=Activation.IDENTITY) as linear, Rescale() as bias if _is_bias(bias, linear):
            done[-1] = fold_backward(linear, bias)
        case LayerNorm() as norm, Rescale() as affine:
            done[-1] = replace(norm, scale=norm.scale * affine.scale, offset=affine.run(norm.offset))
        case Dense(activation=Activation.IDENTITY) as linear, Activate(activation=activation, alpha=alpha):
            done[-1] = replace(linear, activation=activation, alpha=alpha)
        case _:
            done.append(layer)


def _is_bias(rescale: Rescale, linear: Dense) -> bool:
    """As after a MatMul. Any other scale may be the action's, which the header should state."""
    return bool((rescale.scale == 1).all() and not linear.biases.any())


def _folded(layers: Sequence[Layer]) -> list[Layer]:
    """Moves each scale between layers into a matrix beside it."""
    done: list[Layer] = []
    for layer in layers:
        match done[-1] if done else None, layer:
            case Dense(activation=Activation.IDENTITY) as linear, Rescale() as rescale:
                done[-1] = fold_backward(linear, rescale)
            case Rescale() as rescale, Dense() | GRU() | LSTM() as matrix:
                done[-1] = fold_forward(rescale, matrix)
            case _:
                _append(done, layer)
    return done


def _standardize(rescale: Rescale) -> Layer:
    if not rescale.scale.all():  # which a Standardize would take for 1
        return rescale
    mean: Floats = -rescale.offset / rescale.scale
    single = mean.astype(np.float32)
    return Standardize(single if np.allclose(single, mean, rtol=1e-15, atol=0) else mean, rescale.scale)
