"""RLtools' checkpoint.h, read as text and never compiled. It becomes the tree that HDF5 holds."""

import json
import math
import re
from dataclasses import dataclass, field

import numpy as np

from codegen import limits
from codegen.errors import CodegenError, at, quoted
from codegen.formats.rltools.layout import OWN_GROUP, OWN_VERSION, WRAPPER_CONTENT
from codegen.formats.rltools.tree import Dataset, Group, whole_number
from codegen.model.arrays import Floats

# Each pattern also accepts a missing end, so that no text is ever scanned twice.
_STRING = r'"(?:[^"\\\r\n]++|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\r\n]*+|/\*(?:[^*]++|\*(?!/))*+(?:\*/)?")
_TOKEN = re.compile(
    rf"""\bnamespace\s++(?P<namespace>[\w:\s]*+)(?P<opens>\{{)?
    | (?:\balignas\s*+\(\s*+(?P<bytes_of>\w++)\s*+\)\s*+const(?:expr)?\s++unsigned\s++char|\b(?P<type>\w++))
      \s++memory\s*+\[\s*+\]\s*+=\s*+\{{(?P<values>[^{{}}]*+)(?P<closes>\}})?
    | \busing\s++(?P<alias>SHAPE|CONTAINER_SPEC|(?:BASE_)?CONFIG|MODULE_CHAIN|SPEC|MODEL)
      \s*+=(?P<definition>[^;{{}}]*+)
    | \b(?P<variable>name|observation)\s*+(?:\[\s*+\]\s*+)?=\s*+(?P<text>(?:{_STRING}\s*+)++)
    | (?P<brace>[{{}}])
    | {_STRING}""",
    re.VERBOSE | re.ASCII,
)
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")
_TYPES = {"float": "<f4", "double": "<f8"}
_LOST_VALUE = "nan/inf"


@dataclass
class _Namespace:
    children: dict[str, _Namespace] = field(default_factory=dict)
    definitions: dict[str, str] = field(default_factory=dict)

    def find(self, path: str) -> _Namespace:
        """The namespace at `path`, or an empty one."""
        space = self
        for name in path.split("::"):
            space = space.children.get(name, _Namespace())
        return space

    def define(self, name: str, text: str) -> None:
        if self.definitions.setdefault(name, text) != text:
            raise CodegenError(f"one namespace defines {name} twice; keep one checkpoint in a file")


def is_header(content: bytes) -> bool:
    return re.search(rb"namespace\s++rl_tools\b|rl_tools::matrix::Specification", content) is not None


def read(content: bytes) -> Group:
    outermost = _parse(content.decode(errors="replace"))
    checkpoint = outermost if "actor" in outermost.children else outermost.find("rl_tools::checkpoint")
    if "actor" not in checkpoint.children:
        raise CodegenError("this is not an RLtools checkpoint.h: rl_tools::checkpoint::actor is missing")
    own = Group({"version": str(OWN_VERSION), "fast_gates": "", "agents": ""})
    root = Group(children={"actor": _layer(checkpoint.find("actor"), "actor", own), OWN_GROUP: own})
    if checkpoint.children.keys() & {"observation_mean", "observation_std"}:
        layers = {"0": _normaliser(checkpoint), "1": root.group("actor")}
        root.put("actor", Group({"type": "sequential"}, {"layers": Group(children=dict(layers))}))
    for name, name_in_2023 in (("input", "observation"), ("output", "action")):
        for path in (name_in_2023, f"example::{name}s::_0", f"example::{name}"):
            if (space := checkpoint.find(path)).definitions:
                root.put(f"example/{name}", _dataset(space, path))
    environment = checkpoint.find("meta::environment").definitions
    root.group("actor").attributes.update(
        checkpoint_name=checkpoint.find("meta").definitions.get("name", ""),
        meta=json.dumps({"environment": environment}),
    )
    return root


