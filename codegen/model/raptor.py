"""The shape of RAPTOR, the published policy that stock PX4 has compiled in."""

from codegen.model.layers import Dense, Layer
from codegen.model.recurrent import GRU

HZ = 100
WIDTH = 16
_LAYERS = [(Dense, "dense relu", 22, WIDTH), (GRU, "gru", WIDTH, WIDTH), (Dense, "dense identity", WIDTH, 4)]


def has_its_sizes(actor: Layer) -> bool:
    found = [(type(leaf), leaf.input_size, leaf.output_size) for leaf, _ in actor.leaves()]
    return found == [(kind, inputs, outputs) for kind, _, inputs, outputs in _LAYERS]


def has_its_layers(actor: Layer) -> bool:
    """Its sizes, and its activations too."""
    return has_its_sizes(actor) and [str(leaf) for leaf, _ in actor.leaves()] == [row[1] for row in _LAYERS]
