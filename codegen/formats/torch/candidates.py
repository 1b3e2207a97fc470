"""The networks that a state dict of unknown layout may hold."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from codegen import limits
from codegen.errors import CodegenError, quoted
from codegen.formats.activations import Part, Slot
from codegen.formats.source import Undecided
from codegen.formats.torch.archive import TO_ONNX, StateDict
from codegen.formats.torch.layouts import UNKNOWN_NORMALISER, Actor, chains
from codegen.formats.torch.weights import Weights, position

_LISTED = 12
_SPREAD = r"(.*\.)?(log_?std|std|sigma)\w*$"

Blocks = dict[str, list[str]]  # the modules of each Sequential, and each other module alone


def chosen_actor(tensors: StateDict, output: str | None) -> Actor:
    """`output` names modules in running order, as in 'trunk+mean'. A file of one network needs none."""
    weights = Weights(tensors)
    blocks: Blocks = {}
    for module in weights.modules():
        blocks.setdefault(position(module)[0], []).append(module)
    limits.require(len(blocks), limits.LAYERS, "modules")
    if not blocks:
        raise CodegenError("it holds no layer's weights; give the file that torch.save(state_dict) wrote")
    if output is not None and all(name in blocks for name in output.split("+")):
        modules = [each for name in output.split("+") for each in blocks[name]]
        parts = weights.run(modules)
        for name in output.split("+"):
            weights.require_used(f"{name}." if name else "", _SPREAD if name else r"\D")
        return Actor(parts, UNKNOWN_NORMALISER)
    networks = dict(islice(_networks(tensors, blocks), _LISTED))
    if output is None and (whole := "+".join(blocks)) in networks:
        parts = weights.run(weights.modules())
        if all(re.match(_SPREAD, name) for name in weights.left):
            return Actor(parts, UNKNOWN_NORMALISER)
        networks = {whole: networks[whole]}
    if not networks:
        weights.run(next(iter(blocks.values())))  # which says what is wrong with the first
        raise CodegenError(f"the sizes of its layers do not show how they are joined; {TO_ONNX}")
    listed = ", ".join(f"{quoted(name)} ({_sizes(parts)})" for name, parts in networks.items())
    problem = "its layout is unknown" if output is None else f"it has no network {quoted(output)}"
    raise Undecided(
        f"{problem}; choose the actor with `output=NAME`, from {listed}, or several joined by +."
        f" Nothing else in the file is applied: if that leaves a part out, {TO_ONNX}",
        [{"output": name} for name in networks if output is None],
    )


def _networks(tensors: StateDict, blocks: Blocks) -> Iterator[tuple[str, list[Part]]]:
    """Each run of blocks, in the file's order, whose sizes fit and that no other block can extend."""
    built: dict[str, list[Part]] = {}
    for name, modules in blocks.items():
        with suppress(CodegenError):  # a critic may hold anything
            if chains(parts := Weights(tensors).run(modules)):
                built[name] = parts
    names = list(built)
    following = {
        name: [later for later in names[index + 1 :] if chains([*built[name], *built[later]])]
        for index, name in enumerate(names)
    }

    def paths(name: str) -> Iterator[list[str]]:
        if not following[name]:
            yield [name]
        yield from ([name, *rest] for later in following[name] for rest in paths(later))

    for first in names:
        if not any(first in later for later in following.values()):
            for path in paths(first):
                yield "+".join(path), [part for name in path for part in built[name]]


def _sizes(parts: list[Part]) -> str:
    layers = [part for part in parts if not isinstance(part, Slot)]
    return "-".join(map(str, [layers[0].input_size, *(layer.output_size for layer in layers)]))