def _normaliser(checkpoint: _Namespace) -> Group:
    """In 2023 it stood beside the actor."""
    mean, std = (_dataset(checkpoint.find(name), name) for name in ("observation_mean", "observation_std"))
    group = Group({"type": "standardize"})
    group.put("mean/parameters", mean)
    group.put("precision/parameters", Dataset(std.shape, lambda: 1 / std.read().astype(float).clip(1e-300)))
    return group


def _parse(text: str) -> _Namespace:
    """Namespaces reopen, so they merge by path. Other braces are tracked only to find the ends."""
    code = _COMMENT.sub(lambda m: m[1] or (f" {_LOST_VALUE} " if _is_lost_value(m[0]) else " "), text)
    stack, entries = [(_Namespace(), 0)], 0
    for token in _TOKEN.finditer(code):
        space, depth = stack[-1]
        if token["opens"]:
            for name in token["namespace"].split("::"):
                entries += name.strip() not in space.children
                space, depth = space.children.setdefault(name.strip(), _Namespace()), depth + 1
                limits.require(depth, limits.NESTING, "levels of nesting")
            limits.require(entries, limits.FILE_ENTRIES, "namespaces")
            stack.append((space, depth))
        elif token["brace"] == "{":
            limits.require(depth + 1, limits.NESTING, "levels of nesting")
            stack.append((_Namespace(), depth + 1))
        elif token["brace"] == "}":
            stack.pop()
            if not stack:
                raise CodegenError("this header is damaged: it closes a brace that was never opened")
        elif token["closes"]:
            space.define("memory", token["values"])
            space.define("type", f"bytes of {token['bytes_of']}" if token["bytes_of"] else token["type"])
        elif token["alias"]:
            space.define(token["alias"], "".join(token["definition"].split()))
        elif token["variable"]:
            space.define(token["variable"], _string(token["text"]))
    if len(stack) > 1:
        raise CodegenError("this header is cut short: a brace is never closed; copy it again")
    return stack[0][0]


def _is_lost_value(comment: str) -> bool:
    return comment.strip("/* \t\r\n") == _LOST_VALUE


def _string(literals: str) -> str:
    """The text of adjacent string literals."""
    raw = "".join(literal[1:-1] for literal in re.findall(_STRING, literals)).encode()
    simple = {b"n": b"\n", b"t": b"\t"}
    plain = _ESCAPE.sub(lambda m: bytes([int(m[1], 8)]) if len(m[1]) == 3 else simple.get(m[1], m[1]), raw)
    return plain.decode(errors="replace")


def _arguments(definition: str) -> list[str]:
    """The outermost template arguments, each without its namespaces."""
    arguments, depth = [""], 0
    for piece in re.split(r"([<>,])", definition[:4096]):
        depth += {"<": 1, ">": -1}.get(piece, 0)
        if depth == 1 and piece == ",":
            arguments.append("")
        elif depth == 1 and piece not in "<>":
            arguments[-1] += piece
    return [argument.rpartition("::")[2] for argument in arguments]


