"""From the action back to the observation, as layers."""

from collections.abc import Callable, Iterator

import numpy as np

from codegen.errors import CodegenError
from codegen.formats.onnx.graph import Array
from codegen.formats.onnx.signals import Signal
from codegen.model import Activate, Activation, Layer, LayerNorm, Rescale

_LONGEST_FORMULA = 32  # nodes
_WRITTEN_OUT = (
    Activation.SILU,
    Activation.GELU_ERF,
    Activation.GELU_TANH,
    Activation.SOFTSIGN,
)
_SAMPLES = np.concatenate([np.linspace(-8, 8, 41), [-1e4, -30, 30, 1e4]])


def chain(signal: Signal) -> Iterator[tuple[Signal, list[Layer]]]:
    """Each signal on the way, last first, with the layers that give it."""
    while signal.parents:
        layers, before = ([signal.layer], signal.parents[0]) if signal.layer else _formula(signal)
        yield signal, layers
        signal = before


def _formula(end: Signal) -> tuple[list[Layer], Signal]:
    """Finds the layer that several nodes spell out. It goes by their values, as their order varies."""
    frontier, inside = {end}, list[Signal]()
    while len(inside) < _LONGEST_FORMULA:
        latest = max(frontier, key=lambda signal: signal.number)
        if latest.formula is None and not isinstance(latest.layer, Activate | Rescale):
            break
        inside.insert(0, latest)
        frontier = frontier - {latest} | set(latest.parents)
        if len(frontier) == 1 and (start := next(iter(frontier))).size == end.size:
            with np.errstate(all="ignore"):
                function = _function(start, inside)
                layers = _activation(function, end.size) or _layer_norm(function, end.size)
            if layers:
                return layers, start
    if len(end.parents) > 1:
        raise CodegenError(
            f"{end.origin}: it joins two paths, which only SiLU, GELU, softsign and layer norm may do"
        )
    raise CodegenError(f"{end.origin}: it is only supported as a part of SiLU, GELU, softsign or layer norm")


def _function(start: Signal, inside: list[Signal]) -> Callable[[Array], Array]:
    def run(x: Array) -> Array:
        values = {start: x}
        for signal in inside:
            vectors = [values[parent] for parent in signal.parents]
            if signal.layer:
                values[signal] = signal.layer.run(vectors[0])
            elif signal.formula:
                values[signal] = signal.formula(*vectors)
        return values[inside[-1]]

    return run


def _activation(function: Callable[[Array], Array], size: int) -> list[Layer]:
    """GELU's factor of one half may come after the last join, so a match may be twice as large."""
    x = _SAMPLES[(np.arange(len(_SAMPLES))[:, None] + np.arange(size)) % len(_SAMPLES)]
    found = function(x)
    for activation in _WRITTEN_OUT:
        for factor in (1, 2):
            if np.allclose(found, factor * activation(x), rtol=2e-7, atol=2e-7):
                return [Activate(size, activation), Rescale(np.full(size, float(factor)), np.zeros(size))]
    return []


def _layer_norm(function: Callable[[Array], Array], size: int) -> list[Layer]:
    """Values far below its epsilon are only divided by that epsilon's root."""
    x = (
        np.random.default_rng(0).normal(size=(7, size))
        * 10.0 ** np.array([-30, -6, -4, -2, 0, 2, 4])[:, None]
    )
    found = function(x)
    epsilon = np.var(x[0]) / np.var(found[0])
    if not 1e-30 <= epsilon <= 1e30:
        return []
    layer = LayerNorm(np.ones(size), np.zeros(size), float(np.float32(epsilon)))
    return [layer] if np.allclose(found, layer.run(x), rtol=1e-6, atol=1e-9) else []
