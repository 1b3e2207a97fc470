"""The names that RLtools' layout and our own group use, shared by the readers and the writers."""

from codegen.model import (
    GRU,
    LSTM,
    MLP,
    Activate,
    Activation,
    Argmax,
    Clip,
    Combine,
    Convolution,
    Dense,
    Graph,
    L2Norm,
    Layer,
    LayerNorm,
    Pool,
    Rescale,
    SampleAndSquash,
    Select,
    Sequential,
    Softmax,
    Standardize,
)
from codegen.model.containers import walk

OWN_GROUP = "policy_codegen"
OWN_VERSION, GRAPH_VERSION = 2, 3  # a file only gets the later one if it needs it
ROOT_GROUPS = ("actor", "example", OWN_GROUP)

# The fields of a policy that our own group stores as subgroups, with their datasets.
OWN_LAYERS: dict[str, tuple[type[Clip] | type[Rescale], tuple[str, str]]] = {
    "observation_clip": (Clip, ("low", "high")),
    "action_clip": (Clip, ("low", "high")),
    "action_scale": (Rescale, ("scale", "offset")),
}

AIRFRAME_NUMBERS = ("mass", "torque_constant", "rise_time", "fall_time")
AIRFRAME_ARRAYS = ("inertia", "rotor_positions", "rotor_directions", "thrust_curve")

WRAPPER_CONTENT = "multi_agent_wrapper/content"

# TD3 sampling and the multi-agent wrapper are stored without a type.
TYPE_NAMES: dict[type[Layer], str] = {
    Dense: "dense",
    Standardize: "standardize",
    GRU: "gru",
    SampleAndSquash: "sample_and_squash",
    MLP: "mlp",
    Sequential: "sequential",
}
RLTOOLS_ACTIVATIONS = tuple(Activation)[:6]

# An actor that needs any of these, or another activation, is stored in our own group.
OWN_TYPE_NAMES: dict[type[Layer], str] = {
    Activate: "activate",
    LayerNorm: "layer_norm",
    LSTM: "lstm",
    Clip: "clip",
    Rescale: "rescale",
}
GRAPH_TYPE_NAMES: dict[type[Layer], str] = {
    Graph: "graph",
    Select: "select",
    Combine: "combine",
    Convolution: "convolution",
    Pool: "pool",
    L2Norm: "l2_norm",
    Softmax: "softmax",
    Argmax: "argmax",
}

_GATE_PARAMETERS = ("weights_input", "biases_input", "weights_hidden", "biases_hidden")
PARAMETER_NAMES: dict[type[Layer], tuple[str, ...]] = {
    Dense: ("weights", "biases"),
    Standardize: ("mean", "precision"),
    GRU: (*_GATE_PARAMETERS, "initial_hidden_state"),
    LSTM: (*_GATE_PARAMETERS, "initial_hidden_state", "initial_cell_state"),
    LayerNorm: ("scale", "offset"),
    Clip: ("low", "high"),
    Rescale: ("scale", "offset"),
}


def unknown_to_rltools(actor: Layer) -> Layer | None:
    """The first layer that RLtools cannot run."""
    for leaf in walk(actor):
        if type(leaf) in OWN_TYPE_NAMES | GRAPH_TYPE_NAMES or (
            isinstance(leaf, Dense) and leaf.activation not in RLTOOLS_ACTIVATIONS
        ):
            return leaf
    return None
