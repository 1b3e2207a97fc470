"""From a policy to RLtools' current tree, plus our own group for what that cannot hold."""

from codegen.formats.rltools.graphs import graph_group
from codegen.formats.rltools.layout import (
    AIRFRAME_ARRAYS,
    AIRFRAME_NUMBERS,
    GRAPH_TYPE_NAMES,
    GRAPH_VERSION,
    OWN_GROUP,
    OWN_LAYERS,
    OWN_TYPE_NAMES,
    OWN_VERSION,
    TYPE_NAMES,
    WRAPPER_CONTENT,
    unknown_to_rltools,
)
from codegen.formats.rltools.records import record_text
from codegen.formats.rltools.tree import Dataset, Group
from codegen.model import (
    GRU,
    MLP,
    Activate,
    Airframe,
    Dense,
    Layer,
    LayerNorm,
    MultiAgent,
    Policy,
    Sequential,
    Standardize,
)
from codegen.model.containers import walk


def policy_tree(policy: Policy, example_paths: tuple[str, str] = ("inputs/0", "outputs/0")) -> Group:
    actor, own = _layer(policy.actor), _own_group(policy)
    if policy.observation_clip or unknown_to_rltools(policy.actor):
        # RLtools' typed loader would run these weights without the clip, or an ELU's as its own ReLU's.
        own.put("actor", actor)
        actor = Group({"type": OWN_GROUP})
    actor.attributes = {"checkpoint_name": policy.name, **actor.attributes}
    actor.attributes["meta"] = policy.meta or '{"environment": {}}'
    root = Group(children={"actor": actor})
    if (example := policy.actor_example) is not None:
        for path, array in zip(example_paths, (example.observations, example.actions), strict=True):
            root.put(f"example/{path}", Dataset.of(array))
    root.put(OWN_GROUP, own)
    return root


def _layer(layer: Layer) -> Group:
    if type(layer) in GRAPH_TYPE_NAMES:
        return graph_group(layer, _layer)
    kind = (TYPE_NAMES | OWN_TYPE_NAMES).get(type(layer))
    group = Group({"type": kind} if kind else {})
    parameters = layer.parameters
    match layer:
        case Dense() | Activate():
            group.attributes["activation_function"] = layer.activation.value
            if layer.alpha is not None:
                group.attributes["alpha"] = repr(layer.alpha)
        case LayerNorm():
            group.attributes["epsilon"] = repr(layer.epsilon)
        case Standardize():
            parameters["precision"] = layer.factor  # RLtools' runtime loader would multiply by a zero
        case MLP(layers=(first, *hidden, last)):
            group.attributes["num_layers"] = str(len(layer.layers))
            group.put("input_layer", _layer(first))
            group.put("hidden_layers", Group(children={str(i): _layer(d) for i, d in enumerate(hidden)}))
            group.put("output_layer", _layer(last))
        case Sequential():
            group.put("layers", Group(children={str(i): _layer(c) for i, c in enumerate(layer.layers)}))
        case MultiAgent():
            group.put(WRAPPER_CONTENT, _layer(layer.content))
    for name, array in parameters.items():
        group.put(f"{name}/parameters", Dataset.of(array))
    return group


def _own_group(policy: Policy) -> Group:
    nodes = list(walk(policy.actor))
    attributes = {
        "version": str(
            GRAPH_VERSION if any(type(node) in GRAPH_TYPE_NAMES for node in nodes) else OWN_VERSION
        ),
        "inputs": str(policy.input_size),
        "fast_gates": " ".join(str(int(node.fast)) for node in nodes if isinstance(node, GRU)),
        "agents": " ".join(str(node.agents) for node in nodes if isinstance(node, MultiAgent)),
        "control_hz": "" if policy.control_hz is None else repr(float(policy.control_hz)),
        "action_meaning": policy.action_meaning,
        "score": record_text(policy.score),
        "conditions": record_text(policy.conditions),
        "error_limits": record_text(policy.error_limits),
    }
    own = Group({name: value for name, value in attributes.items() if value})
    for name in OWN_LAYERS:
        if (layer := getattr(policy, name)) is not None:
            own.put(name, Group(children={part: Dataset.of(a) for part, a in layer.parameters.items()}))
    if own.children and policy.example is not None:
        own.put("example_output", Dataset.of(policy.example.actions))
    if policy.observations is not None:
        own.put("observations", Dataset.of(policy.observations))
    if policy.airframe is not None:
        own.put("airframe", _airframe(policy.airframe))
    return own


def _airframe(airframe: Airframe) -> Group:
    numbers = {name: repr(float(getattr(airframe, name))) for name in (*AIRFRAME_NUMBERS, "latency")}
    return Group(
        {"name": airframe.name, **numbers},
        {name: Dataset.of(getattr(airframe, name)) for name in AIRFRAME_ARRAYS},
    )