def _layer(space: _Namespace, path: str, own: Group) -> Group:
    spec = space.definitions.get("SPEC", "")
    # Where both are defined, CONFIG only adds what training needs.
    if config := space.definitions.get("BASE_CONFIG") or space.definitions.get("CONFIG"):
        kind, arguments = config.partition("::Configuration<")[0].rpartition("::")[2], _arguments(config)
    elif "dense::Specification<" in spec:  # in 2023 it also gave the number of inputs
        kind, arguments = "dense", _arguments(spec)[1:]
    else:
        return _sequential(space, path, own)
    with at(path):
        if len(arguments) < {"dense": 4, "gru": 5, "mlp": 4, "multi_agent_wrapper": 3}.get(kind, 0):
            raise CodegenError(f"its CONFIG has too few arguments for {kind}")
        if kind == "gru" and arguments[4] not in ("true", "false"):
            raise CodegenError(f"the GRU's fast flag is {quoted(arguments[4])}, not true or false")
        if kind == "multi_agent_wrapper":
            own.attributes["agents"] += f" {whole_number(arguments[2], 'the number of agents')}"
    group = Group({} if kind in ("td3_sampling", "multi_agent_wrapper") else {"type": kind})
    if kind == "dense":
        group.attributes["activation_function"] = arguments[3]
    elif kind == "mlp":
        group.attributes["num_layers"] = arguments[3]
    elif kind == "gru":
        own.attributes["fast_gates"] += " 1" if arguments[4] == "true" else " 0"
    for name, child in space.children.items():
        if "parameters_memory" in child.children:
            group.put(f"{name}/parameters", _dataset(child.find("parameters_memory"), f"{path}::{name}"))
        elif kind == "mlp" and "layer" in name:
            group.put(name, _layer(child, f"{path}::{name}", own))
        elif kind == "multi_agent_wrapper" and name == "content":
            group.put(WRAPPER_CONTENT, _layer(child, f"{path}::{name}", own))
    if kind == "multi_agent_wrapper" and not group.children:
        raise CodegenError(f"{path}: the wrapper has no content")
    return group


def _sequential(space: _Namespace, path: str, own: Group) -> Group:
    definitions = space.find("model_definition").definitions
    chain = definitions.get("MODULE_CHAIN") or definitions.get("MODEL", "")
    names = [f"layer_{index}" for index in re.findall(r"layer_(\d{1,6})::(?:TEMPLATE|TYPE)", chain)]
    if not names:
        raise CodegenError(f"{path}: it has neither a CONFIG nor a MODULE_CHAIN of layers")
    if names != [f"layer_{index}" for index in range(len(names))]:
        raise CodegenError(f"{path}: its MODULE_CHAIN does not name the layers in order")
    layers = {str(i): _layer(space.find(name), f"{path}::{name}", own) for i, name in enumerate(names)}
    return Group({"type": "sequential"}, {"layers": Group(children=dict(layers))})


def _dataset(space: _Namespace, path: str) -> Dataset:
    definitions = space.definitions
    with at(path):
        if "SHAPE" in definitions:
            sizes = _arguments(definitions["SHAPE"])[1:9]
        else:
            sizes = _arguments(definitions.get("CONTAINER_SPEC", ""))[2:4]
        if "memory" not in definitions or not sizes:
            raise CodegenError("its memory[] or its shape is missing")
        shape = tuple(whole_number(size, "a dimension") for size in sizes)

    def values() -> Floats:
        with at(path):
            return _values(definitions["memory"], definitions["type"], math.prod(shape)).reshape(shape)

    return Dataset(shape, values)


def _values(text: str, kind: str, count: int) -> Floats:
    if _LOST_VALUE in text:
        raise CodegenError(
            "a value was NaN or infinite, and RLtools wrote zero in its place; use an earlier checkpoint"
        )
    number = kind.removeprefix("bytes of ")
    if number not in _TYPES:
        raise CodegenError(f"it holds {quoted(number)}, not float or double")
    dtype = np.dtype(_TYPES[number])
    text = text.strip().removesuffix(",")
    found, needed = text.count(",") + 1, count * (1 if number == kind else dtype.itemsize)
    if found != needed:
        raise CodegenError(f"memory[] has {found} entries, but its shape needs {needed}")
    try:
        if number != kind:
            return np.frombuffer(bytes(int(byte, 0) for byte in text.split(",")), dtype)
        with np.errstate(over="ignore"):
            return np.array([_number(literal) for literal in text.lower().split(",")], dtype)
    except ValueError, OverflowError:
        raise CodegenError("memory[] holds something that is not a plain number") from None


def _number(literal: str) -> float:
    literal = literal.strip()
    if "x" in literal and "p" not in literal:
        raise ValueError(literal)
    return (float.fromhex if "x" in literal else float)(literal.removesuffix("f"))
