"""The names that RLtools' layout and our own group use, shared by the readers and the writers."""

from codegen.model import GRU, MLP, Clip, Dense, Layer, Rescale, SampleAndSquash, Sequential, Standardize

OWN_GROUP = "policy_codegen"
OWN_VERSION = 2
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

PARAMETER_NAMES: dict[type[Layer], tuple[str, ...]] = {
    Dense: ("weights", "biases"),
    Standardize: ("mean", "precision"),
    GRU: ("weights_input", "biases_input", "weights_hidden", "biases_hidden", "initial_hidden_state"),
}
